package stream

// maxOrderedLead is how many messages a group may look at beyond the oldest one
// that is blocked behind another with its order key.
const maxOrderedLead = 1 << 16

// ordering lets one message for each order key be active: unsettled and not blocked.
// It is derived from the messages, so it is rebuilt rather than stored. A nil
// ordering orders nothing.
type ordering struct {
	// active has the keys of the active messages, by offset.
	active map[int64]uint64
	// blocked has an entry for each of those keys: the offsets that wait behind it.
	blocked map[uint64][]int64
	// allBlocked has those offsets too, and count is their number.
	allBlocked offsetSet
	count      int64
	// admitted counts the messages looked at, and byAge has that count for each
	// message that was blocked, oldest first. Its first entry is still blocked.
	admitted int64
	byAge    []ranked
}

func (g *Group) orderKey(m *Message) (key uint64, ordered bool) {
	if g.ordering == nil {
		return 0, false
	}
	return g.options.OrderKey(m.Head)
}

func (o *ordering) busy(key uint64) bool {
	_, found := o.blocked[key]
	return found
}

// admit records a message as its key's active one, or as blocked if the key is busy.
func (o *ordering) admit(offset int64, key uint64, ordered bool) {
	if o == nil {
		return
	}
	o.admitted++
	switch {
	case !ordered:
	case o.busy(key):
		o.blocked[key] = append(o.blocked[key], offset)
		o.allBlocked.add(offset)
		o.count++
		o.byAge = append(o.byAge, ranked{o.admitted, offset})
	default:
		o.active[offset], o.blocked[key] = key, nil
	}
}

// finish forgets a settled message, and returns the one that it was blocking.
func (o *ordering) finish(offset int64) (next int64, unblocked bool) {
	if o == nil {
		return 0, false
	}
	key, isActive := o.active[offset]
	if !isActive {
		return 0, false
	}
	delete(o.active, offset)
	behind := o.blocked[key]
	if len(behind) == 0 {
		delete(o.blocked, key)
		return 0, false
	}
	next = behind[0]
	o.active[next], o.blocked[key] = key, behind[1:]
	o.unblock(next)
	return next, true
}

func (o *ordering) unblock(offset int64) {
	o.allBlocked.remove(offset)
	o.count--
	for len(o.byAge) > 0 && !o.allBlocked.has(o.byAge[0].offset) {
		o.byAge = o.byAge[1:]
	}
}

// releaseBelow forgets the blocked messages below an offset, and returns them.
func (o *ordering) releaseBelow(floor int64) (released []int64) {
	if o == nil || len(o.byAge) == 0 || o.byAge[0].offset >= floor {
		return nil
	}
	for key, behind := range o.blocked {
		for ; len(behind) > 0 && behind[0] < floor; behind = behind[1:] {
			o.unblock(behind[0])
			released = append(released, behind[0])
		}
		o.blocked[key] = behind
	}
	return released
}

func (o *ordering) tooFarAhead() bool {
	return o != nil && len(o.byAge) > 0 && o.admitted-o.byAge[0].rank >= maxOrderedLead
}

func (o *ordering) blockedCount() int64 {
	if o == nil {
		return 0
	}
	return o.count
}

// reorder rebuilds the ordering for the current options. Only a ready message
// can be held back: one that is out or waiting has gone ahead already.
func (g *Group) reorder() error {
	if g.ordering != nil {
		for _, offset := range g.ordering.allBlocked.sorted() {
			g.ready.push(ranked{offset: offset})
		}
		g.ordering = nil
	}
	if g.options.OrderKey == nil {
		return nil
	}
	ready := offsetSet{}
	for _, each := range g.ready {
		ready.add(each.offset)
	}
	rebuilt := &ordering{active: map[int64]uint64{}, blocked: map[uint64][]int64{}, allBlocked: offsetSet{}}
	err := g.fetchEach(g.log.view(), g.unsettled.sorted(), func(offset int64, m *Message) bool {
		if m != nil {
			key, ordered := g.options.OrderKey(m.Head)
			rebuilt.admit(offset, key, ordered && (ready.has(offset) || !rebuilt.busy(key)))
		}
		return true
	})
	if err != nil {
		return err
	}
	g.ordering, g.ready, g.heldFrom = rebuilt, nil, 0
	for _, offset := range ready.sorted() {
		if !rebuilt.allBlocked.has(offset) {
			g.ready.push(ranked{offset: offset})
		}
	}
	return nil
}
