package amqp_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/streamclient"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/stream"
)

// streamScene is a server on pipes with the stream "room", and a client that has publisher 0 on that.
type streamScene struct {
	*amqptest.StreamClient
	t      *testing.T
	server *amqptest.Server
}

func withStream(t *testing.T, options amqp.Options, test func(*testing.T, streamScene)) {
	synctest.Test(t, func(t *testing.T) {
		server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem()}, Server: options, Pipes: true})
		s := streamScene{server.Stream(), t, server}
		s.Must(sw.KeyCreate, &sw.Create{Stream: "room"}, nil)
		s.DeclarePublisher(0, "", "room")
		test(t, s)
	})
}

func (s streamScene) another() streamScene { return streamScene{s.server.Stream(), s.t, s.server} }

// send publishes one frame, which gets a time of its own.
func (s streamScene) send(entries ...sw.Entry) {
	s.t.Helper()
	time.Sleep(time.Second)
	s.Publish(0, entries...)
}

func (s streamScene) subscribe(id sw.ID, position sw.Position, credit uint16, properties sw.Properties) {
	s.t.Helper()
	s.Must(sw.KeySubscribe, &sw.Subscribe{ID: id, Stream: "room", Position: position, Credit: credit, Properties: properties}, nil)
}

// wantChunks takes chunks that are each a first offset and a count, and then nothing.
func (s streamScene) wantChunks(want ...[2]int) {
	s.t.Helper()
	for _, each := range want {
		got := s.Chunk()
		wantEqual(s.t, [2]int{int(got.Offset), got.Messages}, each)
	}
	s.wantQuiet()
}

func (s streamScene) wantQuiet() {
	s.t.Helper()
	amqptest.Check(s.t, s.Flush())
	synctest.Wait()
	s.Must(sw.KeyMetadata, &sw.Names{}, &sw.Metadata{})
	wantEqual(s.t, s.Early(), 0)
}

func wantEqual[Value any](t testing.TB, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.200v, want %.200v", any(got), any(want))
	}
}

func wantCode(t testing.TB, err error, want sw.Code) {
	t.Helper()
	if refusal, ok := errors.AsType[*streamclient.Refusal](err); !ok || refusal.Code != want {
		t.Fatalf("got %v, want %v", err, want)
	}
}

var fromFirst = sw.Position{Anchor: sw.First}

// entries makes messages whose IDs count from first, each padded by that many bytes.
func entries(first, count, padding int) (all []sw.Entry) {
	for id := first; id < first+count; id++ {
		all = append(all, sw.Entry{ID: uint64(id), Data: amqptest.Data(strconv.Itoa(id) + strings.Repeat(".", padding))})
	}
	return all
}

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

func TestStreamPositionsAndCredit(t *testing.T) {
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		s.send(entries(0, 10, 0)...)
		between := time.Now().Add(time.Millisecond).UnixMilli()
		s.send(entries(10, 5, 0)...)
		for position, want := range map[sw.Position][][2]int{
			fromFirst: {{0, 10}, {10, 5}}, {Anchor: sw.Last}: {{14, 1}}, {Anchor: sw.Next}: nil, {Anchor: sw.AtTime, Value: between}: {{10, 5}},
			{Anchor: sw.AtOffset, Value: 7}: {{7, 3}, {10, 5}}, {Anchor: sw.AtOffset, Value: 99}: nil, {Anchor: sw.AtOffset, Value: -1}: nil,
		} {
			s.subscribe(1, position, 10, nil)
			s.wantChunks(want...)
			s.Must(sw.KeyUnsubscribe, new(sw.ID(1)), nil)
		}
		s.Must(sw.KeyCommandVersions, &sw.Versions{{Key: sw.KeyDeliver, Min: 1, Max: 2}}, &sw.Versions{})
		s.subscribe(1, fromFirst, 1, nil)
		wantEqual(t, s.Chunk().Committed, 14)
		s.wantQuiet()
		s.Out = sw.AppendCredit(s.Out, 1, 1)
		wantEqual(t, s.Chunk().Milliseconds, time.Now().UnixMilli())

		var stats sw.Stats
		s.Must(sw.KeyStats, new(sw.Name("room")), &stats)
		wantEqual(t, []int64{stats["first_chunk_id"], stats["committed_chunk_id"]}, []int64{0, 14})
	})
}

