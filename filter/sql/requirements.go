package sql

import (
	"maps"
	"slices"

	"github.com/runnel/runnel/filter"
)

// requirementsOf finds the terms without which a condition cannot be true.
// Only equality with text tells a term's spelling: TAGS = 7 also matches 007.
func requirementsOf(c condition) []filter.Requirement {
	switch c := c.(type) {
	case and:
		var all []filter.Requirement
		for _, conjunct := range c {
			all = append(all, requirementsOf(conjunct)...)
		}
		return all
	case or:
		return sharedRequirements(c)
	case *anyTerm:
		if values := requiredTexts(c.each, currentTerm{}); values != nil {
			return []filter.Requirement{{Kind: c.kind, Values: values}}
		}
	default:
		// An empty message ID need not have been stored as a term.
		values := requiredTexts(c, property(filter.PropertyMessageID))
		if values != nil && !slices.Contains(values, "") {
			return []filter.Requirement{{Kind: filter.MessageID, Values: values}}
		}
	}
	return nil
}

// requiredTexts returns the text literals, in order, if the condition is that
// the subject equals one of them.
func requiredTexts(c condition, subject operand) []string {
	switch c := c.(type) {
	case termEqualsText:
		return []string{string(c)}
	case *comparison:
		if v, ok := constantOfType(c.right, filter.Text); ok && c.left == subject && c.relation == equal {
			return []string{string(v.Text)}
		}
	case *membership:
		if c.subject == subject {
			return slices.Sorted(maps.Keys(c.texts))
		}
	}
	return nil
}

// sharedRequirements gives, for each kind that every branch requires, the
// values that any of them accepts.
func sharedRequirements(branches or) []filter.Requirement {
	var unions [filter.Kinds][]string
	var requiring [filter.Kinds]int
	for _, branch := range branches {
		for kind, values := range narrowest(requirementsOf(branch)) {
			if values != nil {
				unions[kind] = append(unions[kind], values...)
				requiring[kind]++
			}
		}
	}
	var shared []filter.Requirement
	for kind, values := range unions {
		if requiring[kind] == len(branches) {
			slices.Sort(values)
			shared = append(shared, filter.Requirement{Kind: filter.Kind(kind), Values: slices.Compact(values)})
		}
	}
	return shared
}

// narrowest picks for each kind the requirement with the fewest values. They
// cannot be intersected, since a message may meet each with a different term.
func narrowest(requirements []filter.Requirement) (values [filter.Kinds][]string) {
	for _, r := range requirements {
		if values[r.Kind] == nil || len(r.Values) < len(values[r.Kind]) {
			values[r.Kind] = r.Values
		}
	}
	return values
}
