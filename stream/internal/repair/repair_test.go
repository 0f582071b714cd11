package repair

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/clock"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sample is a stored directory that holds every kind of record, as change leaves it.
func sample(t *testing.T, change func(*engine.Engine, *engine.Batch)) Options {
	options := engine.Options{FS: vfs.NewMem(), Dir: "/data"}
	_, err := vfs.Clone(vfs.Default, options.FS, "../../../testdata/format-1", options.Dir)
	check(t, err)
	e, err := engine.Open(options)
	check(t, err)
	b := e.NewBatch()
	change(e, b)
	check(t, errors.Join(e.Apply(b), e.Flush(), e.Close()))
	return Options{Source: options}
}

// repaired returns the report on a directory, and the options of its copy, which must be healthy and hold what was found.
func repaired(t *testing.T, options Options) (Report, Options) {
	t.Helper()
	report, err := Copy(options, "/copy")
	check(t, err)
	options.Source.Dir = "/copy"
	copied, err := Verify(options)
	check(t, err)
	sameMessages := func(x, y LogReport) bool { return x.ID == y.ID && x.Stats == y.Stats }
	if !copied.healthy() || !slices.EqualFunc(copied.Logs, report.Logs, sameMessages) || copied.Scheduled != report.Scheduled {
		t.Fatalf("the copy holds %+v, want %+v", copied.Logs, report.Logs)
	}
	return report, options
}

func recordsOf(t *testing.T, options Options, kinds ...format.Kind) map[string]string {
	e, err := engine.Open(options.Source)
	check(t, err)
	records := map[string]string{}
	for _, kind := range kinds {
		check(t, e.Scan(kind.All(), func(key, value []byte) error {
			records[string(key)] = string(value)
			return nil
		}))
	}
	check(t, e.Close())
	return records
}

func TestCopyOfASoundStoreKeepsEveryRecord(t *testing.T) {
	source := sample(t, func(e *engine.Engine, b *engine.Batch) {
		addBookmark(t, e, b, (&format.Bookmark{Offset: 1, TTL: 2, Used: 3}).Append(nil))
		record := format.Clock{Corrections: []clock.Correction{{Last: 9, At: -3}}}
		b.Set(format.KindClock.Key(), record.Append(nil))
		b.Set(format.AppendRecentIDsKey(nil, 1), make([]byte, format.IDBytes))
	})
	verified, err := Verify(source)
	check(t, err)
	report, copied := repaired(t, source)
	if !report.healthy() || len(report.Logs) == 0 || !reflect.DeepEqual(report, verified) {
		t.Fatalf("repairing found %+v, and verifying %+v", report, verified)
	}
	for _, kind := range []format.Kind{format.KindBookmark, format.KindClock, format.KindID, format.KindGroup, format.KindMetadata, format.KindProducer, format.KindUnsettled, format.KindScheduled} {
		if got, want := recordsOf(t, copied, kind), recordsOf(t, source, kind); len(want) == 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("of kind %c the copy has %q, want %q", kind, got, want)
		}
	}
}

// addBookmark adds one to the log that has a producer.
func addBookmark(t *testing.T, e *engine.Engine, b *engine.Batch, value []byte) {
	check(t, e.Scan(format.KindProducer.All(), func(key, _ []byte) error {
		b.Set(format.BookmarkKey(format.FirstNumber(key), "ada"), value)
		return engine.ErrStop
	}))
}

func TestAMalformedBookmarkIsReportedAndLeftOut(t *testing.T) {
	report, copied := repaired(t, sample(t, func(e *engine.Engine, b *engine.Batch) { addBookmark(t, e, b, []byte{0x80}) }))
	if left := recordsOf(t, copied, format.KindBookmark); !strings.Contains(strings.Join(report.Problems, "\n"), "cursors") || len(left) > 0 {
		t.Fatalf("it found %q, and kept %q", report.Problems, left)
	}
}

func TestRecordsThatDisagreeAreReportedAndMended(t *testing.T) {
	for want, spoil := range map[string]struct {
		kind format.Kind
		// value replaces that of the first record of the kind, or if it is nil, the record goes.
		value []byte
	}{
		"accounts of stored bytes do not match": {format.KindSegment, nil},
		"0 of 1 scheduled entries":              {format.KindScheduled, nil},
		"0 of 1 producers' sequences":           {format.KindProducer, nil},
		"lost the record of what it settled":    {format.KindUnsettled, []byte{0x80}},
		"its newest messages take":              {format.KindTail, nil},
	} {
		t.Run(want, func(t *testing.T) {
			report, _ := repaired(t, sample(t, func(e *engine.Engine, b *engine.Batch) {
				check(t, e.Scan(spoil.kind.All(), func(key, _ []byte) error {
					if spoil.value == nil {
						b.Delete(key)
					} else {
						b.Set(key, spoil.value)
					}
					return engine.ErrStop
				}))
			}))
			problems := report.Problems
			for _, log := range report.Logs {
				problems = append(problems, log.Problems...)
			}
			if !strings.Contains(strings.Join(problems, "\n"), want) {
				t.Fatalf("it found %q", problems)
			}
		})
	}
}
