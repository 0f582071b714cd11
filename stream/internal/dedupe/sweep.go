package dedupe

import (
	"bytes"
	"errors"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// SweepPause is the least time, in microseconds, from the end of one sweep to the start of the next.
	SweepPause = 20_000_000
	// maxStepBytes and maxStepPages end a step at the next bucket, so that publishers are not held up.
	maxStepBytes = 1 << 20
	maxStepPages = 1024
	// expiredShare is the fraction of a bucket that must have expired for it to be rewritten.
	// A sweep is due when half of some bucket has, so it finds most of the others ready too.
	expiredShare = 4
)

// errStepFull ends a scan.
var errStepFull = errors.New("the step is full")

// Sweeper goes through the buckets, a step at a time, and drops the filed IDs
// that have expired. Nothing else may change a page. It is not safe for concurrent use.
type Sweeper struct {
	scan Scan
	// expiry says until when an ID is needed.
	expiry func(*format.ID) int64
	// dueAt is when the next sweep is worth its reading, and notBefore when it may start.
	dueAt, notBefore int64
	// bucket is where the sweep goes on, or format.IDBuckets between sweeps.
	bucket int
}

// NewSweeper returns a sweeper that knows nothing of what is stored, and so is
// due. It pauses first, which gives the logs' owner time to set their windows.
func NewSweeper(scan Scan, expiry func(*format.ID) int64, now int64) *Sweeper {
	return &Sweeper{scan: scan, expiry: expiry, notBefore: now + SweepPause, bucket: format.IDBuckets}
}

// Schedule asks for a sweep at that time or sooner.
func (s *Sweeper) Schedule(at int64) { s.dueAt = min(s.dueAt, at) }

// Step is the changes to some buckets. They must be applied before the next sweep.
type Step struct{ buckets []bucketContents }

// bucketContents is a bucket's pages, and those of its IDs that are needed.
type bucketContents struct {
	pages    []page
	total    int
	needed   format.IDs
	expiries []int64
}

type page struct {
	key   []byte
	bytes int
}

// Next reads on, and reports false if there is nothing to do for now.
func (s *Sweeper) Next(now int64) (step Step, ok bool, err error) {
	if s.bucket == format.IDBuckets {
		if now < max(s.dueAt, s.notBefore) {
			return Step{}, false, nil
		}
		s.bucket, s.dueAt = 0, Never
	}
	buckets, err := s.read(now)
	if err != nil {
		s.bucket, s.dueAt, s.notBefore = format.IDBuckets, now, now+SweepPause
		return Step{}, false, err
	}
	for _, b := range buckets {
		if len(b.expiries) > 0 {
			s.Schedule(median(b.expiries))
		}
		if expired := b.total - b.needed.Len(); expired*expiredShare >= b.total {
			step.buckets = append(step.buckets, b)
		}
	}
	s.notBefore = now + SweepPause
	return step, true, nil
}

// read returns the next buckets that have pages, and moves past them.
func (s *Sweeper) read(now int64) (buckets []bucketContents, err error) {
	current, readBytes, readPages := -1, 0, 0
	err = s.scan(format.IDPages(s.bucket, format.IDBuckets), func(key, value []byte) error {
		if bucket := int(format.FirstNumber(key)); bucket != current {
			current = bucket
			if readBytes >= maxStepBytes || readPages >= maxStepPages {
				return errStepFull
			}
			buckets = append(buckets, bucketContents{})
		}
		readBytes += len(value)
		readPages++
		ids, err := format.DecodeIDs(value)
		b := &buckets[len(buckets)-1]
		b.pages = append(b.pages, page{bytes.Clone(key), len(value)})
		b.total += ids.Len()
		for id := range ids.All() {
			if expiry := s.expiry(id); expiry > now {
				b.needed = append(b.needed, id[:]...)
				b.expiries = append(b.expiries, expiry)
			}
		}
		return err
	})
	s.bucket = format.IDBuckets
	if errors.Is(err, errStepFull) {
		s.bucket, err = current, nil
	}
	return buckets, err
}

// Empty reports whether the step changes nothing.
func (s Step) Empty() bool { return len(s.buckets) == 0 }

// Write leaves each of the step's buckets with one page, or none.
func (s Step) Write(w Writer) {
	for _, b := range s.buckets {
		for _, each := range b.pages {
			w.Remove(each.key, each.bytes)
		}
		if len(b.needed) > 0 {
			w.Set(b.pages[0].key, b.needed)
		}
	}
}
