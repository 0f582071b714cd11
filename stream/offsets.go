package stream

import (
	"iter"
	"maps"
	"math/bits"
	"slices"

	"github.com/runnel/runnel/stream/internal/format"
)

const wordOffsets = format.WordOffsets

// offsetSet is a sparse bitmap of offsets, keyed by offset/64. It has no empty words.
type offsetSet map[int64]uint64

// wordMasks yields each word that the offsets from first up to end touch, with their bits in it.
func wordMasks(first, end int64) iter.Seq2[int64, uint64] {
	return func(yield func(int64, uint64) bool) {
		for first < end {
			word := first / wordOffsets
			count := min(end, (word+1)*wordOffsets) - first
			if !yield(word, ^uint64(0)>>(wordOffsets-count)<<(first%wordOffsets)) {
				return
			}
			first += count
		}
	}
}

// wordMembers yields the offsets whose bits are set in one word.
func wordMembers(word int64, mask uint64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for ; mask != 0; mask &= mask - 1 {
			if !yield(word*wordOffsets + int64(bits.TrailingZeros64(mask))) {
				return
			}
		}
	}
}

func (s offsetSet) has(offset int64) bool {
	return s[offset/wordOffsets]>>(offset%wordOffsets)&1 != 0
}

func (s offsetSet) add(offset int64) { s[offset/wordOffsets] |= 1 << (offset % wordOffsets) }

func (s offsetSet) remove(offset int64) { s.clearBits(offset/wordOffsets, 1<<(offset%wordOffsets)) }

// clearBits clears a word's bits, and returns those that were set.
func (s offsetSet) clearBits(word int64, mask uint64) (cleared uint64) {
	current := s[word]
	cleared = current & mask
	if cleared == 0 {
		return 0
	}
	if current == cleared {
		delete(s, word)
	} else {
		s[word] = current &^ mask
	}
	return cleared
}

func (s offsetSet) count(first, end int64) (total int64) {
	if (end-first)/wordOffsets > int64(len(s)) { // a hole can span any number of words
		for word := range s {
			total += s.count(max(first, word*wordOffsets), min(end, (word+1)*wordOffsets))
		}
		return total
	}
	for word, mask := range wordMasks(first, end) {
		total += int64(bits.OnesCount64(s[word] & mask))
	}
	return total
}

// lowest returns the lowest offset in the set, or the bound if none is lower.
func (s offsetSet) lowest(bound int64) int64 {
	for word, mask := range s {
		bound = min(bound, word*wordOffsets+int64(bits.TrailingZeros64(mask)))
	}
	return bound
}

func (s offsetSet) sorted() (offsets []int64) {
	for _, word := range slices.Sorted(maps.Keys(s)) {
		offsets = slices.AppendSeq(offsets, wordMembers(word, s[word]))
	}
	return offsets
}

// ranked is an offset in a rankHeap.
type ranked struct{ rank, offset int64 }

// rankHeap is a min-heap by rank, and then by offset. It does without
// container/heap, which allocates for each element.
type rankHeap []ranked

func (h rankHeap) less(x, y int) bool {
	return h[x].rank < h[y].rank || h[x].rank == h[y].rank && h[x].offset < h[y].offset
}

func (h *rankHeap) push(item ranked) {
	*h = append(*h, item)
	for at := len(*h) - 1; at > 0 && h.less(at, (at-1)/2); at = (at - 1) / 2 {
		(*h)[at], (*h)[(at-1)/2] = (*h)[(at-1)/2], (*h)[at]
	}
}

func (h *rankHeap) pop() ranked {
	top, last := (*h)[0], len(*h)-1
	(*h)[0] = (*h)[last]
	*h = (*h)[:last]
	for at := 0; ; {
		child := 2*at + 1
		if child+1 < last && h.less(child+1, child) {
			child++
		}
		if child >= last || !h.less(child, at) {
			return top
		}
		(*h)[at], (*h)[child] = (*h)[child], (*h)[at]
		at = child
	}
}
