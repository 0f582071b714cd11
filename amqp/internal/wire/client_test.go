package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// A peer plays the server to amqp091-go, whose codec shares nothing with this one.
type peer struct {
	t       *testing.T
	socket  net.Conn
	reader  *Reader
	channel *amqp091.Channel
}

func (p *peer) next() Frame {
	p.t.Helper()
	frame, err := p.reader.Next()
	if err != nil {
		p.t.Fatal(err)
	}
	return frame
}

func (p *peer) write(frames []byte) {
	p.t.Helper()
	if _, err := p.socket.Write(frames); err != nil {
		p.t.Fatal(err)
	}
}

// expect reads a method, and sends the reply if there is one.
func (p *peer) expect(want, reply Method) {
	p.t.Helper()
	frame := p.next()
	if got, err := ParseMethod(frame.Payload); err != nil || !reflect.DeepEqual(got, want) {
		p.t.Fatalf("decoded %#v, %v; want %#v", got, err, want)
	}
	if reply != nil {
		p.write(AppendMethod(nil, frame.Channel, reply))
	}
}

// during makes a blocking call of the client while the server's side is played.
// Whichever side fails closes the socket, so that the other does not wait.
func (p *peer) during(call func() error, play func()) {
	p.t.Helper()
	var calling sync.WaitGroup
	calling.Go(func() {
		if err := call(); err != nil {
			p.t.Errorf("the client: %v", err)
			_ = p.socket.Close()
		}
	})
	defer calling.Wait()
	defer func() {
		if p.t.Failed() {
			_ = p.socket.Close()
		}
	}()
	play()
}

func connect(t *testing.T) *peer {
	client, server := net.Pipe()
	t.Cleanup(func() { _ = server.Close() })
	p := &peer{t: t, socket: server, reader: NewReader(server)}
	p.during(func() error {
		connection, err := amqp091.Open(client, amqp091.Config{
			SASL:  []amqp091.Authentication{&amqp091.PlainAuth{Username: "user", Password: "secret"}},
			Vhost: "host", Locale: "en_US",
		})
		if err == nil {
			p.channel, err = connection.Channel()
		}
		return err
	}, func() {
		header := make([]byte, len(ProtocolHeader))
		if _, err := io.ReadFull(server, header); err != nil || string(header) != ProtocolHeader {
			t.Fatalf("the client opened with %q, %v", header, err)
		}
		p.write(AppendMethod(nil, 0, &ConnectionStart{VersionMinor: 9, Mechanisms: "PLAIN", Locales: "en_US"}))
		method, err := ParseMethod(p.next().Payload)
		if start, ok := method.(*ConnectionStartOk); !ok || start.Mechanism != "PLAIN" || start.Response != "\x00user\x00secret" || start.Locale != "en_US" {
			t.Fatalf("the client started with %#v, %v", method, err)
		}
		p.write(AppendMethod(nil, 0, &ConnectionTune{ChannelMax: 7, FrameMax: MinFrameMax}))
		p.expect(&ConnectionTuneOk{ChannelMax: 7, FrameMax: MinFrameMax}, nil)
		p.expect(&ConnectionOpen{VirtualHost: "host"}, &ConnectionOpenOk{})
		p.expect(&ChannelOpen{}, &ChannelOpenOk{})
	})
	return p
}

var (
	clientTable = amqp091.Table{
		"void": nil, "bool": true, "int8": int8(-8), "byte": byte(200), "int16": int16(-16), "int32": int32(-32), "int64": int64(-1 << 40),
		"float32": float32(0.5), "float64": 0.1, "decimal": amqp091.Decimal{Scale: 2, Value: -999}, "text": "é", "bytes": []byte{0, 1},
		"time": time.Unix(1_700_000_000, 0), "array": []any{"a", int32(1), []any{false}}, "table": amqp091.Table{"inner": "value"},
	}
	decodedClientTable = Table{
		"void": nil, "bool": true, "int8": int64(-8), "byte": int64(200), "int16": int64(-16), "int32": int64(-32), "int64": int64(-1 << 40),
		"float32": 0.5, "float64": 0.1, "decimal": Decimal{Scale: 2, Value: -999}, "text": "é", "bytes": []byte{0, 1},
		"time": time.Unix(1_700_000_000, 0).UTC(), "array": []any{"a", int64(1), []any{false}}, "table": Table{"inner": "value"},
	}
)

