package amqp

import (
	"slices"
	"sync"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

const (
	// writeBufferBytes carries hundreds of small deliveries in one system call.
	writeBufferBytes = 128 << 10
	// modestWriteBytes is for a connection that could not borrow such a buffer.
	modestWriteBytes = 8 << 10
	// keptOutputBytes is the most that a quiet connection keeps for its next frames.
	keptOutputBytes = 1 << 10
	// The reader stops while this much, or this many large bodies, await the writer.
	maxOutputBytes  = 64 << 10
	maxOutputBodies = 16
)

type writeBuffer [writeBufferBytes]byte

var writeBuffers = sync.Pool{New: func() any { return new(writeBuffer) }}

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

// countUnsent makes room in out for a message that has been in the memory budget, and must stay there until it is sent.
func (c *connection) countUnsent(out []byte, bytes int) []byte {
	bytes += (bytes/(c.terms.frameMax-wire.FrameOverhead) + 1) * wire.FrameOverhead
	c.account.takeUnsent(int64(bytes))
	c.output.unsent += int64(bytes)
	return slices.Grow(out, bytes)
}

// discard releases what will never be sent.
func (o *output) discard(budget *account) {
	budget.giveUnsent(o.unsent)
	for _, pending := range o.bodies {
		pending.body.Close()
	}
	*o = output{}
}
