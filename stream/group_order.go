package stream

// maxOrderedLead is how many messages a group may look at beyond the oldest one
// that is blocked behind another with its order key.
const maxOrderedLead = 1 << 16

// ordering lets one message for each order key be unsettled and not blocked.
// It is derived from the messages, so it is rebuilt rather than stored. A nil
// ordering orders nothing.
type ordering struct {
	// leaders are the keys of those messages, by offset.
	leaders map[int64]uint64
	// followers has an entry for each leader's key: the offsets blocked behind it.
	followers map[uint64][]int64
	blocked   offsetSet
	count     int64
	// admitted counts the messages looked at, and line has that count for each
	// message that was blocked, oldest first. Its first entry is still blocked.
	admitted int64
	line     []ranked
}

func (g *Group) orderKey(m *Message) (key uint64, ordered bool) {
	if g.ordering == nil {
		return 0, false
	}
	return g.options.OrderKey(m.Head)
}

func (o *ordering) busy(key uint64) bool {
	_, led := o.followers[key]
	return led
}

// admit records a message as its key's leader, or as blocked if the key is busy.
func (o *ordering) admit(offset int64, key uint64, ordered bool) {
	if o == nil {
		return
	}
	switch o.admitted++; {
	case !ordered:
	case o.busy(key):
		o.followers[key] = append(o.followers[key], offset)
		o.blocked.add(offset)
		o.count++
		o.line = append(o.line, ranked{o.admitted, offset})
	default:
		o.leaders[offset], o.followers[key] = key, nil
	}
}

// finish forgets a settled message, and returns the one that it was blocking.
func (o *ordering) finish(offset int64) (next int64, unblocked bool) {
	if o == nil {
		return 0, false
	}
	key, leading := o.leaders[offset]
	if !leading {
		return 0, false
	}
	delete(o.leaders, offset)
	followers := o.followers[key]
	if len(followers) == 0 {
		delete(o.followers, key)
		return 0, false
	}
	next = followers[0]
	o.leaders[next], o.followers[key] = key, followers[1:]
	o.unblock(next)
	return next, true
}

func (o *ordering) unblock(offset int64) {
	o.blocked.remove(offset)
	o.count--
	for len(o.line) > 0 && !o.blocked.has(o.line[0].offset) {
		o.line = o.line[1:]
	}
}

// releaseBelow forgets the blocked messages below an offset, and returns them.
func (o *ordering) releaseBelow(floor int64) (released []int64) {
	if o == nil || len(o.line) == 0 || o.line[0].offset >= floor {
		return nil
	}
	for key, followers := range o.followers {
		for ; len(followers) > 0 && followers[0] < floor; followers = followers[1:] {
			o.unblock(followers[0])
			released = append(released, followers[0])
		}
		o.followers[key] = followers
	}
	return released
}

func (o *ordering) tooFarAhead() bool {
	return o != nil && len(o.line) > 0 && o.admitted-o.line[0].rank >= maxOrderedLead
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
		for _, offset := range g.ordering.blocked.sorted() {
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
	rebuilt := &ordering{leaders: map[int64]uint64{}, followers: map[uint64][]int64{}, blocked: offsetSet{}}
	for offsets := g.unsettled.sorted(); len(offsets) > 0; {
		stopAt := max(0, len(offsets)-maxReoffers)
		next := func() (int64, bool) {
			if len(offsets) == stopAt {
				return 0, false
			}
			return offsets[0], true
		}
		err := g.fetch(g.log.view(), next, func(m *Message) bool {
			if offsets = offsets[1:]; m != nil {
				key, ordered := g.options.OrderKey(m.Head)
				rebuilt.admit(m.Offset, key, ordered && (ready.has(m.Offset) || !rebuilt.busy(key)))
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	g.ordering, g.ready, g.heldFrom = rebuilt, nil, 0
	for _, offset := range ready.sorted() {
		if !rebuilt.blocked.has(offset) {
			g.ready.push(ranked{offset: offset})
		}
	}
	return nil
}
