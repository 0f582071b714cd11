package filter

import (
	"slices"

	"github.com/bits-and-blooms/bloom/v3"
)

// Probe tests summaries and hashed terms against a filter's requirements. Its
// "no" is certain and its "yes" is not. It is safe for concurrent use.
type Probe struct {
	tests []probeTest
}

type probeTest struct {
	kind   Kind
	orNone bool
	terms  []Term // sorted
	// locations are each term's bit numbers, before reduction to a filter's size.
	locations [][]uint64
}

// NewProbe returns a probe for the filter, or nil if it requires nothing.
func NewProbe(f Filter) *Probe {
	if f == nil {
		return nil
	}
	var tests []probeTest
	for _, requirement := range f.Requirements() {
		test := probeTest{kind: requirement.Kind, orNone: requirement.OrNone}
		for _, value := range requirement.Values {
			term := NewTerm(requirement.Kind, []byte(value))
			encoded := term.bytes()
			test.terms = append(test.terms, term)
			test.locations = append(test.locations, bloom.Locations(encoded[:], bloomHashes))
		}
		slices.Sort(test.terms)
		tests = append(tests, test)
	}
	if len(tests) == 0 {
		return nil
	}
	return &Probe{tests}
}

// Tests reports whether summaries of the kind can rule anything out.
func (p *Probe) Tests(kind Kind) bool {
	return slices.ContainsFunc(p.tests, func(test probeTest) bool { return test.kind == kind })
}

// AdmitsSummary reports whether any of the summarised messages may match.
func (p *Probe) AdmitsSummary(kind Kind, summary []byte) bool {
	for index := range p.tests {
		if test := &p.tests[index]; test.kind == kind && !test.admitsSummary(summary) {
			return false
		}
	}
	return true
}

// admitsSummary tests the stored bits in place: decoding a run's filter would
// cost more than all the rest of a lookup.
func (t *probeTest) admitsSummary(summary []byte) bool {
	if len(summary) == 0 || t.orNone && summary[0] != 0 {
		return true
	}
	bits := summary[1:]
	if len(bits) == 0 {
		return false
	}
	return slices.ContainsFunc(t.locations, func(locations []uint64) bool {
		for _, location := range locations {
			if bit := location % uint64(8*len(bits)); bits[bit/8]&(1<<(bit%8)) == 0 {
				return false
			}
		}
		return true
	})
}

// AdmitsTerms reports whether a message with these terms may match.
func (p *Probe) AdmitsTerms(terms []Term) bool {
	for index := range p.tests {
		if !p.tests[index].admitsTerms(terms) {
			return false
		}
	}
	return true
}

func (t *probeTest) admitsTerms(terms []Term) bool {
	none := true
	for _, term := range terms {
		if term.Kind() != t.kind {
			continue
		}
		if _, found := slices.BinarySearch(t.terms, term); found {
			return true
		}
		none = false
	}
	return none && t.orNone
}
