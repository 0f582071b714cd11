package filter

// Fields reads one message. Implementations decode only what is asked for and
// do not allocate. Returned bytes are valid until the implementation moves to
// another message.
type Fields interface {
	// Header returns the application header of that name. A void one is Missing.
	Header(name string) Value
	// Property returns a standard property.
	Property(property Property) Value
	// Terms returns the message's terms of one kind, as text.
	Terms(kind Kind) [][]byte
}

// Kind is a kind of term: a short text by which stored messages are summarised.
type Kind uint8

// The kinds of term. Their numbers are part of the stored format.
const (
	FilterValue Kind = iota
	Key
	MessageID
)

// Kinds is the number of kinds of term.
const Kinds = 3

// Property names a standard message property.
type Property uint8

// The properties that a filter can read. All are Text but for Priority and
// CreationTime (in milliseconds), which are Integer.
const (
	PropertyMessageID Property = iota
	PropertyCorrelationID
	PropertyContentType
	PropertyContentEncoding
	PropertyReplyTo
	PropertyType
	PropertyUserID
	PropertyAppID
	PropertyPriority
	PropertyCreationTime
	// PropertySubject is the routing key.
	PropertySubject
)

// Type says which field of a Value holds it.
type Type uint8

// The types of Value.
const (
	Missing Type = iota
	Text
	// Integer includes timestamps, as milliseconds.
	Integer
	// Float includes decimals.
	Float
	Boolean
	// Opaque is present but compares with nothing: a table or an array.
	Opaque
)

// Value is a header or a property. The zero Value is Missing.
type Value struct {
	Type    Type
	Boolean bool
	Integer int64
	Float   float64
	Text    []byte
}
