package connection

// maxInlineRounds covers a prefetch of some thousands of small messages. Beyond
// that the reader has kept its socket waiting long enough.
const maxInlineRounds = 4

// writeInline does a resting writer's work on the reader's goroutine, as far as
// the socket takes it without waiting, and wakes the writer for the rest
// (runnel bench's replay and open-room).
func (w *writer) writeInline() {
	began := w.tryWrite != nil && w.duty.Borrow()
	if !began {
		w.wake()
		return
	}
	more := true
	defer func() {
		missed := w.duty.Return()
		if more || missed {
			w.wake()
		}
	}()
	for round := 0; more && round < maxInlineRounds && w.leftOver == nil && len(w.scanning) == 0; round++ {
		var out output
		out, more, _ = w.gather(false)
		w.wrote = w.wrote || len(out.bytes) > 0
		sent := w.sendAtOnce(&out)
		if !sent {
			w.leftOver = new(out)
		}
		more = more || !sent || len(w.scanning) > 0
	}
}

// sendAtOnce reports whether all of the output has gone. If not, out is the rest.
func (w *writer) sendAtOnce(out *output) bool {
	if len(out.bodies) > 0 {
		return false
	}
	if len(out.bytes) > 0 {
		count := w.tryWrite(out.bytes)
		if count < len(out.bytes) {
			out.bytes = out.bytes[count:]
			return false
		}
	}
	w.release(out)
	return true
}

// rest waits to be woken, and lets the reader write inline meanwhile.
func (w *writer) rest() error {
	w.duty.Rest(w.woken)
	out := w.leftOver
	if out == nil {
		return nil
	}
	w.leftOver = nil
	return w.send(*out)
}
