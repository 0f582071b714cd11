package engine

import (
	"fmt"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/klauspost/compress/s2"

	"github.com/runnel/runnel/stream/internal/format"
)

// Compression says how tables are compressed as they are written. Each block
// records its own, so any engine reads what any other wrote.
type Compression string

// The kinds of compression. The empty one means CompressionFast.
const (
	CompressionOff   Compression = "off"
	CompressionFast  Compression = "fast"
	CompressionSmall Compression = "small"
)

// Validate refuses an unknown kind.
func (c Compression) Validate() error {
	switch c {
	case "", CompressionOff, CompressionFast, CompressionSmall:
		return nil
	}
	return fmt.Errorf("unknown compression %q: use %s, %s or %s", string(c), CompressionOff, CompressionFast, CompressionSmall)
}

const (
	// leastSavingPercent is what a block must shrink by to be worth decompressing at
	// each read. The heads of small messages with random bodies save less.
	leastSavingPercent = 30
	// A sample of sampleBytes is taken from a payload after each sampleIntervalBytes of
	// writes, so that a sixty-fourth of them is looked at.
	sampleBytes         = 8 << 10
	sampleIntervalBytes = 512 << 10
	// futileSamples in a row, half a memtable's worth, stop flushes from trying to compress.
	futileSamples = 16
)

var fastProfile = func() *sstable.CompressionProfile {
	profile := *sstable.MinLZCompression
	profile.MinReductionPercent = leastSavingPercent
	return &profile
}()

// compressor chooses each table's compression. Trying to compress what will not
// shrink would slow a bulk publisher for nothing, so it samples what is written.
type compressor struct {
	kind Compression
	// unsampled is the bytes applied since the last sample, and futile counts the samples since one shrank.
	unsampled, futile atomic.Int64
}

// configure makes Pebble ask for the compression of each table that it writes.
func (c *compressor) configure(options *pebble.Options) {
	for level := range options.Levels {
		options.Levels[level].Compression = func() *sstable.CompressionProfile { return c.profile(level) }
	}
}

// profile lets samples decide only for level 0. Deeper tables hold older data, of which they say nothing.
func (c *compressor) profile(level int) *sstable.CompressionProfile {
	switch {
	case c.kind == CompressionSmall:
		return sstable.ZstdCompression
	case c.kind == CompressionOff || level == 0 && c.futile.Load() >= futileSamples:
		return sstable.NoCompression
	}
	return fastProfile
}

// sample is shown each batch before it is applied.
func (c *compressor) sample(batch *pebble.Batch) {
	if c.kind == CompressionOff || c.kind == CompressionSmall {
		return
	}
	unsampled := c.unsampled.Add(int64(batch.Len()))
	if unsampled < sampleIntervalBytes || batch.Len() < sampleBytes {
		return
	}
	payload := firstPayload(batch)
	switch {
	case payload != nil && !shrinks(payload[:sampleBytes]):
		c.futile.Add(unsampled / sampleIntervalBytes)
	case payload != nil:
		c.futile.Store(0)
	case unsampled < futileSamples*sampleIntervalBytes:
		return
	default: // All of late has been small keys, which do shrink.
		c.futile.Store(0)
	}
	c.unsampled.Store(0)
}

// firstPayload returns one that is large enough to sample, or nil.
func firstPayload(batch *pebble.Batch) []byte {
	for reader := batch.Reader(); ; {
		_, key, value, ok, _ := reader.Next() // Apply meets any error
		if !ok {
			return nil
		}
		if len(value) >= sampleBytes && len(key) > 0 && format.Kind(key[0]) == format.KindPayload {
			return value
		}
	}
}

func shrinks(sample []byte) bool {
	size := s2.EstimateBlockSize(sample)
	return size > 0 && size*100 <= len(sample)*(100-leastSavingPercent)
}
