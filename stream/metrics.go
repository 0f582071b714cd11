package stream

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

// Metrics are counts since the store was opened, and the state of its disk.
type Metrics struct {
	// ChunksRead and ChunksSkipped count the chunks that readers loaded, and
	// that summaries let them pass over.
	ChunksRead, ChunksSkipped int64
	// Trimmed counts the messages that retention removed.
	Trimmed int64
	// Duplicates counts the messages that were not stored because of their sequence.
	Duplicates int64
	// Scheduled is how many scheduled entries are waiting now.
	Scheduled int64
	// BytesWritten is what has been written to the write-ahead log and to tables.
	BytesWritten int64
	// DiskBytes is the size of the database.
	DiskBytes int64
	// DiskFreeBytes is the volume's free space, and DiskFreeLimit the least that is healthy.
	DiskFreeBytes, DiskFreeLimit int64
	// Syncs counts the fsyncs of the write-ahead log, and SyncTime is their total.
	Syncs    int64
	SyncTime time.Duration
	// SyncsWithin counts, for each of some times, those that took no longer.
	SyncsWithin map[time.Duration]int64
}

type activity struct {
	chunksRead, chunksSkipped, trimmed, duplicates, scheduled atomic.Int64

	syncTime atomic.Int64
	// syncs has a last bucket for what is beyond every bound.
	syncs [syncBounds + 1]atomic.Int64
}

func (a *activity) countSync(took time.Duration) {
	a.syncTime.Add(int64(took))
	a.syncs[min(bits.Len64(uint64((took-1)/firstSyncBound)), syncBounds)].Add(1)
}

// Metrics returns the current metrics.
func (s *Store) Metrics() Metrics {
	metrics := Metrics{
		ChunksRead:    s.activity.chunksRead.Load(),
		ChunksSkipped: s.activity.chunksSkipped.Load(),
		Trimmed:       s.activity.trimmed.Load(),
		Duplicates:    s.activity.duplicates.Load(),
		Scheduled:     s.activity.scheduled.Load(),
		BytesWritten:  s.directory.files.written.Load(),
		DiskFreeBytes: s.health.freeBytes.Load(),
		DiskFreeLimit: s.health.freeLimit.Load(),
		SyncTime:      time.Duration(s.activity.syncTime.Load()),
		SyncsWithin:   map[time.Duration]int64{},
	}
	for bucket := range s.activity.syncs {
		if metrics.Syncs += s.activity.syncs[bucket].Load(); bucket < syncBounds {
			metrics.SyncsWithin[firstSyncBound<<bucket] = metrics.Syncs
		}
	}
	if s.beginRead() == nil {
		defer s.endRead()
		metrics.DiskBytes = int64(s.db.Metrics().DiskSpaceUsage())
	}
	return metrics
}
