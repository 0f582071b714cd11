package wire

import (
	"bytes"
	"strings"
	"testing"

	"github.com/runnel/runnel/filter"
)

func TestHotPathsDoNotAllocate(t *testing.T) {
	// The compiler converts up to 32 bytes to a string on the stack, which would hide a conversion.
	longName := strings.Repeat("n", 100)
	headers := Table{
		longName: 1.5, BlindCopyHeader: []any{"hidden"}, "nested": Table{"a": 1},
		FilterValueHeader: []any{"red", 7}, KeysHeader: "order-1 order-2",
	}.Encode()
	properties := propertyValues{HeadersTable: headers, DeliveryMode: {2}, MessageID: []byte("id")}.encode()
	envelope, header, body := NewEnvelope("exchange", "key", properties), contentHeader(5000, properties), noise(5000, 0)
	publish := payloadOf(AppendMethod(nil, 1, &BasicPublish{Exchange: "exchange", RoutingKey: "key"}))
	ack, deliver := payloadOf(AppendAck(nil, 1, 9, true)), payloadOf(envelope.AppendDeliver(nil, 1, "tag", 9, false))
	frame, source := AppendFrame(nil, FrameBody, 1, body), bytes.NewReader(nil)
	reader, out, set := NewReader(source), make([]byte, 0, 8<<10), make(Headers, 0, 64)
	var fields Fields

	// Each path reports whether it worked, so that none passes by failing early.
	for name, path := range map[string]func() bool{
		"Reader.Next":        func() bool { source.Reset(frame); _, err := reader.Next(); return err == nil },
		"ParsePublish":       func() bool { _, err := ParsePublish(publish); return err == nil },
		"ParseContentHeader": func() bool { _, _, err := ParseContentHeader(header); return err == nil },
		"ParseAck":           func() bool { _, err := ParseAck(ack); return err == nil },
		"ParseDeliveryTag":   func() bool { _, err := ParseDeliveryTag(deliver); return err == nil },
		"AppendAck":          func() bool { return len(AppendAck(out, 1, 9, true)) > 0 },
		"AppendDeliver":      func() bool { return len(envelope.AppendDeliver(out, 1, "tag", 9, false)) > 0 },
		"AppendBody":         func() bool { return len(AppendBody(out, 1, body, MinFrameMax)) > 0 },
		"AppendContentHeader": func() bool {
			return len(AppendContentHeader(out, 1, len(body), properties, set.AppendInteger("x-stream-offset", 9))) > 0
		},
		"Fields.Header":   func() bool { return fields.View(envelope).Header(longName).Type == filter.Float },
		"Fields.Property": func() bool { return fields.View(envelope).Property(filter.PropertyMessageID).Type == filter.Text },
		"Fields.Terms": func() bool {
			view := fields.View(envelope)
			return len(view.Terms(filter.FilterValue))+len(view.Terms(filter.Key))+len(view.Terms(filter.MessageID)) == 5
		},
		"TermsReadable": func() bool { return TermsReadable(headers.Get(FilterValueHeader)) },
	} {
		worked := true
		if allocations := testing.AllocsPerRun(100, func() { worked = path() && worked }); allocations != 0 || !worked {
			t.Errorf("%s: %v allocations, worked %t", name, allocations, worked)
		}
	}
}
