package streamconnection_test

import (
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/stream"
)

func TestAReplayJoinsTheCommitsOfOneMillisecond(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		s.Send(amqptest.Entries(0, 100, 1000)...)
		s.Send(amqptest.Entries(100, 3, 0)...)
		second := time.Now().UnixMilli()
		time.Sleep(900 * time.Microsecond)
		s.Publish(0, amqptest.Entries(103, 4, 0)...)
		time.Sleep(100 * time.Microsecond)
		s.Publish(0, amqptest.Entries(107, 1, 0)...)
		s.Subscribe(0, fromFirst, 10, nil)
		for _, want := range [][3]int64{{0, 100, second - 1000}, {100, 7, second}, {107, 1, second + 1}} {
			chunk := s.Chunk()
			amqptest.WantEqual(t, [3]int64{chunk.Offset, int64(chunk.Messages), chunk.Milliseconds}, want)
		}
		// A short read keeps them apart.
		s.Subscribe(1, sw.Position{Anchor: sw.AtOffset, Value: 100}, 10, nil)
		s.WantChunks([2]int{100, 3}, [2]int{103, 4}, [2]int{107, 1})
	})
}

// Over TCP the reader sends what credit frees, and leaves to the writer large
// bodies, long scans and whatever the socket does not take at once.
func TestTheReaderAndTheWriterShareTheSending(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem(), ChunkBytes: 2 << 10}}).StreamScene()
	all := amqptest.Entries(0, 12_000, 1000)
	var every, red []int64
	for index := range all {
		every = append(every, int64(index))
		all[index].FilterValue = []byte("other")
		if index%397 == 0 && (index < 3000 || index > 11_000) {
			all[index].FilterValue, red = []byte("red"), append(red, int64(index))
		}
		if index%(7*397) == 0 {
			all[index].Data = amqptest.Entries(index, 1, 2*stream.LargeBody)[0].Data
		}
	}
	for first := 0; first < len(all); first += 200 {
		s.Publish(0, all[first:first+200]...)
	}

	reader := s.Another()
	socket, ok := reader.Socket.(*net.TCPConn)
	amqptest.WantEqual(t, ok, true)
	amqptest.Check(t, socket.SetReadBuffer(128<<10))
	reader.Must(sw.KeyCreate, &sw.Create{Stream: "other"}, nil)
	reader.DeclarePublisher(0, "", "other")
	reader.Subscribe(0, fromFirst, 0, nil)
	reader.Subscribe(1, fromFirst, 0, sw.Properties{"filter.0": "red"})
	reader.Out = sw.AppendCredit(sw.AppendCredit(reader.Out, 0, 40), 1, 1)
	missing := [][]int64{every, red}
	published, confirmed := 0, 0
	for len(missing[0])+len(missing[1]) > 0 || confirmed < published {
		frame, err := reader.Next()
		amqptest.Check(t, err)
		if frame.Key == sw.KeyConfirm {
			amqptest.Check(t, sw.ParseOutcomes(frame, func(_ sw.ID, id uint64, _ sw.Code) {
				amqptest.WantEqual(t, id, uint64(confirmed))
				confirmed++
			}))
			continue
		}
		var chunk sw.Chunk
		amqptest.Check(t, chunk.ParseDeliver(frame, func(offset int64, message []byte) {
			wanted := &missing[chunk.Subscription]
			amqptest.WantEqual(t, offset, (*wanted)[0])
			amqptest.WantEqual(t, string(message), string(all[offset].Data))
			*wanted = (*wanted)[1:]
		}))
		reader.Out = sw.AppendCredit(reader.Out, chunk.Subscription, 1)
		switch random.IntN(8) {
		case 0:
			reader.Queue(0, sw.Entry{ID: uint64(published), Data: amqptest.Data(strconv.Itoa(published))})
			published++
		case 1:
			reader.Must(sw.KeyMetadata, &sw.Names{"room"}, &sw.Metadata{})
		}
	}
}

func TestAFrameThatFitsIsNotSplit(t *testing.T) {
	red := sw.Properties{"filter.0": "red"}
	for name, c := range map[string]struct {
		frames     []int // of messages of about 1 kB, all in one millisecond
		credit     uint16
		properties sw.Properties
	}{
		"on a filter's last credit":        {[]int{100, 100, 100, 100, 100}, 3, red},
		"after other matches":              {[]int{100, 100, 100, 100, 800}, 10, red},
		"in the first round":               {[]int{300, 1000}, 10, nil},
		"after most of a round":            {[]int{100, 300, 1000}, 10, nil},
		"after most of a round, on credit": {[]int{100, 100, 100, 100, 1000, 100}, 3, nil},
	} {
		t.Run(name, func(t *testing.T) {
			amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
				var ends []int64
				total := 0
				for _, count := range c.frames {
					frame := amqptest.Entries(total, count, 1000)
					for index := range frame {
						frame[index].FilterValue = []byte("red")
					}
					time.Sleep(time.Microsecond)
					s.Publish(0, frame...)
					total += count
					ends = append(ends, int64(total))
				}
				s.Subscribe(0, fromFirst, c.credit, c.properties)
				for end := int64(0); end < int64(total); {
					chunk := s.Chunk()
					end = chunk.Offset + int64(chunk.Messages)
					if !slices.Contains(ends, end) {
						t.Fatalf("a chunk ends at %d, and the frames at %v", end, ends)
					}
					s.Out = sw.AppendCredit(s.Out, 0, 1)
				}
			})
		})
	}
}

func TestACreditIsServedWhileAnEarlierPublishWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A commit reads the clock, which holds up the first to ask once it is armed.
		var armed atomic.Bool
		released := make(chan struct{})
		now := func() time.Time {
			hold := armed.Swap(false)
			if hold {
				<-released
			}
			return time.Now()
		}
		s := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem(), Now: now}, Pipes: true}).StreamScene()
		s.Send(amqptest.Entries(0, 5, 0)...)
		s.Subscribe(0, fromFirst, 0, nil)
		synctest.Wait()
		armed.Store(true)
		defer close(released)
		s.Queue(0, amqptest.Entries(5, 1, 0)...)
		s.Out = sw.AppendCredit(s.Out, 0, 1)
		amqptest.WantEqual(t, s.Chunk().Messages, 5)
	})
}

func TestAFilteredChunkThatGivesAFrameBackEndsWithAMatch(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(_ *testing.T, s amqptest.StreamScene) {
		all := amqptest.Entries(0, 1201, 1000)
		for index := 0; index < len(all); index += 3 {
			all[index].FilterValue = []byte("red")
		}
		// The second frame ends with two that do not match, and the third does not fit beside it.
		s.Send(all[:100]...)
		s.Send(all[100:201]...)
		s.Publish(0, all[201:]...)
		s.Subscribe(0, fromFirst, 10, sw.Properties{"filter.0": "red"})
		s.WantChunks([2]int{0, 1}, [2]int{3, 97}, [2]int{102, 97}, [2]int{201, 1000})
	})
}

func TestFramesThatWereCommittedTogetherAreNotAllInTheFirstChunk(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(_ *testing.T, s amqptest.StreamScene) {
		for first := 0; first < 500; first += 50 {
			s.Queue(0, amqptest.Entries(first, 50, 0)...)
		}
		s.Outcomes(500)
		s.Subscribe(0, fromFirst, 10, nil)
		s.WantChunks([2]int{0, 100}, [2]int{100, 400})
	})
}
