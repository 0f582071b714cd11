package amqp

// maxAssistRounds covers a prefetch of some thousands of small messages. Beyond
// that the reader has kept its socket waiting long enough.
const maxAssistRounds = 4

// assist does a resting writer's work on the reader's goroutine, as far as the
// socket takes it without waiting, and wakes the writer for the rest. Waking
// another thread for each ack costs more than sending the deliveries that the
// ack frees (runnel bench's replay and open-room).
func (w *writer) assist() {
	if w.writeNow == nil || !w.duty.TryLock() {
		w.wake()
		return
	}
	more := true
	defer func() {
		if w.duty.Unlock(); more {
			w.wake()
		}
	}()
	for round := 0; more && round < maxAssistRounds && w.leftOver == nil && len(w.scanning) == 0; round++ {
		var out output
		out, more, _ = w.gather(false)
		if w.wrote = w.wrote || len(out.bytes) > 0; !w.sendAtOnce(&out) {
			w.leftOver = new(out)
		}
		more = more || w.leftOver != nil || len(w.scanning) > 0
	}
}

// sendAtOnce reports whether all of the output has gone. If not, out is the rest.
func (w *writer) sendAtOnce(out *output) bool {
	if len(out.bodies) > 0 {
		return false
	}
	if len(out.bytes) > 0 {
		count := w.writeNow(out.bytes)
		if w.countSent(count); count < len(out.bytes) {
			out.bytes = out.bytes[count:]
			return false
		}
	}
	w.release(out)
	return true
}

// rest waits to be woken, and lets the reader assist meanwhile.
func (w *writer) rest() error {
	w.duty.Unlock()
	<-w.woken
	w.duty.Lock()
	out := w.leftOver
	if w.leftOver = nil; out == nil {
		return nil
	}
	return w.send(*out)
}
