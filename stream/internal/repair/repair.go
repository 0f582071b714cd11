// Package repair verifies a stopped store, and copies what is readable in one to
// a new directory. It works on the stored records, through packages engine and
// format, and never changes the directory that it reads.
//
// Verifying and repairing are one pass, which differs only in having somewhere
// to copy to, so the two report alike. A copy is always healthy: what it lacks is
// recorded in it as lost. Where a record is in doubt, the copy repeats a message
// rather than skip it, and skips offsets and IDs rather than use one twice.
//
// A new kind of key must be read in records.go, or a repair leaves it behind.
package repair

import (
	"errors"
	"fmt"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// UnknownEndSkip is how far a repair moves offsets and IDs on when it cannot
// tell how many were given out. It is more than a lost write-ahead log can hold,
// and a year's worth at 30,000 a second.
const UnknownEndSkip = 1 << 40

// Options say what to read.
type Options struct {
	Source engine.Options
	// OnProgress, if set, is told how far the work has got, in bytes.
	OnProgress func(done, total int64)
}

// Report is what was found. stream.Report describes its fields.
type Report struct {
	Problems  []string
	Logs      []LogReport
	Metadata  map[string][]byte
	Scheduled int64
}

// LogReport is what was found of one log.
type LogReport struct {
	ID uint64
	Stats
	Lost     []format.Range
	Problems []string
}

// Stats count a log's readable messages. They convert to stream.Stats.
type Stats struct {
	First, Next     int64
	Messages, Bytes int64
}

func (r *Report) healthy() bool {
	for _, log := range r.Logs {
		if !log.healthy() {
			return false
		}
	}
	return len(r.Problems) == 0
}

func (r *LogReport) healthy() bool { return len(r.Lost)+len(r.Problems) == 0 }

// Verify reads every record, and checks that they agree with each other. Damage
// goes in the report; an error means that the directory could not be examined.
func Verify(options Options) (Report, error) {
	c, err := newChecker(options)
	if err != nil {
		return Report{}, err
	}
	if c.openSource() {
		c.readAll()
	} else if len(c.report.Problems) > 0 {
		c.problem("the logs were not examined: only a repair can tell what they have lost")
	}
	return c.finish()
}

// Copy is Verify that also copies what is readable to toDir, which must be
// empty or absent. If it fails it leaves nothing there.
func Copy(options Options, toDir string) (Report, error) {
	c, err := newChecker(options)
	if err != nil {
		return Report{}, err
	}
	options.Source.Dir = toDir
	staging, err := engine.Stage(options.Source)
	if err != nil {
		return Report{}, errors.Join(fmt.Errorf("repairing into %s: %w", toDir, err), c.source.Close())
	}
	c.noteError(c.copyTo(staging))
	c.noteError(staging.Close())
	report, err := c.finish()
	if err == nil {
		err = staging.Finish(format.Version)
	}
	if err != nil {
		return report, errors.Join(fmt.Errorf("repairing into %s: %w", toDir, err), staging.Discard())
	}
	return report, nil
}
