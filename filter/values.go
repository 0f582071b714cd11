package filter

import (
	"bytes"
	"errors"
	"slices"
	"strings"
)

// Having returns a filter that matches exactly the messages that meet the requirement.
func Having(requirement Requirement) Filter {
	requirement.Values = slices.Clone(requirement.Values)
	values := make(map[string]struct{}, len(requirement.Values))
	for _, value := range requirement.Values {
		values[value] = struct{}{}
	}
	return &valueSet{requirement, values}
}

type valueSet struct {
	requirement Requirement
	values      map[string]struct{}
}

func (s *valueSet) Match(message Fields) bool {
	terms := message.Terms(s.requirement.Kind)
	for _, term := range terms {
		if _, found := s.values[string(term)]; found {
			return true
		}
	}
	return len(terms) == 0 && s.requirement.OrNone
}

func (s *valueSet) Requirements() []Requirement { return []Requirement{s.requirement} }

// Prefix returns a filter that matches messages with a term of the kind that
// begins with the prefix. Summaries hold hashes, so it cannot skip data.
func Prefix(kind Kind, prefix string) Filter { return &prefixed{kind, []byte(prefix)} }

type prefixed struct {
	kind   Kind
	prefix []byte
}

func (p *prefixed) Match(message Fields) bool {
	for _, term := range message.Terms(p.kind) {
		if bytes.HasPrefix(term, p.prefix) {
			return true
		}
	}
	return false
}

func (*prefixed) Requirements() []Requirement { return nil }

// ParseTags reads an expression such as "TagA || TagC" into the filter values
// that it names, sorted. It returns none for "*" or an empty expression, which
// mean every message.
func ParseTags(expression string) ([]string, error) {
	if trimmed := strings.TrimSpace(expression); trimmed == "" || trimmed == "*" {
		return nil, nil
	}
	var tags []string
	for piece := range strings.SplitSeq(expression, "||") {
		if tag := strings.TrimSpace(piece); strings.Trim(tag, "|") != "" {
			tags = append(tags, tag)
		}
	}
	if len(tags) == 0 {
		return nil, errors.New("it has separators but no tag")
	}
	slices.Sort(tags)
	return slices.Compact(tags), nil
}
