package streamconnection

const (
	// maxInlineRounds covers the credit that clients usually give. Beyond that the reader has kept its socket waiting long enough.
	maxInlineRounds = 4
	// busyRounds of a filtered replay take a few milliseconds, in which a quick client may never let the reader wait.
	busyRounds = 128
)

// owe notes that the reader has left work. It is done once the reader has run out
// of frames, usually by the reader itself. Only the reader calls the methods of this file.
func (w *writer) owe() { w.owed = true }

// handOver leaves what is owed to the writer, since the reader may be busy or wait for long.
func (w *writer) handOver() {
	if w.owed {
		w.owed = false
		w.wake()
	}
}

// writeInline does what is owed, as far as the socket takes it without waiting, and leaves the rest to the writer.
func (w *writer) writeInline() {
	borrowed := w.owed && w.connection.socket.CanTryWrite() && w.duty.Borrow()
	if !borrowed {
		w.handOver()
		return
	}
	w.owed = false
	more, panicked := true, true
	defer func() {
		if panicked {
			w.chunks.release() // so that the writer sends the close and nothing else
		}
		missed := w.duty.Return()
		if more || missed {
			w.wake()
		}
	}()
	for round := 0; more && round < maxInlineRounds && !w.leftOver && len(w.scanning) == 0; round++ {
		again, _ := w.gather(false)
		w.inlineRounds++
		if w.inlineRounds%busyRounds == 0 {
			w.connection.socket.NoteBusy()
		}
		w.leftOver = !w.chunks.sendAtOnce()
		if !w.leftOver {
			w.endRound()
		}
		more = again || w.leftOver || len(w.scanning) > 0
	}
	panicked = false
}
