package amqp_test

import (
	"bytes"
	"compress/gzip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
)

var fromFirst = sw.Position{Anchor: sw.First}

func subEntry(id uint64, messages ...sw.Entry) sw.Entry {
	var plain []byte
	for _, each := range messages {
		plain = append(sw.AppendMessageSize(plain, len(each.Data)), each.Data...)
	}
	var packed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = writer.Write(plain)
	_ = writer.Close()
	return sw.Entry{ID: id, SubEntry: true, Compression: sw.Gzip, Count: len(messages), UnpackedBytes: int64(len(plain)), Data: packed.Bytes()}
}

func TestAPublishFrameThatFitsIsOneChunk(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		s.Send(amqptest.Entries(0, 900, 1000)...) // which also gives the connection its large buffer
		// These two are one commit, and together too large for a chunk.
		time.Sleep(time.Millisecond)
		s.Queue(0, amqptest.Entries(900, 1, 40_000)...)
		s.Queue(0, amqptest.Entries(901, 3, 336_160)...)
		s.Outcomes(4)
		s.Subscribe(1, fromFirst, 10, nil)
		s.WantChunks([2]int{0, 900}, [2]int{900, 1}, [2]int{901, 3})

		s.Subscribe(2, fromFirst, 2, nil)
		s.Out = sw.AppendCredit(s.Out, 2, 1)
		s.WantChunks([2]int{0, 64}, [2]int{64, 64}, [2]int{128, 772})
		time.Sleep(3 * time.Second)
		amqptest.WantEqual(t, s.Server.AMQP.MemoryUse().Buffers, 0)
	})
}

func TestMessagesComeBackAsTheyCame(t *testing.T) {
	const properties, footer = "\x00\x53\x73\xc0\x06\x01\xa1\x03m-1", "\x00\x53\x78\xc1\x01\x00"
	large := strings.Repeat("0123456789", 140_000)
	data := func(body string) string { return string(amqptest.Data(body)) }
	samples := []struct{ message, body string }{
		{"", ""}, {"not AMQP", "not AMQP"}, {properties + data("a") + data("b") + footer, "ab"}, {"\x00\x53\x77\x41", "\x00\x53\x77\x41"},
		{properties + data(large), large}, {data(large[:200_000]) + data("end") + footer, large[:200_000] + "end"},
	}
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		for _, sample := range samples {
			s.Send(sw.Entry{Data: []byte(sample.message)})
		}
		channel := s.Server.Channel()
		channel.SendText("room", large)
		deliveries := channel.Subscribe("room", 10, amqp091.Table{"x-stream-offset": "first"})
		s.Subscribe(1, fromFirst, 10, nil)
		for _, sample := range samples {
			amqptest.WantEqual(t, s.Chunk().Data, []string{sample.message})
			d := amqptest.Await(t, deliveries)
			amqptest.WantEqual(t, []string{string(d.Body), d.RoutingKey}, []string{sample.body, "room"})
		}
		amqptest.WantEqual(t, strings.HasSuffix(s.Chunk().Data[0], data(large)), true)
	})
}

func TestASubEntryIsStoredOrDroppedWhole(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{MaxMessageBytes: 200_000}, func(t *testing.T, s amqptest.StreamScene) {
		s.DeclarePublisher(1, "ada", "room")
		bomb, lying := subEntry(7, amqptest.Entries(0, 8, 190_000)...), subEntry(8, amqptest.Entries(0, 8, 190_000)...)
		lying.UnpackedBytes = 100
		s.Queue(1,
			subEntry(3, amqptest.Entries(0, 3, 0)...), subEntry(3, amqptest.Entries(0, 2, 0)...), subEntry(5, amqptest.Entries(3, 2, 150_000)...),
			subEntry(6, slices.Concat(amqptest.Entries(5, 1, 0), amqptest.Entries(6, 1, 200_000))...), bomb, lying, sw.Entry{ID: 1 << 63})
		amqptest.WantEqual(t, s.Outcomes(7), map[uint64]sw.Code{
			3: sw.OK, 5: sw.OK, 6: sw.PreconditionFailed, 7: sw.PreconditionFailed, 8: sw.PreconditionFailed, 1 << 63: sw.PreconditionFailed,
		})
		// AMQP has the same sequences.
		channel := s.Server.Channel()
		for _, sequence := range []int{5, 9} {
			channel.Send("", "room", amqp091.Publishing{Headers: amqp091.Table{"x-stream-producer": "ada", "x-stream-sequence": sequence}})
		}
		var sequence sw.Number
		s.Must(sw.KeyQuerySequence, &sw.Reference{Name: "ada", Stream: "room"}, &sequence)
		amqptest.WantEqual(t, []int{int(sequence), channel.Count("room")}, []int{9, 6})
		amqptest.WantEqual(t, s.Server.AMQP.MemoryUse().Bodies, 0)
	})
}

func TestGroupsAndDeadLettersOfTheStreamProtocol(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		const start = "\x00\x53\x73\xc0\x08\x04\x40\x40\x40\xa1\x02hi" + "\x00\x53\x74\xc1\x0a\x02\xa1\x05price\x55"
		s.DeclarePublisher(1, "ada", "room")
		for price := range 3 {
			s.Publish(1, sw.Entry{ID: uint64(price), FilterValue: []byte("red"), Data: append([]byte(start+string(rune(price))), amqptest.Data("x")...)})
		}
		channel := s.Server.Channel()
		d := amqptest.Await(t, channel.Subscribe("room", 1, amqp091.Table{
			"x-stream-group": "g", "x-stream-offset": "first", "x-stream-order-by": "price",
			"x-stream-filter-sql": "price = 1 AND p.subject = 'hi' AND TAGS = 'red'",
		}))
		amqptest.WantEqual(t, d.Headers["x-stream-producer"], "ada")
		amqptest.Check(t, d.Reject(false))
		synctest.Wait()
		dead := amqptest.Await(t, channel.Subscribe("room.dead.g", 1, amqp091.Table{"x-stream-offset": "first", "x-stream-filter": "red"}))
		amqptest.WantEqual(t, []any{dead.RoutingKey, dead.Headers["price"], dead.Headers["x-original-offset"], dead.Headers["x-stream-producer"]}, []any{"room", int64(1), int64(1), nil})

		s.Must(sw.KeySubscribe, &sw.Subscribe{Stream: "room.dead.g", Position: fromFirst, Credit: 1}, nil)
		letter := s.Chunk().Data[0]
		amqptest.WantEqual(t, strings.Contains(letter, "x-dead-reason") && strings.Contains(letter, start+"\x01"), true)
	})
}
