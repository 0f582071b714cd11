package broker

import (
	"cmp"
	"maps"
	"slices"
)

// policySet is a vhost's policies. It files each under the text with which its
// pattern makes names begin, so that finding the one for a name does not try
// those of ten thousand other rooms. The zero value is empty.
type policySet struct {
	byName map[string]*Policy
	// byPrefix has each list in order of precedence.
	byPrefix map[string][]*Policy
	// lengths counts the prefixes of each length.
	lengths map[int]int
}

// comparePrecedence puts the policy that wins first.
func comparePrecedence(x, y *Policy) int {
	return cmp.Or(cmp.Compare(y.Priority, x.Priority), cmp.Compare(x.Name, y.Name))
}

// add takes a policy whose name the set does not have.
func (s *policySet) add(p *Policy) {
	if s.byName == nil {
		*s = policySet{byName: map[string]*Policy{}, byPrefix: map[string][]*Policy{}, lengths: map[int]int{}}
	}
	s.byName[p.Name] = p
	prefix, _ := p.pattern.Prefix()
	list := s.byPrefix[prefix]
	index, _ := slices.BinarySearchFunc(list, p, comparePrecedence)
	s.byPrefix[prefix] = slices.Insert(list, index, p)
	if len(list) == 0 {
		s.lengths[len(prefix)]++
	}
}

// remove returns the policy that it removed, or nil.
func (s *policySet) remove(name string) *Policy {
	p := s.byName[name]
	if p == nil {
		return nil
	}
	delete(s.byName, name)
	prefix, _ := p.pattern.Prefix()
	list := s.byPrefix[prefix]
	if len(list) > 1 {
		index, _ := slices.BinarySearchFunc(list, p, comparePrecedence)
		s.byPrefix[prefix] = slices.Delete(list, index, index+1)
		return p
	}
	delete(s.byPrefix, prefix)
	s.lengths[len(prefix)]--
	if s.lengths[len(prefix)] == 0 {
		delete(s.lengths, len(prefix))
	}
	return p
}

// first returns the policy of highest precedence that applies, or nil. It asks
// only about policies whose patterns may match the name.
func (s *policySet) first(name string, applies func(*Policy) bool) (best *Policy) {
	for length := range s.lengths {
		if length > len(name) {
			continue
		}
		for _, p := range s.byPrefix[name[:length]] {
			if best != nil && comparePrecedence(best, p) < 0 {
				break
			}
			if applies(p) {
				best = p
				break
			}
		}
	}
	return best
}

// all returns the policies in no order.
func (s *policySet) all() []*Policy { return slices.Collect(maps.Values(s.byName)) }
