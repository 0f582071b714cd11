package wire

import (
	"bytes"
	"errors"
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// drawMethod fills every field of the method's struct, so that one which its
// arguments leave out fails to round-trip.
func drawMethod(t *rapid.T, id MethodID) Method {
	method := methods[id].create()
	for description, field := range reflect.ValueOf(method).Elem().Fields() {
		switch field.Kind() {
		case reflect.Bool:
			field.SetBool(rapid.Bool().Draw(t, description.Name))
		case reflect.String:
			field.SetString(shortTexts.Draw(t, description.Name))
		case reflect.Map:
			field.Set(reflect.ValueOf(drawTable(t, 1).value))
		default:
			field.SetUint(rapid.Uint64().Draw(t, description.Name))
		}
	}
	return method
}

func TestEveryMethodRoundTrips(t *testing.T) {
	for _, id := range slices.Sorted(maps.Keys(methods)) {
		t.Run(id.String(), rapid.MakeCheck(func(t *rapid.T) {
			method, channel := drawMethod(t, id), rapid.Uint16().Draw(t, "channel")
			frame, err := NewReader(bytes.NewReader(AppendMethod([]byte{0}, channel, method)[1:])).Next()
			if err != nil || frame.Type != FrameMethod || frame.Channel != channel || PeekMethod(frame.Payload) != id {
				t.Fatalf("read %+v, %v", frame, err)
			}
			cut := rapid.IntRange(0, len(frame.Payload)-1).Draw(t, "cut")
			if _, err := ParseMethod(frame.Payload[:cut]); !errors.Is(err, ErrSyntax) {
				t.Fatalf("%d of %d bytes gave %v", cut, len(frame.Payload), err)
			}
			parsed, err := ParseMethod(frame.Payload)
			clear(frame.Payload) // the result must not share it
			if err != nil || !reflect.DeepEqual(parsed, method) {
				t.Fatalf("parsed %#v, %v; want %#v", parsed, err, method)
			}
		}))
	}
}

func TestUnknownMethodIsNamed(t *testing.T) {
	_, err := ParseMethod([]byte{0, 60, 0, 99})
	if !errors.Is(err, ErrUnknownMethod) || err.Error() != "unknown method: class 60 method 99" {
		t.Fatalf("got %v", err)
	}
}

func TestLongCloseTextIsCut(t *testing.T) {
	text := string(bytes.Repeat([]byte("x"), 300))
	parsed, err := ParseMethod(payloadOf(AppendMethod(nil, 1, &ChannelClose{Code: 406, Text: text, Cause: IDBasicAck})))
	if want := (&ChannelClose{Code: 406, Text: text[:MaxShort], Cause: IDBasicAck}); err != nil || !reflect.DeepEqual(parsed, want) {
		t.Fatalf("parsed %+v, %v", parsed, err)
	}
}

func TestPublishPathAgreesWithTheCodec(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		method := drawMethod(t, IDBasicPublish).(*BasicPublish)
		payload := payloadOf(AppendMethod(nil, 1, method))
		want := Publish{AppendAddress(nil, method.Exchange, method.RoutingKey), method.Mandatory, method.Immediate}
		if got, err := ParsePublish(payload); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("parsed %+v, %v; want %+v", got, err, want)
		}
		for size := range payload {
			if _, err := ParsePublish(payload[:size]); !errors.Is(err, ErrSyntax) {
				t.Fatalf("%d of %d bytes gave %v", size, len(payload), err)
			}
		}
	})
}

func TestDeliverPathAgreesWithTheCodec(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		method := drawMethod(t, IDBasicDeliver).(*BasicDeliver)
		envelope := NewEnvelope(method.Exchange, method.RoutingKey, drawProperties(t).encode())
		frame := envelope.AppendDeliver(nil, 7, method.ConsumerTag, method.DeliveryTag, method.Redelivered)
		if want := AppendMethod(nil, 7, method); !bytes.Equal(frame, want) {
			t.Fatalf("wrote %q, want %q", frame, want)
		}
		if tag, err := ParseDeliveryTag(payloadOf(frame)); err != nil || tag != method.DeliveryTag {
			t.Fatalf("parsed %d, %v; want %d", tag, err, method.DeliveryTag)
		}
	})
}

func TestAckPathAgreesWithTheCodec(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		method := drawMethod(t, IDBasicAck).(*BasicAck)
		frame := AppendAck(nil, 7, method.DeliveryTag, method.Multiple)
		if want := AppendMethod(nil, 7, method); !bytes.Equal(frame, want) {
			t.Fatalf("wrote %q, want %q", frame, want)
		}
		if ack, err := ParseAck(payloadOf(frame)); err != nil || ack != *method {
			t.Fatalf("parsed %+v, %v; want %+v", ack, err, method)
		}
	})
}
