package amqp_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// sessionBytes makes a few hundred frames, and keeps a session far from the fuzzer's ten seconds.
const sessionBytes = 1000

// FuzzSession has two clients send frames in any order. Whatever they send, the
// server must not fail, hang or keep memory, and a third client must notice nothing.
func FuzzSession(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		seed := make([]byte, sessionBytes)
		for index := range seed {
			seed[index] = byte(random.Uint32())
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		synctest.Test(t, func(t *testing.T) { runSession(t, &choices{data[:min(len(data), sessionBytes)]}) })
	})
}

// failOnError is a log that fails its test at the first error, a panic included.
type failOnError struct {
	slog.Handler
	t *testing.T
}

func (failOnError) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelError }

func (h failOnError) Handle(_ context.Context, record slog.Record) error {
	text := record.Message
	record.Attrs(func(attribute slog.Attr) bool {
		text += " " + attribute.String()
		return true
	})
	h.t.Error(text)
	return nil
}

func runSession(t *testing.T, c *choices) {
	logger := slog.New(failOnError{slog.DiscardHandler, t})
	server := amqptest.Start(t, amqptest.Options{
		Store:  stream.Options{FS: vfs.NewMem(), Logger: logger, ChunkBytes: 1 << 10},
		Server: amqp.Options{Logger: logger, MemoryLimit: 8 << 20, MaxMessageBytes: 256 << 10}, Pipes: true,
	})
	bystander := server.Channel()
	bystander.DeclareStream("bystander", nil)
	bystander.DeclareStream("s", nil)
	bystander.DeclareQueue("q", nil)
	deliveries := bystander.Subscribe("bystander", 1, nil)

	clients := []*fuzzClient{{t: t, server: server}, {t: t, server: server}}
	for len(c.data) > 0 && !t.Failed() {
		choice := c.byte()
		clients[choice&1].act(c, 1+uint16(choice>>1&1))
		if choice>>2 < 48 { // otherwise the next frames race with these
			synctest.Wait()
		}
		if choice>>2 == 0 {
			time.Sleep(choose(c, 10*time.Millisecond, 1100*time.Millisecond))
		}
	}
	for _, client := range clients {
		client.hangUp()
	}
	bystander.SendText("bystander", "undisturbed")
	if got := amqptest.Await(t, deliveries); string(got.Body) != "undisturbed" {
		t.Errorf("the bystander got %q", got.Body)
	}
	amqptest.Check(t, bystander.Connection.Close())
	synctest.Wait()
	if use := server.AMQP.MemoryUse(); use != (memory.Use{}) {
		t.Errorf("with no client left, the server counts %+v", use)
	}
	for _, v := range server.AMQP.Internals().VHosts() {
		for _, q := range v.Queues() {
			if stats, err := q.Stats(); err != nil || stats.Consumers != 0 || stats.Unacked != 0 {
				t.Errorf("with no client left, %q has %+v, %v", q.Name, stats, err)
			}
		}
	}
}

// fuzzClient reopens whatever the server closes, so that a mistake does not end the session.
type fuzzClient struct {
	t       *testing.T
	server  *amqptest.Server
	raw     *amqptest.Raw
	reading sync.WaitGroup
	// published counts bytes, so that a session has only a few large bodies.
	published int

	mu             sync.Mutex
	closed         bool
	closedChannels []uint16
	// deliveries are the tags that each channel has been given and not settled.
	deliveries map[uint16][]uint64
}

func (f *fuzzClient) connect(c *choices) {
	f.hangUp()
	f.raw, f.closed, f.closedChannels, f.deliveries = amqptest.NewRaw(f.t, f.server.Socket()), false, nil, map[uint16][]uint64{}
	f.raw.FrameMax = choose(c, wire.MaxFrameMax, wire.MinFrameMax)
	f.raw.Open("guest", "guest", "/")
	f.reading.Go(f.read)
	f.send(wire.AppendMethod(nil, 2, &wire.ChannelOpen{}))
	f.send(wire.AppendMethod(wire.AppendMethod(nil, 1, &wire.BasicQos{PrefetchCount: 3}), 2, &wire.BasicQos{PrefetchCount: 100}))
}

func (f *fuzzClient) hangUp() {
	if f.raw != nil {
		f.raw.Socket.Close()
		f.reading.Wait()
	}
}

func (f *fuzzClient) read() {
	for {
		received, err := f.raw.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		}
		f.note(received, err)
		if err != nil {
			return
		}
	}
}

func (f *fuzzClient) note(received amqptest.Received, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil && !endOfPipe(err) {
		f.t.Errorf("the server sent what cannot be read: %v", err)
	}
	f.closed = f.closed || err != nil
	switch method := received.Method.(type) {
	case *wire.ConnectionClose:
		f.closed = true
		if method.Code == 541 {
			f.t.Errorf("a client's doing got %s", method.Text)
		}
	case *wire.ChannelClose:
		f.closedChannels = append(f.closedChannels, received.Channel)
	case *wire.BasicDeliver:
		f.deliveries[received.Channel] = append(f.deliveries[received.Channel], method.DeliveryTag)
	case *wire.BasicGetOk:
		f.deliveries[received.Channel] = append(f.deliveries[received.Channel], method.DeliveryTag)
	}
}