func TestAPublishFrameThatFitsIsOneChunk(t *testing.T) {
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		s.send(entries(0, 900, 1000)...) // which also gives the connection its large buffer
		// These two are one commit, and together too large for a chunk.
		time.Sleep(time.Millisecond)
		s.Queue(0, entries(900, 1, 40_000)...)
		s.Queue(0, entries(901, 3, 336_160)...)
		s.Outcomes(4)
		s.subscribe(1, fromFirst, 10, nil)
		s.wantChunks([2]int{0, 900}, [2]int{900, 1}, [2]int{901, 3})

		s.subscribe(2, fromFirst, 2, nil)
		s.Out = sw.AppendCredit(s.Out, 2, 1)
		s.wantChunks([2]int{0, 64}, [2]int{64, 64}, [2]int{128, 772})
		time.Sleep(3 * time.Second)
		wantEqual(t, s.server.AMQP.MemoryUse().Buffers, 0)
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
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		for _, sample := range samples {
			s.send(sw.Entry{Data: []byte(sample.message)})
		}
		channel := s.server.Channel()
		channel.SendText("room", large)
		deliveries := channel.Subscribe("room", 10, amqp091.Table{"x-stream-offset": "first"})
		s.subscribe(1, fromFirst, 10, nil)
		for _, sample := range samples {
			wantEqual(t, s.Chunk().Data, []string{sample.message})
			d := amqptest.Await(t, deliveries)
			wantEqual(t, []string{string(d.Body), d.RoutingKey}, []string{sample.body, "room"})
		}
		wantEqual(t, strings.HasSuffix(s.Chunk().Data[0], data(large)), true)
	})
}

func TestASubEntryIsStoredOrDroppedWhole(t *testing.T) {
	withStream(t, amqp.Options{MaxMessageBytes: 200_000}, func(t *testing.T, s streamScene) {
		s.DeclarePublisher(1, "ada", "room")
		bomb, lying := subEntry(7, entries(0, 8, 190_000)...), subEntry(8, entries(0, 8, 190_000)...)
		lying.UnpackedBytes = 100
		s.Queue(1,
			subEntry(3, entries(0, 3, 0)...), subEntry(3, entries(0, 2, 0)...), subEntry(5, entries(3, 2, 150_000)...),
			subEntry(6, slices.Concat(entries(5, 1, 0), entries(6, 1, 200_000))...), bomb, lying, sw.Entry{ID: 1 << 63})
		wantEqual(t, s.Outcomes(7), map[uint64]sw.Code{
			3: sw.OK, 5: sw.OK, 6: sw.PreconditionFailed, 7: sw.PreconditionFailed, 8: sw.PreconditionFailed, 1 << 63: sw.PreconditionFailed,
		})
		// AMQP has the same sequences.
		channel := s.server.Channel()
		for _, sequence := range []int{5, 9} {
			channel.Send("", "room", amqp091.Publishing{Headers: amqp091.Table{"x-stream-producer": "ada", "x-stream-sequence": sequence}})
		}
		var sequence sw.Number
		s.Must(sw.KeyQuerySequence, &sw.Reference{Name: "ada", Stream: "room"}, &sequence)
		wantEqual(t, []int{int(sequence), channel.Count("room")}, []int{9, 6})
		wantEqual(t, s.server.AMQP.MemoryUse().Bodies, 0)
	})
}

func TestFilteredChunksStartAndEndWithAMatch(t *testing.T) {
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		all := entries(0, 3000, 0)
		var want []int64
		for index := range all {
			all[index].FilterValue = []byte("other")
			if index%700 == 5 || index > 1000 && index < 1300 && index%3 == 0 || index > 2900 && index%20 < 2 {
				all[index].FilterValue, want = []byte("red"), append(want, int64(index))
			}
		}
		s.send(all...)
		s.subscribe(1, fromFirst, 1, sw.Properties{"filter.0": "red", "filter.1": "absent"})
		var got []int64
		chunks := 0
		for ; len(got) < len(want); chunks++ {
			chunk := s.Chunk()
			last := chunk.Offset + int64(chunk.Messages) - 1
			wantEqual(t, slices.Contains(want, chunk.Offset) && slices.Contains(want, last), true)
			for index, message := range chunk.Data {
				offset := chunk.Offset + int64(index)
				wantEqual(t, message, string(all[offset].Data))
				if slices.Contains(want, offset) {
					got = append(got, offset)
				}
			}
			s.Out = sw.AppendCredit(s.Out, 1, 1)
		}
		wantEqual(t, got, want)
		wantEqual(t, chunks < 20, true)
		s.wantQuiet()
	})
}

