package amqp_test

import (
	"testing"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/filter"
)

func TestTheStreamProtocolPassesOverErasedMessages(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		var entries []sw.Entry
		for number, id := range "xaaxxaax" {
			// The properties section is a list whose first field is the message's ID.
			properties := []byte{0x00, 0x53, 0x73, 0xC0, 4, 1, 0xA1, 1, byte(id)}
			entries = append(entries, sw.Entry{ID: uint64(number), Data: append(properties, amqptest.Data("body")...)})
		}
		s.Send(entries...)
		s.Server.Administer(func(b *broker.Broker) {
			session, err := b.Open(&auth.User{Name: auth.Guest}, "/", nil)
			amqptest.Check(t, err)
			byID := filter.Having(filter.Requirement{Kind: filter.MessageID, Values: []string{"x"}})
			erased, err := session.Erase(t.Context(), broker.Erasure{Stream: "room", Filter: byID})
			amqptest.Check(t, err)
			amqptest.WantEqual(t, erased.Streams["room"], 4)
		})
		s = s.Another()
		s.Subscribe(0, sw.Position{Anchor: sw.First}, 10, nil)
		s.WantChunks([2]int{1, 2}, [2]int{5, 2})
		s.Subscribe(1, sw.Position{Anchor: sw.AtOffset, Value: 3}, 10, nil)
		s.WantChunks([2]int{5, 2})
		s.Subscribe(2, sw.Position{Anchor: sw.Last}, 10, nil)
		last := s.Chunk()
		amqptest.WantEqual(t, int(last.Offset)+last.Messages, 7)
	})
}