// send fails the test if the server neither takes the bytes nor closes.
func (f *fuzzClient) send(frames []byte) {
	_ = f.raw.Socket.SetWriteDeadline(time.Now().Add(time.Minute))
	if _, err := f.raw.Socket.Write(frames); err != nil && !endOfPipe(err) {
		f.t.Errorf("the server hangs: %v", err)
	}
}

func (f *fuzzClient) act(c *choices, channel uint16) {
	f.mu.Lock()
	closed, closedChannels := f.closed || f.raw == nil, f.closedChannels
	f.closedChannels = nil
	f.mu.Unlock()
	if closed {
		f.connect(c)
		return
	}
	var frames []byte
	for _, number := range closedChannels {
		frames = f.reopen(wire.AppendMethod(frames, number, &wire.ChannelCloseOk{}), number)
	}
	switch choice := c.byte(); {
	case choice < 80:
		body := bytes.Repeat([]byte{choice}, choose(c, 0, 1, 10, 10, 100, 100, 700, 700, 5000, 5000, stream.LargeBody+1, 300<<10))
		f.published += len(body)
		if f.published > mebibyte {
			body = body[:min(len(body), 100)]
		}
		publish := &wire.BasicPublish{Exchange: choose(c, "", "", c.exchange()), RoutingKey: c.queue(), Mandatory: c.flag()}
		frames = f.raw.AppendPublish(frames, channel, publish, c.properties(), body)
	case choice < 120:
		frames = wire.AppendMethod(frames, channel, c.settlement(f.takeTag(c, channel)))
	case choice < 244:
		frames = wire.AppendMethod(frames, channel, c.method())
	case choice < 247:
		frames = f.reopen(wire.AppendMethod(frames, channel, &wire.ChannelClose{}), channel)
	case choice < 249:
		f.connect(c)
		return
	default:
		frames = f.appendNonsense(frames, c, channel)
	}
	f.send(frames)
}

func (f *fuzzClient) reopen(frames []byte, channel uint16) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.deliveries, channel)
	return wire.AppendMethod(wire.AppendMethod(frames, channel, &wire.ChannelOpen{}), channel, &wire.BasicQos{PrefetchCount: 5})
}

func (f *fuzzClient) takeTag(c *choices, channel uint16) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	tags := f.deliveries[channel]
	if len(tags) == 0 {
		return choose[uint64](c, 0, 0, 0, 1<<63)
	}
	index := int(c.byte()) % len(tags)
	tag := tags[index]
	f.deliveries[channel] = slices.Delete(tags, index, index+1)
	return tag
}

// appendNonsense appends frames that are cut short, out of place or made of the fuzzer's own bytes.
func (f *fuzzClient) appendNonsense(frames []byte, c *choices, channel uint16) []byte {
	channel = choose(c, channel, channel, 0, 3, 65535)
	switch c.byte() % 6 {
	case 0:
		return wire.AppendFrame(frames, wire.FrameType(c.byte()%10), channel, c.bytes())
	case 1:
		id := []byte{0, choose[byte](c, 10, 20, 30, 40, 50, 60, 85, 90), 0, c.byte()}
		return wire.AppendFrame(frames, wire.FrameMethod, channel, append(id, c.bytes()...))
	case 2:
		return wire.AppendMethod(frames, channel, &wire.BasicPublish{RoutingKey: c.queue()})
	case 3:
		header := binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, choose[uint64](c, 0, 10, 200_000, 1<<63))
		frames = wire.AppendMethod(frames, channel, &wire.BasicPublish{RoutingKey: c.queue()})
		frames = wire.AppendFrame(frames, wire.FrameHeader, channel, append(header, choose(c, []byte{0, 0}, c.bytes())...))
		return wire.AppendFrame(frames, wire.FrameBody, channel, c.bytes())
	case 4:
		method := wire.AppendMethod(nil, channel, c.method())
		method[int(c.byte())%len(method)] ^= c.byte()
		return append(frames, method...)
	}
	return wire.AppendMethod(frames, channel, choose[wire.Method](c,
		&wire.ChannelOpen{}, &wire.ChannelCloseOk{}, &wire.ConnectionClose{}, &wire.ConnectionCloseOk{}, &wire.ConnectionOpen{VirtualHost: "/"},
		&wire.ConnectionUpdateSecret{}, &wire.BasicDeliver{}, &wire.ChannelFlow{}, &wire.BasicCancelOk{}, &wire.BasicPublish{Immediate: true}))
}

func endOfPipe(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) }
