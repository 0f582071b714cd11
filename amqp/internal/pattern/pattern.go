// Package pattern matches names against the regular expressions that users
// write in permissions, policies and queries. RabbitMQ's are Perl's, so they
// may look ahead and behind.
package pattern

import (
	"regexp"
	"regexp/syntax"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
)

// maxBacktrackTime is how long a pattern may try one name before it counts as no match.
const maxBacktrackTime = 250 * time.Millisecond

// Pattern is a compiled regular expression. It is safe for concurrent use.
type Pattern struct {
	source  string
	matches func(name string) bool
	start   start
}

// Compile prefers Go's engine, which takes linear time. Only what that cannot
// express, such as ^(?!amq\.).*, is matched by backtracking.
func Compile(source string) (Pattern, error) {
	if source == ".*" {
		return Pattern{source: source, matches: func(string) bool { return true }}, nil
	}
	if expression, err := syntax.Parse(source, syntax.Perl); err == nil {
		return compileLinear(source, startOf(expression))
	}
	backtracking, err := regexp2.Compile(source, regexp2.RE2)
	if err != nil {
		return Pattern{}, err
	}
	backtracking.MatchTimeout = maxBacktrackTime
	return Pattern{source: source, matches: func(name string) bool {
		matched, err := backtracking.MatchString(name)
		return matched && err == nil
	}}, nil
}

// compileLinear needs no engine for plain text.
func compileLinear(source string, s start) (Pattern, error) {
	p := Pattern{source: source, start: s}
	switch {
	case s.whole:
		p.matches = func(name string) bool { return name == s.text }
	case s.sufficient:
		p.matches = func(name string) bool { return strings.HasPrefix(name, s.text) }
	default:
		linear, err := regexp.Compile(source)
		if err != nil {
			return Pattern{}, err
		}
		p.matches = linear.MatchString
	}
	return p, nil
}

// Matches reports whether the pattern occurs anywhere in the name.
func (p Pattern) Matches(name string) bool { return p.matches(name) }

// String returns the expression as it was written.
func (p Pattern) String() string { return p.source }
