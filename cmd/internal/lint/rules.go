//go:build ruleguard

// Package lint holds the project's own rules, which .golangci.yml gives to gocritic.
package lint

import "github.com/quasilyte/go-ruleguard/dsl"

// An assignment to existing state is easy to miss in a condition.
func headerOnlyDeclares(m dsl.Matcher) {
	m.Match(
		`if $*_ = $*_; $_ { $*_ }`,
		`if $*_ = $*_; $_ { $*_ } else { $*_ }`,
		`if $*_ = $*_; $_ { $*_ } else if $*_ { $*_ }`,
		`switch $*_ = $*_; { $*_ }`,
		`switch $*_ = $*_; $_ { $*_ }`,
	).Report("a header may only declare: assign on a line of its own")
}
