package streamconnection_test

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
)

var fromFirst = sw.Position{Anchor: sw.First}

func TestStreamPositionsAndCredit(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		s.Send(amqptest.Entries(0, 10, 0)...)
		between := time.Now().Add(time.Millisecond).UnixMilli()
		s.Send(amqptest.Entries(10, 5, 0)...)
		for position, want := range map[sw.Position][][2]int{
			fromFirst: {{0, 10}, {10, 5}}, {Anchor: sw.Last}: {{14, 1}}, {Anchor: sw.Next}: nil, {Anchor: sw.AtTime, Value: between}: {{10, 5}},
			{Anchor: sw.AtOffset, Value: 7}: {{7, 3}, {10, 5}}, {Anchor: sw.AtOffset, Value: 99}: nil, {Anchor: sw.AtOffset, Value: -1}: nil,
		} {
			s.Subscribe(1, position, 10, nil)
			s.WantChunks(want...)
			s.Must(sw.KeyUnsubscribe, new(sw.ID(1)), nil)
		}
		s.Must(sw.KeyCommandVersions, &sw.Versions{{Key: sw.KeyDeliver, Min: 1, Max: 2}}, &sw.Versions{})
		s.Subscribe(1, fromFirst, 1, nil)
		amqptest.WantEqual(t, s.Chunk().Committed, 14)
		s.WantQuiet()
		s.Out = sw.AppendCredit(s.Out, 1, 1)
		amqptest.WantEqual(t, s.Chunk().Milliseconds, time.Now().UnixMilli())

		var stats sw.Stats
		s.Must(sw.KeyStats, new(sw.Name("room")), &stats)
		amqptest.WantEqual(t, []int64{stats["first_chunk_id"], stats["committed_chunk_id"]}, []int64{0, 14})
	})
}

func TestFilteredChunksStartAndEndWithAMatch(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		all := amqptest.Entries(0, 3000, 0)
		var want []int64
		for index := range all {
			all[index].FilterValue = []byte("other")
			if index%700 == 5 || index > 1000 && index < 1300 && index%3 == 0 || index > 2900 && index%20 < 2 {
				all[index].FilterValue, want = []byte("red"), append(want, int64(index))
			}
		}
		s.Send(all...)
		s.Subscribe(1, fromFirst, 1, sw.Properties{"filter.0": "red", "filter.1": "absent"})
		var got []int64
		chunks := 0
		for ; len(got) < len(want); chunks++ {
			chunk := s.Chunk()
			last := chunk.Offset + int64(chunk.Messages) - 1
			amqptest.WantEqual(t, slices.Contains(want, chunk.Offset) && slices.Contains(want, last), true)
			for index, message := range chunk.Data {
				offset := chunk.Offset + int64(index)
				amqptest.WantEqual(t, message, string(all[offset].Data))
				if slices.Contains(want, offset) {
					got = append(got, offset)
				}
			}
			s.Out = sw.AppendCredit(s.Out, 1, 1)
		}
		amqptest.WantEqual(t, got, want)
		amqptest.WantEqual(t, chunks < 20, true)
		s.WantQuiet()
	})
}

// answerUpdate requires that news, and answers it.
func answerUpdate(t *testing.T, s amqptest.StreamScene, active bool, position sw.Position) {
	t.Helper()
	var id sw.Correlation
	var update sw.ConsumerUpdate
	amqptest.Check(t, s.Expect(sw.KeyConsumerUpdate, &id, &update))
	amqptest.WantEqual(t, update.Active, active)
	s.Out = sw.Append(s.Out, sw.KeyConsumerUpdate|sw.Response, &id, new(sw.OK), &position)
	amqptest.Check(t, s.Flush())
}

func wantUpdate(t *testing.T, s amqptest.StreamScene, name string) {
	t.Helper()
	var notice sw.Notice
	amqptest.Check(t, s.Expect(sw.KeyMetadataUpdate, &notice))
	amqptest.WantEqual(t, notice, sw.Notice{Code: sw.StreamNotAvailable, Text: name})
}

