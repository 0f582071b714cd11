package amqp_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// repeatedly makes count sets of frames.
func repeatedly(count int, each func(out []byte, index int) []byte) (out []byte) {
	for index := range count {
		out = each(out, index)
	}
	return out
}

func methodFrames(methods ...wire.Method) []byte {
	return repeatedly(len(methods), func(out []byte, index int) []byte { return wire.AppendMethod(out, 1, methods[index]) })
}

func announceBody(channel uint16, size uint64) []byte {
	header := append(binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, size), 0, 0)
	return wire.AppendFrame(wire.AppendMethod(nil, channel, &wire.BasicPublish{}), wire.FrameHeader, channel, header)
}

func nestedTable(depth int) wire.Table {
	if depth == 1 {
		return wire.Table{}
	}
	return wire.Table{"n": nestedTable(depth - 1)}
}

func TestEachLimitIsRefusedClearly(t *testing.T) {
	client := &amqptest.Raw{FrameMax: wire.MaxFrameMax}
	publish := func(headers wire.Table, size int) []byte {
		return client.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "s"}, wire.Properties(wire.NoProperties).WithHeaders(headers.Encode()), make([]byte, size))
	}
	consume := func(queue string, arguments wire.Table) []byte {
		return methodFrames(&wire.BasicQos{PrefetchCount: 65535}, &wire.BasicConsume{Queue: queue, NoWait: true, Arguments: arguments})
	}
	bulky := wire.Table{"nothing": make([]any, 100_000)}
	for name, test := range map[string]struct {
		options amqp.Options
		frames  func() []byte
		code    uint16
		text    string
	}{
		"body": {cramped, func() []byte { return announceBody(1, mebibyte+1) }, 406, "--max-message-size"},
		"properties": {cramped, func() []byte {
			return publish(wire.Table{"h": strings.Repeat("x", 120<<10)}, 0)
		}, 406, "122880"},
		"nested headers":   {cramped, func() []byte { return publish(nestedTable(65), 0) }, 406, "64 deep"},
		"nested arguments": {cramped, func() []byte { return consume("q", nestedTable(65)) }, 406, "64 deep"},
		"nested SQL": {cramped, func() []byte {
			return consume("s", wire.Table{"x-stream-filter-sql": strings.Repeat("(", 65) + "a" + strings.Repeat(")", 65)})
		}, 406, "64"},
		"long SQL": {cramped, func() []byte {
			return consume("s", wire.Table{"x-stream-filter-sql": strings.Repeat("a", 16<<10+1)})
		}, 406, "16"},
		"transaction": {amqp.Options{MaxMessageBytes: 64 * mebibyte}, func() []byte {
			return slices.Concat(methodFrames(&wire.TxSelect{}), publish(nil, 1000), announceBody(1, 64*mebibyte))
		}, 406, "64 MiB"},
		"unfinished bodies of one connection": {cramped, func() []byte {
			return repeatedly(70, func(out []byte, index int) []byte {
				out = append(wire.AppendMethod(out, uint16(index+2), &wire.ChannelOpen{}), announceBody(uint16(index+2), mebibyte)...)
				return wire.AppendBody(out, uint16(index+2), []byte("x"), wire.MaxFrameMax)
			})
		}, 406, "finish some first"},
		"channel number": {cramped, func() []byte { return wire.AppendMethod(nil, 2048, &wire.ChannelOpen{}) }, 530, "channel_max"},
		"memory of channels": {amqp.Options{MemoryLimit: mebibyte}, func() []byte {
			return repeatedly(2000, func(out []byte, index int) []byte {
				return wire.AppendMethod(out, uint16(index+2), &wire.ChannelOpen{})
			})
		}, 506, "fewer channels"},
		"consumers":            {amqp.Options{}, func() []byte { return bytes.Repeat(consume("s", nil), 100_001) }, 530, "100000 consumers"},
		"consumers of a queue": {amqp.Options{}, func() []byte { return bytes.Repeat(consume("q", nil), broker.MaxMembers+1) }, 406, "10000 consumers"},
		"memory of consumers":  {cramped, func() []byte { return bytes.Repeat(consume("s", nil), 5000) }, 406, "fewer consumers"},
		"memory of arguments":  {cramped, func() []byte { return consume("q", bulky) }, 406, "smaller arguments"},
		"memory of filters": {cramped, func() []byte {
			return bytes.Repeat(consume("s", wire.Table{"x-stream-filter-sql": "a LIKE '" + strings.Repeat("%_", 8000) + "'"}), 4)
		}, 406, "smaller arguments"},
		"memory of unacked gets": {amqp.Options{MemoryLimit: mebibyte}, func() []byte {
			one := client.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "q"}, nil, nil)
			return append(bytes.Repeat(one, 600), bytes.Repeat(methodFrames(&wire.BasicGet{Queue: "q"}), 600)...)
		}, 406, "ack sooner"},
		"memory of bindings": {cramped, func() []byte {
			return repeatedly(7000, func(out []byte, index int) []byte {
				return wire.AppendMethod(out, 1, &wire.QueueBind{Queue: "t", Exchange: "amq.topic", RoutingKey: strings.Repeat(".", 250) + strconv.Itoa(index), NoWait: true})
			})
		}, 406, "long topics"},
		"producer names": {cramped, func() []byte {
			named := func(index int) []byte {
				return publish(wire.Table{"x-stream-producer": strconv.Itoa(index), "x-stream-sequence": 1}, 0)
			}
			all := repeatedly(stream.MaxProducers, func(out []byte, index int) []byte { return append(out, named(index)...) })
			return slices.Concat(all, methodFrames(&wire.BasicQos{}), named(0), named(-1))
		}, 406, "100000 producer names"},
	} {
		t.Run(name, func(t *testing.T) {
			server := overSockets(t, test.options)
			channel, raw := server.Channel(), server.Raw()
			channel.DeclareStream("s", nil)
			channel.DeclareQueue("q", nil)
			amqptest.Call[*wire.QueueDeclareOk](raw, 1, &wire.QueueDeclare{Queue: "t"})
			var sending sync.WaitGroup
			sending.Go(func() { _, _ = raw.Socket.Write(test.frames()) }) // the refusal may cut it short
			wantClose(t, raw, test.code, test.text)

			other := server.Channel()
			deliveries := other.Subscribe("s", 1, nil)
			other.SendText("s", "others go on")
			amqptest.Await(t, deliveries)
			raw.Socket.Close()
			sending.Wait()
		})
	}
}

