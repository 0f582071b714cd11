package streamconnection_test

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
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
