package dedupe

import (
	"encoding/binary"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// idsPerWord gives an ID 16 bits, at which about one test in 200 is a false hit.
	idsPerWord = 4
	// maxFilterWords holds all the filters to 32 MiB, or 16 million IDs at that
	// density. More IDs only make more false hits, and each reads its bucket.
	maxFilterWords = 256
	// minFilterIDs and filterGrowth keep a bucket that is filling from being read again and again.
	minFilterIDs = 128
	filterGrowth = 8
	// bitsPerID are set for each ID.
	bitsPerID = 5
)

// bloom is a Bloom filter that keeps all the bits of an ID in one word, so that
// a test costs one cache miss and no hashing. The zero value is full.
type bloom struct {
	words []uint64
	// room is how many more IDs it takes before it must be rebuilt, which also sheds those that were swept.
	room int
}

// probeOf takes the half of a digest that does not choose its bucket.
func probeOf(digest *format.Digest) uint64 { return binary.LittleEndian.Uint64(digest[8:]) }

// newBloom leaves room in proportion to the probes, so that rebuilding costs each ID a constant.
func newBloom(probes []uint64) bloom {
	count := len(probes)
	capacity := max(minFilterIDs, min(count*filterGrowth, maxFilterWords*idsPerWord), count+count/2)
	b := bloom{words: make([]uint64, min(capacity/idsPerWord, maxFilterWords)), room: capacity}
	for _, probe := range probes {
		b.add(probe)
	}
	return b
}

func (b *bloom) full() bool { return b.room == 0 }

// add does nothing to a filter that is full, since that is rebuilt before it is used.
func (b *bloom) add(probe uint64) {
	if b.full() {
		return
	}
	*b.wordOf(probe) |= bitsOf(probe)
	b.room--
}

func (b *bloom) mayHave(probe uint64) bool { return bitsOf(probe)&^*b.wordOf(probe) == 0 }

// wordOf goes by the probe's high half, and bitsOf by its low half.
func (b *bloom) wordOf(probe uint64) *uint64 { return &b.words[(probe>>32)*uint64(len(b.words))>>32] }

func bitsOf(probe uint64) (bits uint64) {
	for range bitsPerID {
		bits |= 1 << (probe % 64)
		probe /= 64
	}
	return bits
}