func TestConnectionLimit(t *testing.T) {
	overPipes(t, amqp.Options{MaxConnections: 2}, func(t *testing.T, server *amqptest.Server) {
		first := server.Dial()
		server.Dial()
		raw := amqptest.NewRaw(t, server.Socket())
		raw.Greet()
		amqptest.Call[*wire.ConnectionTune](raw, 0, amqptest.StartOk("guest", "guest"))
		raw.Send(0, &wire.ConnectionTuneOk{})
		raw.Send(0, &wire.ConnectionOpen{VirtualHost: "/"})
		wantClose(t, raw, 530, "limit of 2 connections")

		// Those that wait to be refused take nobody's place, and are limited too.
		for range 200 {
			server.Socket()
		}
		start := time.Now()
		if _, err := io.ReadAll(server.Socket()); err != nil || time.Since(start) > 0 {
			t.Errorf("the last was dropped after %v: %v", time.Since(start), err)
		}
		amqptest.Check(t, first.Close())
		synctest.Wait()
		server.Dial()
	})
}

func TestHandshakeHasTenSeconds(t *testing.T) {
	overPipes(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
		raw, start := amqptest.NewRaw(t, server.Socket()), time.Now()
		raw.Greet()
		for flood(raw, wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil), 1) == 1 && time.Since(start) < time.Minute {
			time.Sleep(300 * time.Millisecond)
		}
		if took := time.Since(start).Truncate(time.Second); took != 10*time.Second {
			t.Errorf("closed after %v", took)
		}
	})
}

func TestCancelledConsumerCountsUntilItsDeliveriesAreSettled(t *testing.T) {
	overPipes(t, cramped, func(t *testing.T, server *amqptest.Server) {
		channel := server.Channel()
		channel.DeclareQueue("q", nil)
		channel.SendText("q", "held")
		deliveries, err := channel.Consume("q", "tag", false, false, false, false, amqp091.Table{"large": strings.Repeat("x", 100_000)})
		amqptest.Check(t, err)
		held := amqptest.Await(t, deliveries)
		amqptest.Check(t, channel.Cancel("tag", false))
		if use := server.AMQP.MemoryUse(); use.State < 100_000 {
			t.Errorf("before the ack the server counts %+v", use)
		}
		amqptest.Check(t, held.Ack(false))
		synctest.Wait()
		if server.AMQP.MemoryUse().State != 0 {
			t.Errorf("after the ack the server counts %+v", server.AMQP.MemoryUse())
		}
	})
}

func TestCommittedAcksCountNoLonger(t *testing.T) {
	overPipes(t, cramped, func(t *testing.T, server *amqptest.Server) {
		const count = 200
		server.Channel().DeclareQueue("q", nil)
		server.Channel().SendText("q", make([]string, count)...)
		channel, err := server.Dial().Channel()
		amqptest.Check(t, err)
		amqptest.Check(t, channel.Tx())
		for range count {
			message, _, err := channel.Get("q", false)
			amqptest.Check(t, errors.Join(err, message.Ack(false), channel.TxCommit()))
		}
		synctest.Wait()
		if server.AMQP.MemoryUse().State != 0 {
			t.Errorf("the server counts %+v", server.AMQP.MemoryUse())
		}
	})
}
