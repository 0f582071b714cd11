package bench

import (
	"bytes"
	"errors"
	"net"
	"testing"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// A recording is a socket that plays back what a broker would send.
type recording struct {
	net.Conn
	played bytes.Reader
	writes int
}

func (r *recording) Read(buffer []byte) (int, error) { return r.played.Read(buffer) }
func (r *recording) Write(data []byte) (int, error)  { r.writes++; return len(data), nil }

func play(frames []byte) (*native, *recording) {
	socket := &recording{}
	socket.played.Reset(frames)
	return &native{socket: socket, reader: wire.NewReader(socket), frameMax: wire.MaxFrameMax}, socket
}

// deliveries is a replay of the load, with bodies split to that frame-max.
func deliveries(load load, frameMax int) (frames []byte) {
	envelope := wire.NewEnvelope("", "queue", wire.Properties(wire.NoProperties))
	for number := range load.count {
		frames = envelope.AppendDeliver(frames, nativeChannel, consumerTag, uint64(number+1), false)
		offset := wire.Headers{}.AppendInteger(offsetHeader, int64(number))
		frames = wire.AppendContentHeader(frames, nativeChannel, load.bodyBytes, envelope.Properties(), offset)
		frames = wire.AppendBody(frames, nativeChannel, appendBody(nil, number, load.bodyBytes), frameMax)
	}
	return frames
}

var recordedLoad = load{routes: []route{{queue: "queue"}}, count: 5000, bodyBytes: smallBodyBytes, window: pipelined}

// publishAgain returns a function that publishes recordedLoad to a recording.
func publishAgain(t testing.TB) (func(), *recording) {
	c, socket := play(wire.AppendMethod(nil, nativeChannel, &wire.ConfirmSelectOk{}))
	if err := c.prepare(recordedLoad); err != nil {
		t.Fatal(err)
	}
	s, confirm := &session{ctx: t.Context()}, wire.AppendAck(nil, nativeChannel, uint64(recordedLoad.count), true)
	return func() {
		clear(c.confirms.confirmed)
		c.confirms, socket.writes = confirms{confirmed: c.confirms.confirmed}, 0
		socket.played.Reset(confirm)
		if err := s.publish(c, recordedLoad); err != nil {
			t.Fatal(err)
		}
	}, socket
}

// drainAgain returns a function that receives and checks recordedLoad.
func drainAgain(t testing.TB) func() {
	c, socket := play(nil)
	s, frames := &session{ctx: t.Context()}, deliveries(recordedLoad, wire.MaxFrameMax)
	return func() {
		socket.played.Reset(frames)
		if err := s.drain(c, checkStream(recordedLoad, 0)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestNativeBatchesWritesAndDoesNotAllocatePerMessage(t *testing.T) {
	publish, socket := publishAgain(t)
	for name, whole := range map[string]func(){"publishing": publish, "receiving": drainAgain(t)} {
		if allocations := testing.AllocsPerRun(3, whole); allocations > 5 {
			t.Errorf("%s %d messages took %v allocations", name, recordedLoad.count, allocations)
		}
	}
	if socket.writes > recordedLoad.count/100 {
		t.Errorf("publishing %d messages took %d writes", recordedLoad.count, socket.writes)
	}
}

// BenchmarkNative measures the client alone, without a broker or system calls.
func BenchmarkNative(b *testing.B) {
	publish, _ := publishAgain(b)
	for name, whole := range map[string]func(){"publish": publish, "receive": drainAgain(b)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				whole()
			}
			b.ReportMetric(float64(b.N*recordedLoad.count)/b.Elapsed().Seconds(), "messages/s")
		})
	}
}

func TestNativeJoinsBodiesAndNoticesASurplus(t *testing.T) {
	sent := load{routes: make([]route, 1), count: 4, bodyBytes: largeBodyBytes}
	c, _ := play(append(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil), deliveries(sent, 300)...))
	s, wanted := &session{ctx: t.Context()}, sent
	wanted.count--
	if err := s.drain(c, checkStream(wanted, 0)); err != nil {
		t.Fatal(err)
	}
	if err := s.unsubscribe(c); !errors.Is(err, errSurplus) {
		t.Fatalf("got %v", err)
	}
}

func TestNativeConfirms(t *testing.T) {
	single := func(tag uint64) wire.Method { return &wire.BasicAck{DeliveryTag: tag} }
	upTo := func(tag uint64) wire.Method { return &wire.BasicAck{DeliveryTag: tag, Multiple: true} }
	for name, test := range map[string]struct {
		methods []wire.Method
		count   int
		want    string
	}{
		"out of order":  {methods: []wire.Method{single(4), single(2)}, count: 2},
		"overlapping":   {methods: []wire.Method{single(2), single(5), upTo(3), upTo(1), upTo(4)}, count: 5},
		"twice":         {methods: []wire.Method{upTo(3), single(2)}, want: "confirmed tag 2 twice"},
		"not published": {methods: []wire.Method{upTo(6)}, want: "confirmed tag 6 when 5"},
		"refused":       {methods: []wire.Method{single(1), &wire.BasicNack{DeliveryTag: 2}}, want: "basic.nack"},
		"blocked":       {methods: []wire.Method{&wire.ConnectionBlocked{Reason: "low on disk"}}, want: "low on disk"},
		"closed":        {methods: []wire.Method{&wire.ChannelClose{Code: 406, Text: "no"}}, want: "406 no"},
	} {
		t.Run(name, func(t *testing.T) {
			var frames []byte
			for _, method := range test.methods {
				frames = wire.AppendMethod(frames, nativeChannel, method)
			}
			c, _ := play(frames)
			c.confirms = confirms{published: 5, confirmed: make([]bool, 10)}
			if count, err := c.awaitConfirms(); test.want != "" {
				checkError(t, err, test.want)
			} else if err != nil || count != test.count {
				t.Errorf("counted %d, %v; want %d", count, err, test.count)
			}
		})
	}
}
