package engine

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// Fsyncs are counted by their time, in buckets whose bounds double from the first.
const (
	firstSyncBound = 125 * time.Microsecond
	syncBounds     = 16
)

// Metrics are counts since the engine was opened, and its volume's free space.
// stream.Metrics describes them.
type Metrics struct {
	BytesWritten                 int64
	DiskFreeBytes, DiskFreeLimit int64
	Syncs                        int64
	SyncTime                     time.Duration
	SyncsWithin                  map[time.Duration]int64
}

type syncHistogram struct {
	total atomic.Int64
	// counts has a last bucket for what is beyond every bound.
	counts [syncBounds + 1]atomic.Int64
}

// CountSync records an fsync of whichever log makes commits durable.
func (e *Engine) CountSync(took time.Duration) {
	e.syncs.total.Add(int64(took))
	e.syncs.counts[min(bits.Len64(uint64((took-1)/firstSyncBound)), syncBounds)].Add(1)
}

// Metrics returns the current metrics. It may be called after Close.
func (e *Engine) Metrics() Metrics {
	metrics := Metrics{
		BytesWritten:  e.directory.files.written.Load(),
		DiskFreeBytes: e.room.free.Load(),
		DiskFreeLimit: e.room.leastFree(),
		SyncTime:      time.Duration(e.syncs.total.Load()),
		SyncsWithin:   map[time.Duration]int64{},
	}
	for bucket := range e.syncs.counts {
		metrics.Syncs += e.syncs.counts[bucket].Load()
		if bucket < syncBounds {
			metrics.SyncsWithin[firstSyncBound<<bucket] = metrics.Syncs
		}
	}
	return metrics
}

// DiskBytes is the size of the database.
func (e *Engine) DiskBytes() int64 { return int64(e.db.Metrics().DiskSpaceUsage()) }
