package amqp

import (
	"math/bits"
	"slices"
	"sort"

	"github.com/runnel/runnel/amqp/internal/broker"
)

const (
	// runLength is the number of bits in run.unacked.
	runLength = 64
	// keptRuns is the room that a ledger keeps once it has emptied.
	keptRuns = 256
)

// ledger is a channel's unacked deliveries. It keeps them in runs, so that a
// full prefetch costs little memory and an ack in any order little time.
type ledger struct {
	runs  []run // by rising tag
	count int64
	// empty counts the runs with nothing unacked.
	empty int
	// pinned keeps those runs, so that restore can find them.
	pinned    bool
	footprint *footprint
}

// run is deliveries with consecutive tags and receipts, to one holder.
type run struct {
	tag, length uint64
	unacked     uint64
	holder      *subscription
	receipt     broker.Receipt
}

// span is a stretch of a run.
type span struct {
	tag     uint64
	count   int64
	holder  *subscription
	receipt broker.Receipt
}

// add notes a delivery, whose tag is higher than any before.
func (l *ledger) add(tag uint64, holder *subscription, receipt broker.Receipt) {
	l.count++
	if len(l.runs) > 0 {
		last := &l.runs[len(l.runs)-1]
		if last.length < runLength && last.unacked != 0 && last.holder == holder && tag == last.tag+last.length && receipt == last.receipt.Plus(int64(last.length)) {
			last.unacked |= 1 << last.length
			last.length++
			return
		}
	}
	l.runs = append(l.runs, run{tag: tag, length: 1, unacked: 1, holder: holder, receipt: receipt})
	l.footprint.add(runBytes)
	holder.runs++
}

// find returns the index of the run that would hold the tag, or -1.
func (l *ledger) find(tag uint64) int {
	return sort.Search(len(l.runs), func(index int) bool { return l.runs[index].tag > tag }) - 1
}

// take removes a delivery, and with multiple all before it, and shows them to
// visit in order. It reports false, and changes nothing, if the tag is not unacked.
func (l *ledger) take(tag uint64, multiple bool, visit func(span)) bool {
	index := l.find(tag)
	if index < 0 || l.runs[index].unacked>>(tag-l.runs[index].tag)&1 == 0 {
		return false
	}
	mask := uint64(1) << (tag - l.runs[index].tag)
	if multiple {
		for earlier := range index {
			l.takeBits(&l.runs[earlier], ^uint64(0), visit)
		}
		mask |= mask - 1
	}
	l.takeBits(&l.runs[index], mask, visit)
	l.compact()
	return true
}

func (l *ledger) takeAll(visit func(span)) {
	for index := range l.runs {
		l.takeBits(&l.runs[index], ^uint64(0), visit)
	}
	l.compact()
}

func (l *ledger) takeBits(r *run, mask uint64, visit func(span)) {
	taken := r.unacked & mask
	if r.unacked &^= mask; r.unacked == 0 && taken != 0 {
		l.empty++
	}
	for taken != 0 {
		start := bits.TrailingZeros64(taken)
		count := bits.TrailingZeros64(^(taken >> start))
		taken &^= (1<<count - 1) << start
		l.count -= int64(count)
		visit(span{r.tag + uint64(start), int64(count), r.holder, r.receipt.Plus(int64(start))})
	}
}

// compact drops the empty runs once they are half of all, which costs each of them constant time.
func (l *ledger) compact() {
	if l.pinned || 2*l.empty < len(l.runs) {
		return
	}
	l.footprint.give(int64(l.empty) * runBytes)
	l.runs, l.empty = slices.DeleteFunc(l.runs, func(r run) bool {
		if r.unacked == 0 {
			r.holder.runs--
			r.holder.releaseIfUnused()
		}
		return r.unacked == 0
	}), 0
	if cap(l.runs) > keptRuns+4*len(l.runs) {
		l.runs = append([]run(nil), l.runs...)
	}
}

// unpin ends a transaction. It must compact, since the next take pins the ledger again.
func (l *ledger) unpin() {
	l.pinned = false
	l.compact()
}

// restore puts back a span that was taken while the ledger was pinned.
func (l *ledger) restore(s span) {
	r := &l.runs[l.find(s.tag)]
	if r.unacked == 0 {
		l.empty--
	}
	r.unacked |= (1<<s.count - 1) << (s.tag - r.tag)
	l.count += s.count
}
