package sql

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxExcerptBytes bounds how much of the condition an error repeats, so that
// the error fits in the text of an AMQP close.
const maxExcerptBytes = 24

// An Error describes the first fault in a condition. Its text is at most 150
// bytes of printable UTF-8, whatever the condition holds.
type Error struct {
	// Position counts characters from 1. It is one past the last character if
	// the condition ends too soon.
	Position int

	expected, found string
}

// Error gives the position, what was expected there and what was found.
func (e *Error) Error() string {
	return fmt.Sprintf("position %d: expected %s, found %s", e.Position, e.expected, e.found)
}

// newError reports a fault at a byte offset of the source.
func newError(source string, offset int, expected, found string) *Error {
	return &Error{Position: utf8.RuneCountInString(source[:offset]) + 1, expected: expected, found: found}
}

// excerpt quotes the start of a piece of source. Characters that would be
// invisible, or could forge a log line, are shown by number.
func excerpt(source string) string {
	if source == "" {
		return "the end"
	}
	var shown strings.Builder
	for _, character := range source {
		form := string(character)
		if !unicode.IsPrint(character) {
			form = fmt.Sprintf("<%U>", character)
		}
		if shown.Len()+len(form) > maxExcerptBytes {
			shown.WriteString("...")
			break
		}
		shown.WriteString(form)
	}
	return `"` + shown.String() + `"`
}
