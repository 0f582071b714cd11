package pattern

import (
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// Prefix returns text with which every matching name begins, which may be empty.
// If whole is set, no other name than that text matches.
func (p Pattern) Prefix() (text string, whole bool) { return p.start.text, p.start.whole }

// start is what an expression requires at the start of a name.
type start struct {
	text string
	// whole is set for the form ^text$, and sufficient for the form ^text.
	whole, sufficient bool
}

// startOf takes an expression that Go's engine can read.
func startOf(expression *syntax.Regexp) start {
	parts := sequence(nil, expression)
	if len(parts) == 0 || parts[0].Op != syntax.OpBeginText {
		return start{}
	}
	var text strings.Builder
	for parts = parts[1:]; len(parts) > 0 && isPlainText(parts[0]); parts = parts[1:] {
		text.WriteString(string(parts[0].Rune))
	}
	return start{text: text.String(), whole: len(parts) == 1 && parts[0].Op == syntax.OpEndText, sufficient: len(parts) == 0}
}

// sequence appends the parts that must match one after another.
func sequence(parts []*syntax.Regexp, expression *syntax.Regexp) []*syntax.Regexp {
	if expression.Op != syntax.OpConcat && expression.Op != syntax.OpCapture {
		return append(parts, expression)
	}
	for _, part := range expression.Sub {
		parts = sequence(parts, part)
	}
	return parts
}

// isPlainText leaves out the replacement character, which also matches any byte that is not UTF-8.
func isPlainText(part *syntax.Regexp) bool {
	return part.Op == syntax.OpLiteral && part.Flags&syntax.FoldCase == 0 && !strings.ContainsRune(string(part.Rune), utf8.RuneError)
}
