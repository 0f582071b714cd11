package amqp_test

import (
	"strconv"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
)

// protocolActor writes a stream over the stream protocol, follows it, and stores an offset.
// A publishing ID is the offset of its entry's last message, so one entry is stored whole or not at all.
type protocolActor struct {
	client *amqptest.StreamClient
	// sent are the entries so far, of whose messages the first promised must survive.
	sent     []sw.Entry
	end      int
	promised int
	offset   journey
	lazy     lazyPromises
}

var protocolReference = &sw.Reference{Name: "p", Stream: "protocol"}

func protocolEntry(offset int) sw.Entry {
	return sw.Entry{ID: uint64(offset), Data: amqptest.Data(strconv.Itoa(offset) + string(numbered(offset).Body))}
}

func (a *protocolActor) check(l *life) {
	l.channel.DeclareStream("protocol", nil)
	a.client, a.lazy = l.server.Stream(), nil
	var sequence, offset sw.Number
	a.client.Must(sw.KeyQuerySequence, protocolReference, &sequence)
	end := l.channel.Count("protocol")
	l.require(end >= a.promised, "the stream protocol's stream ends at %d, and %d were promised", end, a.promised)
	l.require(int(sequence) == max(0, end-1), "it ends at %d, and its publisher's sequence is %d", end, sequence)
	state := nowhere
	if err := a.client.Call(sw.KeyQueryOffset, protocolReference, &offset); err == nil {
		state = strconv.Itoa(int(offset))
	}
	a.offset.arrive(l, "the stored offset", state)

	a.client.DeclarePublisher(0, protocolReference.Name, "protocol")
	a.client.Must(sw.KeySubscribe, &sw.Subscribe{Stream: "protocol", Position: fromFirst, Credit: 60_000}, nil)
	for next := 0; next < end; {
		chunk := a.client.Chunk()
		for _, message := range chunk.Data {
			l.require(message == string(protocolEntry(next).Data), "it has another message at offset %d", next)
			next++
		}
	}
	if l.promised() {
		for len(a.sent) > 0 && int(a.sent[len(a.sent)-1].ID) >= end {
			a.sent = a.sent[:len(a.sent)-1]
		}
		l.require(end == 0 || len(a.sent) > 0 && int(a.sent[len(a.sent)-1].ID) == end-1, "it ends at %d, within a sub-entry", end)
		a.end, a.promised = end, end
	}
}

func (a *protocolActor) step(l *life) {
	a.lazy.mature(l)
	first := max(0, len(a.sent)-l.random.IntN(3)) // as a publisher does that is not sure what arrived
	for range 1 + l.random.IntN(4) {
		entry := protocolEntry(a.end)
		if l.random.IntN(3) == 0 {
			a.end++
			entry = subEntry(uint64(a.end), entry, protocolEntry(a.end))
		}
		a.sent, a.end = append(a.sent, entry), a.end+1
	}
	a.client.Queue(0, a.sent[first:]...)
	// A confirm and a delivery each promise a message.
	for confirmed, delivered := 0, 0; confirmed < a.end || delivered < a.end; {
		frame, err := a.client.Next()
		if frame.Key == sw.KeyDeliver {
			err = new(sw.Chunk).ParseDeliver(frame, func(offset int64, _ []byte) { delivered = int(offset) + 1 })
		} else if err == nil {
			err = sw.ParseOutcomes(frame, func(_ sw.ID, id uint64, code sw.Code) {
				l.expect(code == sw.OK, "publish %d: %v", id, code)
				confirmed = int(id) + 1
			})
		}
		amqptest.Check(l.t, err)
		if l.promised() {
			a.promised = max(a.promised, confirmed, delivered)
		}
	}
	offset := l.random.IntN(a.end)
	promise := a.offset.attempt(strconv.Itoa(offset))
	a.client.Out = sw.Append(a.client.Out, sw.KeyStoreOffset, protocolReference, new(sw.Number(offset)))
	amqptest.Check(l.t, a.client.Flush())
	a.lazy.add(time.Second, promise)
}