func TestGroupsAndDeadLettersOfTheStreamProtocol(t *testing.T) {
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		const start = "\x00\x53\x73\xc0\x08\x04\x40\x40\x40\xa1\x02hi" + "\x00\x53\x74\xc1\x0a\x02\xa1\x05price\x55"
		s.DeclarePublisher(1, "ada", "room")
		for price := range 3 {
			s.Publish(1, sw.Entry{ID: uint64(price), FilterValue: []byte("red"), Data: append([]byte(start+string(rune(price))), amqptest.Data("x")...)})
		}
		channel := s.server.Channel()
		d := amqptest.Await(t, channel.Subscribe("room", 1, amqp091.Table{
			"x-stream-group": "g", "x-stream-offset": "first", "x-stream-order-by": "price",
			"x-stream-filter-sql": "price = 1 AND p.subject = 'hi' AND TAGS = 'red'",
		}))
		wantEqual(t, d.Headers["x-stream-producer"], "ada")
		amqptest.Check(t, d.Reject(false))
		synctest.Wait()
		dead := amqptest.Await(t, channel.Subscribe("room.dead.g", 1, amqp091.Table{"x-stream-offset": "first", "x-stream-filter": "red"}))
		wantEqual(t, []any{dead.RoutingKey, dead.Headers["price"], dead.Headers["x-original-offset"], dead.Headers["x-stream-producer"]}, []any{"room", int64(1), int64(1), nil})

		s.Must(sw.KeySubscribe, &sw.Subscribe{Stream: "room.dead.g", Position: fromFirst, Credit: 1}, nil)
		letter := s.Chunk().Data[0]
		wantEqual(t, strings.Contains(letter, "x-dead-reason") && strings.Contains(letter, start+"\x01"), true)
	})
}

// answerUpdate requires that news, and answers it.
func (s streamScene) answerUpdate(active bool, position sw.Position) {
	s.t.Helper()
	var id sw.Correlation
	var update sw.ConsumerUpdate
	amqptest.Check(s.t, s.Expect(sw.KeyConsumerUpdate, &id, &update))
	wantEqual(s.t, update.Active, active)
	s.Out = sw.Append(s.Out, sw.KeyConsumerUpdate|sw.Response, &id, new(sw.OK), &position)
	amqptest.Check(s.t, s.Flush())
}

func TestSuperStreamsShareOutTheirPartitions(t *testing.T) {
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		create := &sw.CreateSuperStream{Name: "all", Partitions: []string{"z", "room"}, BindingKeys: []string{"0", "1"}}
		wantCode(t, s.Call(sw.KeyCreateSuperStream, create, nil), sw.StreamAlreadyExists)
		wantCode(t, s.Call(sw.KeyStats, new(sw.Name("z")), nil), sw.StreamDoesNotExist)
		s.Must(sw.KeyDelete, new(sw.Name("room")), nil)
		s.wantUpdate("room")
		s.Must(sw.KeyCreateSuperStream, create, nil)
		var partitions, route sw.Names
		s.Must(sw.KeyPartitions, new(sw.Name("all")), &partitions)
		s.Must(sw.KeyRoute, &sw.Route{Key: "1", SuperStream: "all"}, &route)
		wantEqual(t, []sw.Names{partitions, route}, []sw.Names{{"z", "room"}, {"room"}})
		s.DeclarePublisher(0, "", "room")
		s.send(entries(0, 5, 0)...)

		first, second := s.another(), s.another()
		member := sw.Properties{"single-active-consumer": "true", "name": "workers", "super-stream": "all"}
		first.subscribe(0, fromFirst, 10, member)
		first.answerUpdate(true, sw.Position{})
		first.wantChunks([2]int{0, 5})
		// The second partition belongs to the second member, but only once the first has let go.
		second.subscribe(0, fromFirst, 10, member)
		second.wantQuiet()
		first.answerUpdate(false, sw.Position{})
		second.answerUpdate(true, sw.Position{Anchor: sw.AtOffset, Value: 3})
		second.wantChunks([2]int{3, 2})
		s.send(entries(5, 1, 0)...)
		second.wantChunks([2]int{5, 1})
		first.wantQuiet()
		amqptest.Check(t, second.Socket.Close())
		first.answerUpdate(true, sw.Position{Anchor: sw.Last})
		first.wantChunks([2]int{5, 1})

		s.Must(sw.KeyDeleteSuperStream, new(sw.Name("all")), nil)
		first.wantUpdate("room")
		wantCode(t, s.Call(sw.KeyPartitions, new(sw.Name("all")), nil), sw.StreamDoesNotExist)
	})
}

func (s streamScene) wantUpdate(name string) {
	s.t.Helper()
	var notice sw.Notice
	amqptest.Check(s.t, s.Expect(sw.KeyMetadataUpdate, &notice))
	wantEqual(s.t, notice, sw.Notice{Code: sw.StreamNotAvailable, Text: name})
}
