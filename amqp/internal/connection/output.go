package connection

import (
	"slices"

	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

const (
	// modestWriteBytes is for a connection that could not borrow a large buffer.
	modestWriteBytes = 8 << 10
	// keptOutputBytes is the most that a quiet connection keeps for its next frames.
	keptOutputBytes = 1 << 10
	// The reader stops while this much, or this many large bodies, await the writer.
	maxOutputBytes  = 64 << 10
	maxOutputBodies = 16
)

// output is frames that await the socket.
type output struct {
	bytes []byte
	// bodies are the large ones, which are read from the store only as the socket takes them.
	bodies []pendingBody
	// unsent is what the bytes have of the memory budget.
	unsent int64
}

// pendingBody goes after the first at bytes.
type pendingBody struct {
	at      int
	channel uint16
	body    *stream.Body
	// queue names where it is from, in case it is damaged.
	queue string
}

func (o *output) append(channel uint16, method wire.Method) {
	o.bytes = wire.AppendMethod(o.bytes, channel, method)
}

func (o *output) full() bool { return len(o.bytes) > maxOutputBytes || len(o.bodies) > maxOutputBodies }

// takeFrom moves another output to the end of this one.
func (o *output) takeFrom(later *output) {
	if len(o.bytes) == 0 {
		*o, *later = *later, output{}
		return
	}
	for _, pending := range later.bodies {
		pending.at += len(o.bytes)
		o.bodies = append(o.bodies, pending)
	}
	o.bytes = append(o.bytes, later.bytes...)
	o.unsent += later.unsent
	*later = output{}
}

// countUnsent makes room in out for a message that has been in the memory budget, and must stay there until it is sent.
func (c *Connection) countUnsent(out *output, bytes int) {
	bytes += (bytes/(c.terms.frameMax-wire.FrameOverhead) + 1) * wire.FrameOverhead
	c.account.TakeUnsent(int64(bytes))
	out.unsent += int64(bytes)
	out.bytes = slices.Grow(out.bytes, bytes)
}

// discard releases what will never be sent.
func (o *output) discard(account *memory.Account) {
	account.GiveUnsent(o.unsent)
	for _, pending := range o.bodies {
		pending.body.Close()
	}
	*o = output{}
}
