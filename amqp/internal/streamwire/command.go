package streamwire

import "fmt"

// Correlation joins a response to its request.
type Correlation uint32

// ID is that of a publisher or a subscription.
type ID uint8

// Number is an offset or a sequence.
type Number int64

// Name is that of a stream, a super stream or a vhost.
type Name string

// Names are those of streams or of SASL mechanisms.
type Names []string

// Properties are those of a peer, a connection or a subscription, or the arguments of a stream.
type Properties map[string]string

// Stats are a stream's figures.
type Stats map[string]int64

// NextOffsetStat is the one among Stats that only Runnel gives.
const NextOffsetStat = "next_offset"

func (f *Correlation) code(c *codec) { number(c, f, 4) }
func (f *Code) code(c *codec)        { number(c, f, 2) }
func (f *ID) code(c *codec)          { number(c, f, 1) }
func (f *Number) code(c *codec)      { number(c, f, 8) }
func (f *Name) code(c *codec)        { c.text((*string)(f)) }
func (f *Names) code(c *codec)       { lastList(c, (*[]string)(f), c.text) }
func (f *Properties) code(c *codec)  { lastMap(c, f, c.text) }
func (f *Stats) code(c *codec)       { lastMap(c, f, func(figure *int64) { number(c, figure, 8) }) }

// Nothing is the content of a request that has none.
type Nothing struct{}

func (*Nothing) code(*codec) {}

// Authenticate gives a SASL response.
type Authenticate struct{ Mechanism, Response string }

func (f *Authenticate) code(c *codec) {
	c.text(&f.Mechanism)
	length := int32(len(f.Response))
	number(c, &length, 4)
	if c.writing {
		c.data = append(c.data, f.Response...)
	} else if length != -1 {
		f.Response = string(c.take(int(length)))
	}
}

// Tune is the server's offer, and the client's answer. Zero is no limit, and no heartbeats.
type Tune struct{ FrameMax, HeartbeatSeconds uint32 }

func (f *Tune) code(c *codec) {
	number(c, &f.FrameMax, 4)
	number(c, &f.HeartbeatSeconds, 4)
}

// Notice is the reason for a close, or a metadata update with the name of its stream.
type Notice struct {
	Code Code
	Text string
}

func (f *Notice) code(c *codec) {
	f.Code.code(c)
	c.text(&f.Text)
}

// VersionRange is the versions of one command that a peer knows.
type VersionRange struct {
	Key      Key
	Min, Max uint16
}

// Versions are those of several commands.
type Versions []VersionRange

func (f *Versions) code(c *codec) {
	lastList(c, (*[]VersionRange)(f), func(each *VersionRange) {
		number(c, &each.Key, 2)
		number(c, &each.Min, 2)
		number(c, &each.Max, 2)
	})
}

// Reference names a publisher's sequence or a stored offset.
type Reference struct{ Name, Stream string }

func (f *Reference) code(c *codec) {
	c.text(&f.Name)
	c.text(&f.Stream)
}

// DeclarePublisher starts a publisher. The name of its reference may be empty.
type DeclarePublisher struct {
	ID ID
	Reference
}

func (f *DeclarePublisher) code(c *codec) {
	f.ID.code(c)
	f.Reference.code(c)
}

// Anchor is a kind of Position.
type Anchor uint16

// The anchors.
const (
	// AsSubscribed, in the answer to a consumer update, keeps the position of the subscription.
	AsSubscribed Anchor = iota
	First
	Last
	Next
	AtOffset
	AtTime
)

// Position is where a subscription starts.
type Position struct {
	Anchor Anchor
	// Value is the offset, or the time in milliseconds.
	Value int64
}

func (f *Position) code(c *codec) {
	number(c, &f.Anchor, 2)
	if f.Anchor == AtOffset || f.Anchor == AtTime {
		number(c, &f.Value, 8)
	} else if f.Anchor > AtTime && !c.writing {
		c.fail(fmt.Errorf("%w: an offset of type %d", ErrSyntax, f.Anchor))
	}
}

// Subscribe starts a subscription. Credit counts chunks.
type Subscribe struct {
	ID         ID
	Stream     string
	Position   Position
	Credit     uint16
	Properties Properties
}

func (f *Subscribe) code(c *codec) {
	f.ID.code(c)
	c.text(&f.Stream)
	f.Position.code(c)
	number(c, &f.Credit, 2)
	f.Properties.code(c)
}

// AppendCredit appends a credit frame without allocating.
func AppendCredit(out []byte, id ID, chunks uint16) []byte {
	return finishFrame(bigEndian.AppendUint16(append(startFrame(out, KeyCredit, 1), byte(id)), chunks), len(out))
}

// ParseCredit decodes a credit frame without allocating. As in RabbitMQ, the number is signed.
func ParseCredit(payload []byte) (id ID, chunks int16, err error) {
	if len(payload) < 3 {
		return 0, 0, errTruncated
	}
	return ID(payload[0]), int16(bigEndian.Uint16(payload[1:])), nil
}

// ConsumerUpdate tells a single active consumer whether it is the active one.
type ConsumerUpdate struct {
	ID     ID
	Active bool
}

func (f *ConsumerUpdate) code(c *codec) {
	var active uint8
	if f.Active {
		active = 1
	}
	f.ID.code(c)
	number(c, &active, 1)
	f.Active = active != 0
}

// Create makes a stream.
type Create struct {
	Stream    string
	Arguments Properties
}

func (f *Create) code(c *codec) {
	c.text(&f.Stream)
	f.Arguments.code(c)
}

// CreateSuperStream makes a super stream, with a binding key for each partition.
type CreateSuperStream struct {
	Name                    string
	Partitions, BindingKeys []string
	Arguments               Properties
}

func (f *CreateSuperStream) code(c *codec) {
	c.text(&f.Name)
	list(c, &f.Partitions, c.text)
	list(c, &f.BindingKeys, c.text)
	f.Arguments.code(c)
}

// Route asks for the partitions that a routing key leads to.
type Route struct{ Key, SuperStream string }

func (f *Route) code(c *codec) {
	c.text(&f.Key)
	c.text(&f.SuperStream)
}

// Metadata says where streams are. It is the one response with no code of its own.
type Metadata struct {
	Brokers []Broker
	Streams []StreamMetadata
}

// Broker is a server that clients can connect to.
type Broker struct {
	Reference uint16
	Host      string
	Port      uint32
}

// NoBroker is the leader of a stream that has none.
const NoBroker = 0xFFFF

// StreamMetadata gives the references of a stream's brokers.
type StreamMetadata struct {
	Name     string
	Code     Code
	Leader   uint16
	Replicas []uint16
}

func (f *Metadata) code(c *codec) {
	list(c, &f.Brokers, func(b *Broker) {
		number(c, &b.Reference, 2)
		c.text(&b.Host)
		number(c, &b.Port, 4)
	})
	list(c, &f.Streams, func(s *StreamMetadata) {
		c.text(&s.Name)
		s.Code.code(c)
		number(c, &s.Leader, 2)
		list(c, &s.Replicas, func(reference *uint16) { number(c, reference, 2) })
	})
}
