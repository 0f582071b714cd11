package manage

import "github.com/runnel/runnel/filter"

// maxFieldsTried bounds the fields whose presence matchesAnything tries in every combination.
const maxFieldsTried = 10

// matchesAnything reports whether a filter's form makes it true whatever a message
// holds, as with "1 = 1" or "a IS NULL OR a IS NOT NULL". It tries messages in which
// each field is missing or compares with nothing. A condition that is true while
// all its comparisons are unknown stays true once they are known.
func matchesAnything(condition filter.Filter) bool {
	if condition == nil {
		return true
	}
	return matchesAllWithSubject(condition, "") && matchesAllWithSubject(condition, "\xff")
}

// matchesAllWithSubject fixes the routing key, which every message has as text.
func matchesAllWithSubject(condition filter.Filter, subject string) bool {
	message := &blankMessage{places: map[blankField]int{}, subject: []byte(subject)}
	for ; message.present < 1<<len(message.places); message.present++ {
		if !condition.Match(message) || len(message.places) > maxFieldsTried {
			return false
		}
	}
	return true
}

// blankMessage has no value that a filter can compare, but for its subject.
type blankMessage struct {
	// places numbers the fields as they are first asked for, and present has a bit for each.
	places  map[blankField]int
	present int
	subject []byte
}

// blankField is a header, a property or a kind of term.
type blankField struct {
	header   string
	property filter.Property
	terms    filter.Kind
	sort     byte
}

func (m *blankMessage) has(field blankField) bool {
	place, known := m.places[field]
	if !known {
		place = len(m.places)
		m.places[field] = place
	}
	return m.present>>place&1 != 0
}

func (m *blankMessage) value(field blankField) filter.Value {
	if m.has(field) {
		return filter.Value{Type: filter.Opaque}
	}
	return filter.Value{}
}

func (m *blankMessage) Header(name string) filter.Value {
	return m.value(blankField{sort: 'h', header: name})
}

func (m *blankMessage) Property(property filter.Property) filter.Value {
	if property == filter.PropertySubject {
		return filter.Value{Type: filter.Text, Text: m.subject}
	}
	return m.value(blankField{sort: 'p', property: property})
}

// Terms can only be text, so it gives one that no filter names.
func (m *blankMessage) Terms(kind filter.Kind) [][]byte {
	if m.has(blankField{sort: 't', terms: kind}) {
		return [][]byte{{0xFF}}
	}
	return nil
}
