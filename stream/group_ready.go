package stream

import "slices"

// makeReady makes those of the messages that are unsettled ready. It reads
// nothing, so that giving back a full prefetch one message at a time is cheap.
func (g *Group) makeReady(first, count int64) {
	for offset := first; offset < first+count; offset++ {
		if g.unsettled.has(offset) {
			g.ready.push(ranked{offset: offset})
			g.countAsUnread(offset)
		}
	}
}

// Requeue counts a failure of a message that is out, and offers it again after
// all that the log holds now. That place is not stored: after a restart the
// message is ready. The log must be a consumed one.
func (g *Group) Requeue(offset int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.takeBack(offset) {
		return
	}
	g.attempts[offset] = attempt{failures: g.attempts[offset].failures + 1}
	g.touch(offset / wordOffsets)
	g.requeued = append(g.requeued, ranked{g.log.view().visible.Next, offset})
	g.countAsUnread(offset)
}

// readyRequeued makes the first requeued message ready, with those that have nothing between them and it.
func (g *Group) readyRequeued() {
	place, count := g.requeued[0].rank, 0
	for count < len(g.requeued) && g.requeued[count].rank == place {
		// The rank keeps them in the order in which they were requeued.
		g.ready.push(ranked{int64(count + 1), g.requeued[count].offset})
		count++
	}
	g.requeued = g.requeued[count:]
}

// countAsUnread notes that a message's size belongs in returnedBytes.
func (g *Group) countAsUnread(offset int64) {
	if !g.log.options.Consumed {
		return
	}
	if g.unmeasured == nil {
		g.unmeasured = offsetSet{}
	}
	g.unmeasured.add(offset)
}

// countAsRead undoes countAsUnread.
func (g *Group) countAsRead(m *Message) {
	if g.unmeasured.has(m.Offset) {
		g.unmeasured.remove(m.Offset)
	} else {
		g.returnedBytes -= g.countedSize(m)
	}
}

// measureReturned brings returnedBytes up to date, reading each chunk once.
func (g *Group) measureReturned(v view) error {
	if len(g.unmeasured) == 0 {
		return nil
	}
	return g.fetchEach(v, g.unmeasured.sorted(), func(offset int64, m *Message) bool {
		g.unmeasured.remove(offset)
		if m != nil {
			g.returnedBytes += m.Size
		}
		return true
	})
}

// fetchEach is fetch for a list of offsets, in bounded reads.
func (g *Group) fetchEach(v view, offsets []int64, visit func(int64, *Message) bool) error {
	more := true
	for share := range slices.Chunk(offsets, maxReoffers) {
		next := func() (int64, bool) {
			if len(share) == 0 {
				return 0, false
			}
			return share[0], true
		}
		err := g.fetch(v, next, func(m *Message) bool {
			more = visit(share[0], m)
			share = share[1:]
			return more
		})
		if err != nil || !more {
			return err
		}
	}
	return nil
}
