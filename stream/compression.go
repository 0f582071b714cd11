package stream

import "github.com/runnel/runnel/stream/internal/engine"

// Compression says how a store compresses what it writes to its tables, which it
// does in the background. A store reads all kinds, so it may change at any start.
type Compression = engine.Compression

// The kinds of compression.
const (
	// CompressionFast uses MinLZ, and leaves alone what would shrink by less than 30%.
	CompressionFast = engine.CompressionFast
	// CompressionSmall uses Zstandard, which takes less disk and much more processor time.
	CompressionSmall = engine.CompressionSmall
	// CompressionOff stores messages as they came.
	CompressionOff = engine.CompressionOff
)
