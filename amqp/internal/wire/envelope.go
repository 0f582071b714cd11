package wire

import "slices"

// Envelope is all of a message but its body, in the form that is stored:
//
//	+----------+-------------+------------+
//	| exchange | routing key | properties |
//	|  short   |    short    |            |
//	+----------+-------------+------------+
//
// The two short strings are the end of a basic.deliver, so a delivery is a few
// copies and decodes nothing. Like Properties, it trusts its encoding.
type Envelope []byte

// AppendAddress starts an Envelope, which appending Properties completes.
func AppendAddress[Text string | []byte](out []byte, exchange, routingKey Text) []byte {
	return appendShort(appendShort(out, exchange), routingKey)
}

// NewEnvelope puts an Envelope together.
func NewEnvelope[Text string | []byte](exchange, routingKey Text, properties Properties) Envelope {
	out := make([]byte, 0, 2+len(exchange)+len(routingKey)+len(properties))
	return append(AppendAddress(out, exchange, routingKey), properties...)
}

// Valid reports whether bytes of unknown origin are an Envelope.
func (e Envelope) Valid() bool {
	d := decoder{data: e}
	d.short()
	d.short()
	header := make([]byte, contentHeadBytes, contentHeadBytes+len(d.data))
	bigEndian.PutUint16(header, classBasic)
	_, _, err := ParseContentHeader(append(header, d.data...))
	return d.err == nil && err == nil
}

// Exchange is the exchange that the message was published to.
func (e Envelope) Exchange() []byte { return slices.Clip(e[1 : 1+int(e[0])]) }

// RoutingKey is the key that it was published with.
func (e Envelope) RoutingKey() []byte { return slices.Clip(e[2+int(e[0]) : e.addressBytes()]) }

// Properties are its properties.
func (e Envelope) Properties() Properties { return Properties(e[e.addressBytes():]) }

// WithProperties returns a copy with other properties.
func (e Envelope) WithProperties(properties Properties) Envelope {
	return NewEnvelope(e.Exchange(), e.RoutingKey(), properties)
}

func (e Envelope) addressBytes() int {
	exchangeBytes := 1 + int(e[0])
	return exchangeBytes + 1 + int(e[exchangeBytes])
}

// AppendDeliver appends a basic.deliver frame without allocating.
func (e Envelope) AppendDeliver(out []byte, channel uint16, consumerTag string, deliveryTag uint64, redelivered bool) []byte {
	address := e[:e.addressBytes()]
	out = appendFrameHead(out, FrameMethod, channel, 4+1+len(consumerTag)+8+1+len(address))
	out = appendShort(bigEndian.AppendUint32(out, uint32(IDBasicDeliver)), consumerTag)
	out = append(bigEndian.AppendUint64(out, deliveryTag), bit(redelivered))
	return append(append(out, address...), frameEnd)
}

// The headers that no receiver sees.
const (
	// BlindCopyHeader holds more routing keys.
	BlindCopyHeader = "BCC"
	// OwnDeathsHeader marks a message whose x-death the server wrote, rather
	// than a client that published it again. Its value counts rejections from quorum queues.
	OwnDeathsHeader = "x-runnel-own-deaths"
)

var hiddenHeaders = []string{BlindCopyHeader, OwnDeathsHeader}

// AppendContentHeader appends a content header frame with the properties, less
// the hidden headers, and with those in set replacing any of the same names.
func AppendContentHeader(out []byte, channel uint16, bodySize int, properties Properties, set Headers) []byte {
	start := len(out)
	out = append(appendFrameHead(out, FrameHeader, channel, 0), 0, classBasic, 0, 0)
	out = bigEndian.AppendUint64(out, uint64(bodySize))
	return finishFrame(properties.appendEdited(out, set, hiddenHeaders), start)
}

// ContentBodySize returns the body size of a content header without checking the rest.
func ContentBodySize(payload []byte) (uint64, error) {
	if len(payload) < contentHeadBytes {
		return 0, errTruncated
	}
	return bigEndian.Uint64(payload[4:]), nil
}

// Publish is a basic.publish that shares its frame's bytes.
type Publish struct {
	// Address is the start of an Envelope.
	Address              []byte
	Mandatory, Immediate bool
}

// ParsePublish decodes the payload of a basic.publish frame without allocating.
func ParsePublish(payload []byte) (Publish, error) {
	d := decoder{data: payload}
	d.take(4 + 2) // the method's ID and a reserved field
	address := d.data
	d.short()
	d.short()
	address = slices.Clip(address[:len(address)-len(d.data)])
	bits := d.uint8()
	return Publish{Address: address, Mandatory: bits&1 != 0, Immediate: bits&2 != 0}, d.err
}

// ParseAck decodes the payload of a basic.ack frame without allocating.
func ParseAck(payload []byte) (BasicAck, error) {
	d := decoder{data: payload}
	d.take(4)
	ack := BasicAck{DeliveryTag: d.uint64(), Multiple: d.uint8()&1 != 0}
	return ack, d.err
}

// AppendAck appends a basic.ack frame without allocating.
func AppendAck(out []byte, channel uint16, deliveryTag uint64, multiple bool) []byte {
	out = bigEndian.AppendUint32(appendFrameHead(out, FrameMethod, channel, 4+8+1), uint32(IDBasicAck))
	return append(bigEndian.AppendUint64(out, deliveryTag), bit(multiple), frameEnd)
}

// ParseDeliveryTag returns the delivery tag in the payload of a basic.deliver
// frame without allocating.
func ParseDeliveryTag(payload []byte) (uint64, error) {
	d := decoder{data: payload}
	d.take(4)
	d.short()
	tag := d.uint64()
	return tag, d.err
}

// ParseDeliver is ParseDeliveryTag, and also returns the start of an Envelope, which shares the payload.
func ParseDeliver(payload []byte) (tag uint64, address []byte, err error) {
	d := decoder{data: payload}
	d.take(4)
	d.short()
	tag = d.uint64()
	d.uint8()
	address = d.data
	d.short()
	d.short()
	return tag, slices.Clip(address[:len(address)-len(d.data)]), d.err
}