func errorOf[Result any](_ Result, err error) error { return err }

func TestMethodsAgreeWithAnotherCodec(t *testing.T) {
	p := connect(t)
	channel, sent, table := p.channel, clientTable, decodedClientTable
	// Each round sets one flag, so that two which are swapped cannot pass.
	for round := range 3 {
		a, b, c := round == 0, round == 1, round == 2
		for _, test := range []struct {
			call        func() error
			want, reply Method
		}{
			{func() error { return channel.ExchangeDeclare("e", "topic", a, b, c, false, sent) },
				&ExchangeDeclare{Exchange: "e", Type: "topic", Durable: a, AutoDelete: b, Internal: c, Arguments: table}, &ExchangeDeclareOk{}},
			{func() error { return channel.ExchangeBind("to", "key", "from", false, sent) },
				&ExchangeBind{Destination: "to", Source: "from", RoutingKey: "key", Arguments: table}, &ExchangeBindOk{}},
			{func() error { return channel.ExchangeUnbind("to", "key", "from", false, sent) },
				&ExchangeUnbind{Destination: "to", Source: "from", RoutingKey: "key", Arguments: table}, &ExchangeUnbindOk{}},
			{func() error { return channel.ExchangeDelete("e", a, false) }, &ExchangeDelete{Exchange: "e", IfUnused: a}, &ExchangeDeleteOk{}},
			{func() error { return errorOf(channel.QueueDeclare("q", a, b, c, false, sent)) },
				&QueueDeclare{Queue: "q", Durable: a, AutoDelete: b, Exclusive: c, Arguments: table}, &QueueDeclareOk{Queue: "q"}},
			{func() error { return errorOf(channel.QueueDeclarePassive("q", false, false, false, true, sent)) },
				&QueueDeclare{Queue: "q", Passive: true, NoWait: true, Arguments: table}, nil},
			{func() error { return channel.QueueBind("q", "key", "e", false, sent) },
				&QueueBind{Queue: "q", Exchange: "e", RoutingKey: "key", Arguments: table}, &QueueBindOk{}},
			{func() error { return channel.QueueUnbind("q", "key", "e", sent) },
				&QueueUnbind{Queue: "q", Exchange: "e", RoutingKey: "key", Arguments: table}, &QueueUnbindOk{}},
			{func() error { return errorOf(channel.QueuePurge("q", false)) }, &QueuePurge{Queue: "q"}, &QueuePurgeOk{}},
			{func() error { return errorOf(channel.QueueDelete("q", a, b, false)) }, &QueueDelete{Queue: "q", IfUnused: a, IfEmpty: b}, &QueueDeleteOk{}},
			{func() error { return channel.Qos(10, 0, a) }, &BasicQos{PrefetchCount: 10, Global: a}, &BasicQosOk{}},
			{func() error { return errorOf(channel.Consume("q", "tag", a, b, c, false, sent)) },
				&BasicConsume{Queue: "q", ConsumerTag: "tag", NoAck: a, Exclusive: b, NoLocal: c, Arguments: table}, &BasicConsumeOk{ConsumerTag: "tag"}},
			{func() error { return channel.Cancel("tag", false) }, &BasicCancel{ConsumerTag: "tag"}, &BasicCancelOk{ConsumerTag: "tag"}},
			{func() error { _, _, err := channel.Get("q", a); return err }, &BasicGet{Queue: "q", NoAck: a}, &BasicGetEmpty{}},
			{func() error { return channel.Ack(1<<40, a) }, &BasicAck{DeliveryTag: 1 << 40, Multiple: a}, nil},
			{func() error { return channel.Nack(5, a, b) }, &BasicNack{DeliveryTag: 5, Multiple: a, Requeue: b}, nil},
			{func() error { return channel.Reject(5, a) }, &BasicReject{DeliveryTag: 5, Requeue: a}, nil},
			{func() error { return channel.Flow(a) }, &ChannelFlow{Active: a}, &ChannelFlowOk{Active: a}},
			{func() error { return channel.Confirm(false) }, &ConfirmSelect{}, &ConfirmSelectOk{}},
			{channel.Tx, &TxSelect{}, &TxSelectOk{}},
			{channel.TxCommit, &TxCommit{}, &TxCommitOk{}},
			{channel.TxRollback, &TxRollback{}, &TxRollbackOk{}},
		} {
			p.during(test.call, func() { p.expect(test.want, test.reply) })
		}
	}

	p.during(func() error {
		var refusal *amqp091.Error
		if err := channel.Tx(); !errors.As(err, &refusal) || refusal.Code != 406 || refusal.Reason != "no" {
			return errors.Join(errors.New("the client did not see a 406"), err)
		}
		return nil
	}, func() {
		p.expect(&TxSelect{}, &ChannelClose{Code: 406, Text: "no"})
		p.expect(&ChannelCloseOk{}, nil)
	})
}

