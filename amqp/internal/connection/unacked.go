package connection

import (
	"math/bits"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
)

const (
	// blockLength is the number of bits in block.open.
	blockLength = 64
	// keptBlocks is the room that is kept once nothing is unacked.
	keptBlocks = 256
	// blockBytes is what a block costs, rounded up.
	blockBytes = 64
)

// unacked is a channel's unacked deliveries. It keeps them in blocks, so that a
// full prefetch costs little memory and an ack in any order little time.
type unacked struct {
	blocks []block // by rising tag
	count  int64
	// empty counts the blocks with nothing unacked.
	empty int
	// pinned keeps those blocks, so that restore can find them.
	pinned bool
	state  *memory.State
	// shown is the count as of the last show, for any goroutine to read.
	shown atomic.Int64
}

// block is deliveries with consecutive tags and receipts, to one holder.
type block struct {
	tag, length uint64
	// open has a bit set for each that is unacked.
	open    uint64
	holder  *subscription
	receipt broker.Receipt
}

// span is a stretch of a block.
type span struct {
	tag     uint64
	count   int64
	holder  *subscription
	receipt broker.Receipt
}

// add notes a delivery, whose tag is higher than any before.
func (u *unacked) add(tag uint64, holder *subscription, receipt broker.Receipt) {
	u.count++
	if len(u.blocks) > 0 {
		last := &u.blocks[len(u.blocks)-1]
		if last.length < blockLength && last.open != 0 && last.holder == holder && tag == last.tag+last.length && receipt == last.receipt.Plus(int64(last.length)) {
			last.open |= 1 << last.length
			last.length++
			return
		}
	}
	u.blocks = append(u.blocks, block{tag: tag, length: 1, open: 1, holder: holder, receipt: receipt})
	u.state.Add(blockBytes)
	holder.blocks++
}

// show makes the count known to other goroutines. Add leaves that to its caller, to do once for many.
func (u *unacked) show() { u.shown.Store(u.count) }

// find returns the index of the block that would hold the tag, or -1.
func (u *unacked) find(tag uint64) int {
	return sort.Search(len(u.blocks), func(index int) bool { return u.blocks[index].tag > tag }) - 1
}

// take removes a delivery, and with multiple all before it, and shows them to
// visit in order. It reports false, and changes nothing, if the tag is not unacked.
func (u *unacked) take(tag uint64, multiple bool, visit func(span)) bool {
	index := u.find(tag)
	if index < 0 || u.blocks[index].open>>(tag-u.blocks[index].tag)&1 == 0 {
		return false
	}
	mask := uint64(1) << (tag - u.blocks[index].tag)
	if multiple {
		for earlier := range index {
			u.takeBits(&u.blocks[earlier], ^uint64(0), visit)
		}
		mask |= mask - 1
	}
	u.takeBits(&u.blocks[index], mask, visit)
	u.show()
	u.compact()
	return true
}

func (u *unacked) takeAll(visit func(span)) {
	for index := range u.blocks {
		u.takeBits(&u.blocks[index], ^uint64(0), visit)
	}
	u.show()
	u.compact()
}

func (u *unacked) takeBits(b *block, mask uint64, visit func(span)) {
	taken := b.open & mask
	b.open &^= mask
	if b.open == 0 && taken != 0 {
		u.empty++
	}
	for taken != 0 {
		start := bits.TrailingZeros64(taken)
		count := bits.TrailingZeros64(^(taken >> start))
		taken &^= (1<<count - 1) << start
		u.count -= int64(count)
		visit(span{b.tag + uint64(start), int64(count), b.holder, b.receipt.Plus(int64(start))})
	}
}

// compact drops the empty blocks once they are half of all, which costs each of them constant time.
func (u *unacked) compact() {
	if u.pinned || 2*u.empty < len(u.blocks) {
		return
	}
	u.state.Give(int64(u.empty) * blockBytes)
	u.blocks, u.empty = slices.DeleteFunc(u.blocks, func(b block) bool {
		if b.open == 0 {
			b.holder.blocks--
			b.holder.releaseIfUnused()
		}
		return b.open == 0
	}), 0
	if cap(u.blocks) > keptBlocks+4*len(u.blocks) {
		u.blocks = append([]block(nil), u.blocks...)
	}
}

// unpin ends a transaction. It must compact, since the next take pins them again.
func (u *unacked) unpin() {
	u.pinned = false
	u.show()
	u.compact()
}

// restore puts back a span that was taken while the blocks were pinned.
func (u *unacked) restore(s span) {
	b := &u.blocks[u.find(s.tag)]
	if b.open == 0 {
		u.empty--
	}
	b.open |= (1<<s.count - 1) << (s.tag - b.tag)
	u.count += s.count
}
