// Package route matches messages against an exchange's bindings. It does no
// I/O and takes no lock: any number of Match calls may run at once, but none
// beside Add or Remove.
package route

import "github.com/runnel/runnel/amqp/internal/wire"

// Binding leads to a target. It belongs to one Table at a time.
type Binding[Target any] struct {
	Key       string
	Arguments wire.Table
	Target    Target

	position int // in its list
}

// Table is the bindings of one exchange.
type Table[Target any] interface {
	Add(*Binding[Target])
	// Remove takes a binding that was added.
	Remove(*Binding[Target])
	// Match appends the target of each binding that the message matches.
	Match(targets []Target, key []byte, headers wire.Headers) []Target
	// Keyed reports whether Match looks at the key.
	Keyed() bool
}

// The types of exchange.
const (
	Direct  = "direct"
	Fanout  = "fanout"
	Topic   = "topic"
	Headers = "headers"
)

// New returns an empty table for a type of exchange, or nil if there is no such type.
func New[Target any](exchangeType string) Table[Target] {
	switch exchangeType {
	case Direct:
		return direct[Target]{}
	case Fanout:
		return &list[Target]{}
	case Topic:
		return &topicNode[Target]{}
	case Headers:
		return &headersTable[Target]{}
	}
	return nil
}

// list matches everything. It keeps no order, so that removal takes constant time.
type list[Target any] struct{ bindings []*Binding[Target] }

func (l *list[Target]) Add(binding *Binding[Target]) {
	binding.position = len(l.bindings)
	l.bindings = append(l.bindings, binding)
}

func (l *list[Target]) Remove(binding *Binding[Target]) {
	last := len(l.bindings) - 1
	l.bindings[last].position = binding.position
	l.bindings[binding.position], l.bindings[last] = l.bindings[last], nil
	l.bindings = l.bindings[:last]
}

func (l *list[Target]) Match(targets []Target, _ []byte, _ wire.Headers) []Target {
	for _, binding := range l.bindings {
		targets = append(targets, binding.Target)
	}
	return targets
}

func (*list[Target]) Keyed() bool { return false }

type direct[Target any] map[string]*list[Target]

func (direct[Target]) Keyed() bool { return true }

func (d direct[Target]) Add(binding *Binding[Target]) {
	if d[binding.Key] == nil {
		d[binding.Key] = &list[Target]{}
	}
	d[binding.Key].Add(binding)
}

func (d direct[Target]) Remove(binding *Binding[Target]) {
	d[binding.Key].Remove(binding)
	if len(d[binding.Key].bindings) == 0 {
		delete(d, binding.Key)
	}
}

func (d direct[Target]) Match(targets []Target, key []byte, _ wire.Headers) []Target {
	if found := d[string(key)]; found != nil {
		return found.Match(targets, nil, nil)
	}
	return targets
}
