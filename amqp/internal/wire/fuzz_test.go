package wire

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/runnel/runnel/filter"
)

func seedTables() [][]byte {
	return [][]byte{
		{},
		nested('F', MaxNesting),
		nested('A', MaxNesting+1),
		[]byte("\x01aL12345678\x01bU12\x01cf1234\x01db1\x01eB1\x01fu12\x01gi1234\x01aV"),
		Table{
			FilterValueHeader: []any{"red", 7, nil}, KeysHeader: "a b", BlindCopyHeader: []any{"hidden"},
			"nested": Table{"at": time.Unix(1, 0), "price": Decimal{2, 999}, "raw": []byte{0}, "ratio": 0.5, "set": true},
		}.Encode(),
	}
}

func FuzzFrames(f *testing.F) {
	for _, id := range slices.Sorted(maps.Keys(methods)) {
		f.Add(AppendMethod(nil, 1, methods[id].create()), uint8(3))
	}
	message := AppendMethod(nil, 1, &BasicPublish{Exchange: "exchange", RoutingKey: "key"})
	message = AppendFrame(message, FrameHeader, 1, contentHeader(4, withTable(seedTables()[4])))
	f.Add(AppendFrame(AppendBody(message, 1, []byte("body"), MinFrameMax), FrameHeartbeat, 0, nil), uint8(200))

	f.Fuzz(func(t *testing.T, stream []byte, split uint8) {
		reader := NewReader(&splitSource{data: stream, sizes: []int{1 + int(split)}})
		frame, err := reader.Next()
		for ; err == nil; frame, err = reader.Next() {
			var found bool
			stream, found = bytes.CutPrefix(stream, AppendFrame(nil, frame.Type, frame.Channel, frame.Payload))
			if !found {
				t.Fatalf("%+v is not next in the stream", frame)
			}
			switch frame.Type {
			case FrameMethod:
				checkMethod(t, frame.Payload)
			case FrameHeader:
				checkContentHeader(t, frame.Payload)
			}
		}
		if !errors.Is(err, io.EOF) && !errors.Is(err, ErrFrame) {
			t.Fatalf("unclassified error: %v", err)
		}
	})
}

func FuzzTable(f *testing.F) {
	for _, table := range seedTables() {
		f.Add(table)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = slices.Clone(data) // validation writes to it
		table, err := DecodeTable(data)
		if err != nil {
			checkSyntaxError(t, err)
			return
		}
		// Bytes are compared, since NaN does not equal itself.
		encoded := table.Encode()
		if again, err := DecodeTable(encoded); err != nil || !bytes.Equal(again.Encode(), encoded) {
			t.Fatalf("%#v came back as %#v, %v", table, again, err)
		}
		checkProperties(t, withTable(data))
	})
}

func FuzzContentHeader(f *testing.F) {
	f.Add(contentHeader(0, Properties(NoProperties)))
	for _, table := range seedTables() {
		f.Add(contentHeader(9, propertyValues{
			ContentType: []byte("text/plain"), HeadersTable: table, Priority: {9}, MessageID: []byte("id"), Timestamp: numberBytes(1, 8),
		}.encode()))
	}
	f.Fuzz(func(t *testing.T, payload []byte) { checkContentHeader(t, slices.Clone(payload)) })
}

func checkSyntaxError(t *testing.T, err error) {
	if !errors.Is(err, ErrSyntax) && !errors.Is(err, ErrUnknownMethod) {
		t.Fatalf("unclassified error: %v", err)
	}
}

func checkMethod(t *testing.T, payload []byte) {
	publish, publishErr := ParsePublish(payload)
	_, ackErr := ParseAck(payload)
	method, err := ParseMethod(payload)
	if id := PeekMethod(payload); id == IDBasicPublish && (publishErr == nil) != (err == nil) || id == IDBasicAck && (ackErr == nil) != (err == nil) {
		t.Fatalf("%v: the codec says %v, but ParsePublish %v and ParseAck %v", id, err, publishErr, ackErr)
	}
	if err != nil {
		checkSyntaxError(t, err)
		return
	}
	if want, ok := method.(*BasicPublish); ok {
		envelope := Envelope(append(publish.Address, NoProperties...))
		if string(envelope.Exchange()) != want.Exchange || string(envelope.RoutingKey()) != want.RoutingKey {
			t.Fatalf("%+v has the address %q", want, publish.Address)
		}
	}
	encoded := AppendMethod(nil, 1, method)
	if again, err := ParseMethod(payloadOf(encoded)); err != nil || !bytes.Equal(AppendMethod(nil, 1, again), encoded) {
		t.Fatalf("%#v came back as %#v, %v", method, again, err)
	}
}

func checkContentHeader(t *testing.T, payload []byte) {
	if _, properties, err := ParseContentHeader(payload); err != nil {
		checkSyntaxError(t, err)
	} else {
		checkProperties(t, properties)
	}
}

// checkProperties puts validated properties through everything that trusts them.
func checkProperties(t *testing.T, properties Properties) {
	rebuilt := Properties(NoProperties)
	for property := range ClusterID + 1 {
		rebuilt = rebuilt.With(property, properties.Get(property))
	}
	if !bytes.Equal(rebuilt, properties) {
		t.Fatalf("%q was rebuilt as %q", properties, rebuilt)
	}

	fields := new(Fields).View(NewEnvelope("exchange", "key", properties))
	for property := range filter.PropertySubject + 1 {
		fields.Property(property)
	}
	for kind := range filter.Kind(filter.Kinds) {
		fields.Terms(kind)
	}
	for name, field := range properties.Headers().All {
		fields.Header(string(name))
		TermsReadable(field)
		if field.Present() != (field.Value() != nil) || field.Type == 'L' || field.Type == 'U' {
			t.Fatalf("header %q is %+v, with the value %#v", name, field, field.Value())
		}
	}

	frame := AppendContentHeader(nil, 1, 0, properties, Headers{}.AppendInteger("offset", 42))
	_, delivered, err := ParseContentHeader(payloadOf(frame))
	if err != nil {
		t.Fatalf("the delivery of %q is invalid: %v", properties, err)
	}
	want := properties.Headers().Table()
	want["offset"] = 42
	delete(want, BlindCopyHeader)
	if got := delivered.Headers().Table(); !bytes.Equal(got.Encode(), want.Encode()) {
		t.Fatalf("delivered the headers %#v, want %#v", got, want)
	}
}
