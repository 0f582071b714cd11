// Package filter decides which messages a reader wants, and which stored data
// it can pass over unread. It does no I/O and knows no wire format: it sees a
// message through [Fields].
package filter

// A Filter selects messages. It is immutable and safe for concurrent use.
type Filter interface {
	// Match reports, exactly, whether the message is wanted.
	Match(message Fields) bool
	// Requirements lists conditions that every matching message meets. They
	// only let a scan skip data, so leaving one out is always correct.
	Requirements() []Requirement
}

// A Requirement is met by a message with a term of the kind that equals one of
// the values.
type Requirement struct {
	Kind   Kind
	Values []string
	// OrNone also admits a message with no term of the kind.
	OrNone bool
}

// All returns a filter that matches what each of the filters matches. It
// ignores nil filters, and returns nil, meaning everything, if none is left.
func All(filters ...Filter) Filter {
	var kept all
	for _, f := range filters {
		if f != nil {
			kept = append(kept, f)
		}
	}
	switch len(kept) {
	case 0:
		return nil
	case 1:
		return kept[0]
	}
	return kept
}

type all []Filter

func (a all) Match(message Fields) bool {
	for _, f := range a {
		if !f.Match(message) {
			return false
		}
	}
	return true
}

func (a all) Requirements() []Requirement {
	var requirements []Requirement
	for _, f := range a {
		requirements = append(requirements, f.Requirements()...)
	}
	return requirements
}
