// Package pattern matches names against the regular expressions that users
// write in permissions, policies and queries. RabbitMQ's are Perl's, so they
// may look ahead and behind.
package pattern

import (
	"regexp"
	"time"

	"github.com/dlclark/regexp2"
)

// maxBacktrackTime is how long a pattern may try one name before it counts as no match.
const maxBacktrackTime = 250 * time.Millisecond

// Pattern is a compiled regular expression. It is safe for concurrent use.
type Pattern struct {
	source  string
	matches func(name string) bool
}

// Compile prefers Go's engine, which takes linear time. Only what that cannot
// express, such as ^(?!amq\.).*, is matched by backtracking.
func Compile(source string) (Pattern, error) {
	if source == ".*" {
		return Pattern{source, func(string) bool { return true }}, nil
	}
	if linear, err := regexp.Compile(source); err == nil {
		return Pattern{source, linear.MatchString}, nil
	}
	backtracking, err := regexp2.Compile(source, regexp2.RE2)
	if err != nil {
		return Pattern{}, err
	}
	backtracking.MatchTimeout = maxBacktrackTime
	return Pattern{source, func(name string) bool {
		matched, err := backtracking.MatchString(name)
		return matched && err == nil
	}}, nil
}

// Matches reports whether the pattern occurs anywhere in the name.
func (p Pattern) Matches(name string) bool { return p.matches(name) }

// String returns the expression as it was written.
func (p Pattern) String() string { return p.source }
