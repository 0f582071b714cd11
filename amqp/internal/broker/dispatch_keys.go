package broker

import (
	"slices"

	"github.com/runnel/runnel/stream"
)

// heldKeys keeps an ordered group with two lanes from having two messages with
// one order key out at once. Within a lane, the store sees to that.
type heldKeys struct {
	keyOf     func(head []byte) (uint64, bool)
	byMessage map[place]uint64
	counts    map[uint64]int
}

// place identifies a message among a dispatcher's.
type place struct {
	lane   *lane
	offset int64
}

// trackKeys starts with what the members hold now. The caller holds the dispatcher's lock.
func (d *dispatcher) trackKeys(keyOf func([]byte) (uint64, bool)) error {
	d.keys = &heldKeys{keyOf: keyOf, byMessage: map[place]uint64{}, counts: map[uint64]int{}}
	for _, l := range d.lanes {
		var offsets []int64
		for _, m := range d.holders() {
			for receipt := range m.holdings.all {
				if receipt.lane == l {
					offsets = append(offsets, receipt.offset)
				}
			}
		}
		slices.Sort(offsets)
		next := func() (int64, bool) {
			if len(offsets) == 0 {
				return 0, false
			}
			return offsets[0], true
		}
		err := l.Fetch(next, func(m *stream.Message) bool {
			offsets = offsets[1:]
			if m != nil {
				d.keys.add(l, m)
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *heldKeys) busy(m *stream.Message) bool {
	key, ordered := k.keyOf(m.Head)
	return ordered && k.counts[key] > 0
}

func (k *heldKeys) add(l *lane, m *stream.Message) {
	if key, ordered := k.keyOf(m.Head); ordered {
		k.byMessage[place{l, m.Offset}] = key
		k.counts[key]++
	}
}

func (k *heldKeys) remove(first Receipt, count int64) {
	for index := range count {
		at := place{first.lane, first.offset + index}
		key, found := k.byMessage[at]
		if !found {
			continue
		}
		delete(k.byMessage, at)
		k.counts[key]--
		if k.counts[key] == 0 {
			delete(k.counts, key)
		}
	}
}
