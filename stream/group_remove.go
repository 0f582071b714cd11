package stream

import "slices"

// dropRemoved settles messages that have been removed from the log, in whatever
// state they are. It returns how many of them the group had yet to settle.
func (g *Group) dropRemoved(removed []removedMessage) (count int64) {
	sizes := map[int64]int64{}
	for _, m := range removed {
		switch {
		case m.offset >= g.cursor.position:
			g.passedBytes += g.countedSize(&Message{Size: m.size})
			count++
		case g.unsettled.has(m.offset):
			sizes[m.offset] = m.size
			count++
		}
	}
	if len(sizes) == 0 {
		return count
	}
	isRemoved := func(offset int64) bool {
		_, found := sizes[offset]
		return found
	}
	dropUnread := func(each ranked) bool {
		if isRemoved(each.offset) {
			g.countAsRead(&Message{Offset: each.offset, Size: sizes[each.offset]})
		}
		return isRemoved(each.offset)
	}
	g.ready.deleteFunc(dropUnread)
	g.requeued = slices.DeleteFunc(g.requeued, dropUnread)
	g.waiting.deleteFunc(func(each ranked) bool { return isRemoved(each.offset) })
	g.ordering.forgetBlocked(isRemoved)
	for offset := range sizes {
		g.settle(offset, 1)
	}
	g.wakeOwner()
	return count
}

// forgetBlocked forgets some of the blocked messages.
func (o *ordering) forgetBlocked(unwanted func(offset int64) bool) {
	if o.blockedCount() == 0 {
		return
	}
	for key, behind := range o.blocked {
		o.blocked[key] = slices.DeleteFunc(behind, func(offset int64) bool {
			if unwanted(offset) {
				o.unblock(offset)
			}
			return unwanted(offset)
		})
	}
}

// deleteFunc deletes some of the heap's elements.
func (h *rankHeap) deleteFunc(unwanted func(ranked) bool) {
	all := *h
	*h = all[:0]
	for _, each := range all {
		if !unwanted(each) {
			h.push(each)
		}
	}
}

// Settled reports whether the group has passed an offset, and has nothing more to do there.
func (g *Group) Settled(offset int64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return offset < g.cursor.position && !g.unsettled.has(offset)
}