func TestSuperStreamsShareOutTheirPartitions(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		create := &sw.CreateSuperStream{Name: "all", Partitions: []string{"z", "room"}, BindingKeys: []string{"0", "1"}}
		amqptest.WantCode(t, s.Call(sw.KeyCreateSuperStream, create, nil), sw.StreamAlreadyExists)
		amqptest.WantCode(t, s.Call(sw.KeyStats, new(sw.Name("z")), nil), sw.StreamDoesNotExist)
		s.Must(sw.KeyDelete, new(sw.Name("room")), nil)
		wantUpdate(t, s, "room")
		s.Must(sw.KeyCreateSuperStream, create, nil)
		var partitions, route sw.Names
		s.Must(sw.KeyPartitions, new(sw.Name("all")), &partitions)
		s.Must(sw.KeyRoute, &sw.Route{Key: "1", SuperStream: "all"}, &route)
		amqptest.WantEqual(t, []sw.Names{partitions, route}, []sw.Names{{"z", "room"}, {"room"}})
		s.DeclarePublisher(0, "", "room")
		s.Send(amqptest.Entries(0, 5, 0)...)

		first, second := s.Another(), s.Another()
		member := sw.Properties{"single-active-consumer": "true", "name": "workers", "super-stream": "all"}
		first.Subscribe(0, fromFirst, 10, member)
		answerUpdate(t, first, true, sw.Position{})
		first.WantChunks([2]int{0, 5})
		// The second partition belongs to the second member, but only once the first has let go.
		second.Subscribe(0, fromFirst, 10, member)
		second.WantQuiet()
		answerUpdate(t, first, false, sw.Position{})
		answerUpdate(t, second, true, sw.Position{Anchor: sw.AtOffset, Value: 3})
		second.WantChunks([2]int{3, 2})
		s.Send(amqptest.Entries(5, 1, 0)...)
		second.WantChunks([2]int{5, 1})
		first.WantQuiet()
		amqptest.Check(t, second.Socket.Close())
		answerUpdate(t, first, true, sw.Position{Anchor: sw.Last})
		first.WantChunks([2]int{5, 1})

		s.Must(sw.KeyDeleteSuperStream, new(sw.Name("all")), nil)
		wantUpdate(t, first, "room")
		amqptest.WantCode(t, s.Call(sw.KeyPartitions, new(sw.Name("all")), nil), sw.StreamDoesNotExist)
	})
}

func TestAStalledStreamClientHoldsBoundedMemory(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{MemoryLimit: 1 << 20}, func(t *testing.T, s amqptest.StreamScene) {
		for frame := range 5 {
			s.Send(amqptest.Entries(300*frame, 300, 1000)...)
		}
		stalled := s.Another()
		stalled.Subscribe(0, fromFirst, 1000, nil)
		// With no buffer left to borrow, this one gets smaller chunks.
		s.Subscribe(0, fromFirst, 1000, nil)
		for next := int64(0); next < 1500; {
			chunk := s.Chunk()
			amqptest.WantEqual(t, chunk.Offset, next)
			next += int64(chunk.Messages)
		}
		// One that never reads its answers is no longer read from.
		stalled.Queue(9, amqptest.Entries(0, 50_000, 0)...)
		stalled.Queue(9, amqptest.Entries(0, 50_000, 0)...)
		amqptest.Check(t, stalled.Socket.SetWriteDeadline(time.Now().Add(time.Second)))
		amqptest.WantEqual(t, errors.Is(stalled.Flush(), os.ErrDeadlineExceeded), true)
	})
}

func TestTheStreamProtocolDoesNotAllocateForEachMessage(t *testing.T) {
	const count = 2000
	c := amqptest.InMemory(t).Stream()
	c.Must(sw.KeyCreate, &sw.Create{Stream: "room"}, nil)
	c.DeclarePublisher(0, "ada", "room")
	c.Must(sw.KeySubscribe, &sw.Subscribe{Stream: "room", Position: fromFirst, Credit: 30_000}, nil)
	frame := amqptest.Entries(0, count, 100)
	allocations := testing.AllocsPerRun(5, func() {
		for index := range frame {
			frame[index].ID += count
		}
		c.Queue(0, frame...)
		for missing := 2 * count; missing > 0; {
			got, err := c.Next()
			if got.Key == sw.KeyDeliver {
				err = new(sw.Chunk).ParseDeliver(got, func(int64, []byte) { missing-- })
			} else if err == nil {
				err = sw.ParseOutcomes(got, func(sw.ID, uint64, sw.Code) { missing-- })
			}
			amqptest.Check(t, err)
		}
	})
	if allocations > count/10 {
		t.Errorf("%d messages took %v allocations", count, allocations)
	}
}
