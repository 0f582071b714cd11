package stream

import (
	"errors"
	"fmt"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// Report is what Verify or Repair found in a directory.
type Report struct {
	// Problems says, a line each, what is wrong with the files, the metadata,
	// the schedule and all else that belongs to no known log.
	Problems []string
	// Logs describes every log that was found, in order of ID.
	Logs []LogReport
	// Metadata is all the metadata that is readable.
	Metadata map[string][]byte
	// Scheduled counts the scheduled entries that are readable.
	Scheduled int64
}

// LogReport is what was found of one log.
type LogReport struct {
	ID uint64
	// Stats count the messages that are readable.
	Stats
	// Lost are the offsets whose messages are not. Those that an earlier repair
	// gave up are not listed again.
	Lost []Range
	// Problems says, a line each, what else is wrong: with the log's own
	// records, its groups, or its producers' sequences.
	Problems []string
}

// Healthy reports whether nothing is wrong.
func (r Report) Healthy() bool { return r.firstProblem() == "" }

func (r Report) firstProblem() string {
	if len(r.Problems) > 0 {
		return r.Problems[0]
	}
	for _, log := range r.Logs {
		if len(log.Problems) > 0 {
			return fmt.Sprintf("log %d: %s", log.ID, log.Problems[0])
		} else if len(log.Lost) > 0 {
			return fmt.Sprintf("log %d: offsets %d to %d are unreadable", log.ID, log.Lost[0].First, log.Lost[0].End-1)
		}
	}
	return ""
}

// Verify reads every record of a store that is not running, checks that they
// agree with each other, and changes nothing. Damage goes in the report; an
// error means that the directory could not be examined. If the damage is to the
// records that lead to the messages, the report has only Problems.
func Verify(options Options) (Report, error) {
	v, err := beginSurvey(options)
	if err != nil {
		return Report{}, err
	}
	if v.openSource() {
		v.run()
	} else if len(v.report.Problems) > 0 {
		v.problem("the logs were not examined: only a repair can tell what they have lost")
	}
	return v.finish()
}

// Repair copies what is readable in a store that is not running to toDir, which
// must be empty or absent, and reports on the store as Verify does. It changes
// nothing in options.Dir, and if it fails it leaves nothing in toDir. Damage to
// anything but messages can make it need room there for two copies.
//
// Every log keeps its ID and every message its offset; readers pass over the
// lost ones. A log whose true end is unknown goes on 2^40 offsets later, so that
// none is reused. A group that has lost part of its record starts again from the
// oldest message, and a consumed log that has lost its group gets one named "".
// Metadata may be left naming a log of which nothing was readable.
func Repair(options Options, toDir string) (Report, error) {
	v, err := beginSurvey(options)
	if err != nil {
		return Report{}, err
	}
	options.Dir = toDir
	staging, err := engine.Stage(options.forEngine())
	if err != nil {
		return Report{}, errors.Join(fmt.Errorf("repairing into %s: %w", toDir, err), v.source.release())
	}
	v.target = newStore(staging.Engine, options)
	v.fail(v.copyToTarget(staging))
	v.fail(v.target.release())
	report, err := v.finish()
	if err == nil {
		err = staging.Finish(format.Version)
	}
	if err != nil {
		return report, errors.Join(fmt.Errorf("repairing into %s: %w", toDir, err), staging.Discard())
	}
	return report, nil
}

func (v *survey) copyToTarget(staging *engine.Staging) error {
	target := v.target
	if err := staging.CreateDatabase(); err != nil {
		return err
	}
	if !v.openSource() {
		if err := v.rebuildSource(staging); err != nil {
			return err
		}
	}
	v.run()
	if v.err != nil {
		return nil // finish reports it
	}
	return errors.Join(target.markClean(true), target.engine.Flush())
}

func (v *survey) finish() (Report, error) {
	v.progress(v.total)
	return v.report, errors.Join(v.err, v.source.release())
}
