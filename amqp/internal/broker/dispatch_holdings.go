package broker

import (
	"math/bits"
	"slices"
	"sort"
	"time"
)

const (
	// blockLength is the number of bits in heldBlock.held.
	blockLength = 64
	// keptBlocks is the room that holdings keep once they have emptied.
	keptBlocks = 256
)

// holdings are the messages that a member answers for: those assigned to it,
// until it settles them or they are taken back. They are kept in blocks, so that
// a full prefetch costs little memory and an ack in any order little time.
type holdings struct {
	blocks []heldBlock // by rising serial
	count  int64
	// empty counts the blocks in which nothing is held.
	empty int
}

// heldBlock is messages with consecutive receipts that were assigned together.
type heldBlock struct {
	first  Receipt
	length int64
	held   uint64
	// since is the broker's uptime when they were assigned.
	since time.Duration
}

// add notes a message, whose serial is higher than any before.
func (h *holdings) add(receipt Receipt, now time.Duration) {
	h.count++
	if len(h.blocks) > 0 {
		last := &h.blocks[len(h.blocks)-1]
		if last.since == now && last.length < blockLength && last.held != 0 && receipt == last.first.Plus(last.length) {
			last.held |= 1 << last.length
			last.length++
			return
		}
	}
	h.blocks = append(h.blocks, heldBlock{first: receipt, length: 1, held: 1, since: now})
}

// take removes what is held among the serials from first up to end, and shows it to visit in order.
func (h *holdings) take(first, end int64, visit func(first Receipt, count int64)) {
	index := sort.Search(len(h.blocks), func(index int) bool { return h.blocks[index].first.serial+h.blocks[index].length > first })
	for ; index < len(h.blocks) && h.blocks[index].first.serial < end; index++ {
		block := &h.blocks[index]
		below, upTo := max(0, first-block.first.serial), min(block.length, end-block.first.serial)
		taken := block.held & (1<<upTo - 1) &^ (1<<below - 1)
		block.held &^= taken
		if block.held == 0 && taken != 0 {
			h.empty++
		}
		for taken != 0 {
			start := bits.TrailingZeros64(taken)
			count := bits.TrailingZeros64(^(taken >> start))
			taken &^= (1<<count - 1) << start
			h.count -= int64(count)
			visit(block.first.Plus(int64(start)), int64(count))
		}
	}
	h.compact()
}

// compact drops the empty blocks once they are half of all, which costs each of them constant time.
func (h *holdings) compact() {
	if 2*h.empty < len(h.blocks) {
		return
	}
	h.blocks = slices.DeleteFunc(h.blocks, func(block heldBlock) bool { return block.held == 0 })
	h.empty = 0
	if cap(h.blocks) > keptBlocks+4*len(h.blocks) {
		h.blocks = append([]heldBlock(nil), h.blocks...)
	}
}

// all yields each message that is held, oldest first, with when it was assigned.
func (h *holdings) all(yield func(Receipt, time.Duration) bool) {
	for _, block := range h.blocks {
		for held := block.held; held != 0; held &= held - 1 {
			if !yield(block.first.Plus(int64(bits.TrailingZeros64(held))), block.since) {
				return
			}
		}
	}
}

// oldest returns when the oldest message was assigned, if there is one.
func (h *holdings) oldest() (since time.Duration, found bool) {
	for _, since := range h.all {
		return since, true
	}
	return 0, false
}
