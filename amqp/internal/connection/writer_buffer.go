package connection

import "github.com/runnel/runnel/amqp/internal/memory"

// wideRoundBytes is where gathering stops in a wide buffer. Each round pays for finding
// its place in the store, but what it gathers should stay in the processor's cache.
const wideRoundBytes = 2 * memory.WriteBufferBytes

// borrow returns a buffer as long as a round should be, or nil.
func (w *writer) borrow() []byte {
	budget := w.connection.options.Memory
	if w.behind && !w.borrowing() {
		w.wide = budget.TakeWideBuffer(false)
	}
	if !w.borrowing() {
		w.borrowed = budget.TakeWriteBuffer()
	}
	switch {
	case w.wide != nil:
		return w.wide[:wideRoundBytes]
	case w.borrowed != nil:
		return w.borrowed[:]
	}
	return nil
}

func (w *writer) borrowing() bool { return w.borrowed != nil || w.wide != nil }

func (w *writer) giveBack() {
	if w.wide != nil {
		w.connection.options.Memory.GiveWideBuffer(w.wide)
		w.wide = nil
	}
	if w.borrowed != nil {
		w.connection.options.Memory.GiveWriteBuffer(w.borrowed)
		w.borrowed = nil
	}
}

// keep saves a small buffer for later frames.
func (w *writer) keep(buffer []byte) {
	if cap(buffer) <= keptOutputBytes && cap(buffer) > cap(w.spare) {
		w.spare = buffer[:0]
	}
}

// release ends the use of an output. What is left of a borrowed buffer may look
// small, but must not be kept: another connection has it next.
func (w *writer) release(out *output) {
	if !w.borrowing() {
		w.keep(out.bytes)
	}
	out.discard(w.connection.account)
	w.giveBack()
}