func TestAMessageAgreesWithAnotherCodec(t *testing.T) {
	p := connect(t)
	sent := amqp091.Publishing{
		ContentType: "type", ContentEncoding: "encoding", Headers: clientTable, DeliveryMode: 2, Priority: 9, CorrelationId: "correlation",
		ReplyTo: "reply", Expiration: "60", MessageId: "id", Timestamp: time.Unix(12, 0), Type: "kind", UserId: "user", AppId: "app",
		Body: noise(2*MinFrameMax, 0),
	}
	var properties Properties
	var body []byte
	p.during(func() error { return p.channel.PublishWithContext(t.Context(), "e", "key", true, false, sent) }, func() {
		p.expect(&BasicPublish{Exchange: "e", RoutingKey: "key", Mandatory: true}, nil)
		size, parsed, err := ParseContentHeader(slices.Clone(p.next().Payload))
		properties = parsed
		if err != nil {
			t.Fatal(err)
		}
		for uint64(len(body)) < size {
			body = append(body, p.next().Payload...)
		}
	})
	want := propertyValues{
		[]byte("type"), []byte("encoding"), properties.Headers(), {2}, {9}, []byte("correlation"),
		[]byte("reply"), []byte("60"), []byte("id"), numberBytes(12, 8), []byte("kind"), []byte("user"), []byte("app"),
	}
	if !bytes.Equal(properties, want.encode()) || !reflect.DeepEqual(properties.Headers().Table(), decodedClientTable) {
		t.Fatalf("decoded %q with the headers %#v", properties, properties.Headers().Table())
	}

	var deliveries <-chan amqp091.Delivery
	p.during(func() (err error) {
		deliveries, err = p.channel.Consume("q", "tag", false, false, false, false, nil)
		return err
	}, func() {
		p.expect(&BasicConsume{Queue: "q", ConsumerTag: "tag", Arguments: Table{}}, &BasicConsumeOk{ConsumerTag: "tag"})
	})
	frames := NewEnvelope("e", "key", properties).AppendDeliver(nil, 1, "tag", 77, true)
	frames = AppendContentHeader(frames, 1, len(body), properties, Headers{}.AppendInteger("offset", 42))
	p.write(AppendBody(frames, 1, body, MinFrameMax))

	got := <-deliveries
	if got.Exchange != "e" || got.RoutingKey != "key" || got.DeliveryTag != 77 || !got.Redelivered || got.Headers["offset"] != int64(42) {
		t.Fatalf("the client received %+v", got)
	}
	delete(got.Headers, "offset")
	received := amqp091.Publishing{
		ContentType: got.ContentType, ContentEncoding: got.ContentEncoding, Headers: got.Headers, DeliveryMode: got.DeliveryMode,
		Priority: got.Priority, CorrelationId: got.CorrelationId, ReplyTo: got.ReplyTo, Expiration: got.Expiration,
		MessageId: got.MessageId, Timestamp: got.Timestamp, Type: got.Type, UserId: got.UserId, AppId: got.AppId, Body: got.Body,
	}
	if !reflect.DeepEqual(received, sent) {
		t.Fatalf("the client received %+v, want %+v", received, sent)
	}
}
