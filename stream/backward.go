package stream

// startBehind places a cursor at the end of its page, to go back over Last
// selected messages. With no filter and no holes that is a subtraction;
// otherwise it is a scan, which the cursor's first reads carry out.
func (c *Cursor) startBehind(options CursorOptions) error {
	v, err := c.log.retainedView()
	if err != nil {
		return err
	}
	held := v.stats()
	c.position = min(held.Next, c.untilOffset)
	if options.Until != nil && !options.Until.Time.IsZero() {
		end, err := c.log.OffsetAt(options.Until.Time)
		if err != nil {
			return err
		}
		c.position = min(c.position, end)
	}
	c.position = max(c.position, 0)
	if options.Filter == nil && held.Messages == held.Next-held.First {
		c.position -= min(options.Last, c.position)
	} else {
		c.behind = options.Last
	}
	return nil
}

// walkBack moves the position back a chunk at a time, and reports whether it has arrived.
func (c *Cursor) walkBack() bool {
	w := &c.walker
	floor := w.view.front.Floor
	var selected []int64
	for c.position > floor {
		if c.budget <= 0 {
			return false
		}
		if skipped, ok := c.skipRun(c.position - 1); ok {
			c.position = skipped.First
			continue
		}
		if !w.seek(c.position - 1) {
			break
		}
		selected = selected[:0]
		if c.admitsChunk() {
			w.read(floor, &c.message, func(m *Message) bool {
				if m.Offset < c.position && c.selects(m) {
					selected = append(selected, m.Offset)
				}
				return m.Offset < c.position
			})
		}
		if surplus := int64(len(selected)) - c.behind; surplus >= 0 {
			c.position = selected[surplus]
			break
		}
		c.position, c.behind = min(w.chunk.First, c.position-1), c.behind-int64(len(selected))
	}
	c.position, c.behind = max(c.position, floor), 0
	return true
}
