// Package sql compiles SQL conditions, such as
//
//	amount > 100 AND TAGS IN ('paid', 'shipped')
//
// into message filters. The language is described in docs/sql.md.
package sql

import (
	"slices"
	"time"

	"github.com/runnel/runnel/filter"
)

const (
	// maxConditionBytes bounds the work and memory that one filter can cost.
	maxConditionBytes = 16 << 10
	// maxNesting bounds parentheses, NOTs and signs, and with them the stack:
	// nothing else makes parsing or evaluation recurse.
	maxNesting = 64
)

// Compile returns a filter that matches the messages for which the condition is
// true. UTC() stands for now. The filter's Match does not allocate. Any error
// is an [*Error].
func Compile(condition string, now time.Time) (filter.Filter, error) {
	root, err := parse(condition, now)
	if err != nil {
		return nil, err
	}
	conjuncts, ok := root.(and)
	if !ok {
		conjuncts = and{root}
	}
	return &program{conjuncts: conjuncts, requirements: requirementsOf(root)}, nil
}

// A program is a compiled condition.
type program struct {
	conjuncts    and
	requirements []filter.Requirement
}

// Match stops at the first conjunct that is not true. An AND must go on to tell
// false from unknown, but at the top both mean the same.
func (p *program) Match(message filter.Fields) bool {
	for _, conjunct := range p.conjuncts {
		if conjunct.test(scope{message: message}) != yes {
			return false
		}
	}
	return true
}

// Requirements returns a copy, so that no caller can change the filter.
func (p *program) Requirements() []filter.Requirement {
	requirements := slices.Clone(p.requirements)
	for i := range requirements {
		requirements[i].Values = slices.Clone(requirements[i].Values)
	}
	return requirements
}
