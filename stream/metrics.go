package stream

import (
	"sync/atomic"
	"time"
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
	// Logs is how many logs there are, with the deleted ones that await removal.
	Logs int64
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
}

// Metrics returns the current metrics.
func (s *Store) Metrics() Metrics {
	disk := s.engine.Metrics()
	metrics := Metrics{
		ChunksRead:    s.activity.chunksRead.Load(),
		ChunksSkipped: s.activity.chunksSkipped.Load(),
		Trimmed:       s.activity.trimmed.Load(),
		Duplicates:    s.activity.duplicates.Load(),
		Scheduled:     s.activity.scheduled.Load(),
		BytesWritten:  disk.BytesWritten,
		DiskFreeBytes: disk.DiskFreeBytes,
		DiskFreeLimit: disk.DiskFreeLimit,
		Syncs:         disk.Syncs,
		SyncTime:      disk.SyncTime,
		SyncsWithin:   disk.SyncsWithin,
	}
	s.logsMu.Lock()
	metrics.Logs = int64(len(s.logs))
	s.logsMu.Unlock()
	if err := s.beginRead(); err != nil {
		return metrics
	}
	defer s.endRead()
	metrics.DiskBytes = s.engine.DiskBytes()
	return metrics
}
