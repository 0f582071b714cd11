package stream

import (
	"fmt"

	"github.com/runnel/runnel/stream/internal/repair"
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
	found, err := repair.Verify(options.forRepair())
	return newReport(found), err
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
	found, err := repair.Copy(options.forRepair(), toDir)
	return newReport(found), err
}

func (o Options) forRepair() repair.Options {
	return repair.Options{Source: o.forEngine(), OnProgress: o.OnProgress}
}

func newReport(found repair.Report) Report {
	report := Report{Problems: found.Problems, Metadata: found.Metadata, Scheduled: found.Scheduled}
	for _, log := range found.Logs {
		converted := LogReport{ID: log.ID, Stats: Stats(log.Stats), Problems: log.Problems}
		for _, lost := range log.Lost {
			converted.Lost = append(converted.Lost, Range(lost))
		}
		report.Logs = append(report.Logs, converted)
	}
	return report
}
