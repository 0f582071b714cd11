package sql

import (
	"bytes"
	"unicode/utf8"

	"github.com/runnel/runnel/filter"
)

// These stand where a character could, and equal none.
const (
	noEscape     rune = -1
	anyCharacter rune = -2
)

// maxRetriedCharacters is the longest segment that is searched for by trying
// each place in turn. That costs its length times the text's at worst, so a
// longer one gets an [automaton].
const maxRetriedCharacters = 32

type like struct {
	subject operand
	pattern pattern
}

func (l *like) test(s scope) truth {
	subject := l.subject.value(s)
	if subject.Type != filter.Text {
		return unknown
	}
	return truthOf(l.pattern.matches(subject.Text))
}

// A pattern is the segments around the % signs of a LIKE pattern: at least one.
// In the text that it is matched against, a byte that is not UTF-8 counts as
// one character.
type pattern []segment

// compilePattern fails if the source ends in the middle of an escape.
func compilePattern(source string, escape rune) (compiled pattern, ok bool) {
	var characters []rune
	escaped := false
	for _, character := range source {
		switch {
		case escaped:
			characters, escaped = append(characters, character), false
		case character == escape:
			escaped = true
		case character == '%':
			compiled, characters = append(compiled, newSegment(characters)), nil
		case character == '_':
			characters = append(characters, anyCharacter)
		default:
			characters = append(characters, character)
		}
	}
	return append(compiled, newSegment(characters)), !escaped
}

// matches pins the first and last segments to the ends of the text, and takes
// each other one at its leftmost place. That leaves the most room for the rest,
// so no choice is ever undone.
func (p pattern) matches(text []byte) bool {
	text, ok := p[0].cutPrefix(text)
	last := len(p) - 1
	if last == 0 {
		return ok && len(text) == 0
	}
	for i := 1; ok && i < last; i++ {
		text, ok = p[i].cutThrough(text)
	}
	return ok && p[last].ends(text)
}

// A segment matches a fixed number of characters.
type segment struct {
	characters int
	// literals are what lies around its _ signs: at least one, maybe empty.
	literals  [][]byte
	automaton *automaton
}

func newSegment(characters []rune) segment {
	s := segment{characters: len(characters), literals: [][]byte{nil}}
	for _, character := range characters {
		if character == anyCharacter {
			s.literals = append(s.literals, nil)
			continue
		}
		literal := &s.literals[len(s.literals)-1]
		*literal = utf8.AppendRune(*literal, character)
	}
	if len(s.literals) > 1 && len(characters) > maxRetriedCharacters {
		s.automaton = newAutomaton(characters)
	}
	return s
}

// cutPrefix returns what follows the segment, if the text starts with it.
func (s *segment) cutPrefix(text []byte) (rest []byte, ok bool) {
	text, ok = bytes.CutPrefix(text, s.literals[0])
	for _, literal := range s.literals[1:] {
		if !ok || len(text) == 0 {
			return nil, false
		}
		text, ok = bytes.CutPrefix(afterCharacter(text), literal)
	}
	return text, ok
}

// cutThrough returns what follows the segment's first occurrence in the text.
func (s *segment) cutThrough(text []byte) (rest []byte, ok bool) {
	if s.automaton != nil {
		return s.automaton.cutThrough(text)
	}
	for {
		start := bytes.Index(text, s.literals[0])
		if start < 0 {
			return nil, false
		}
		rest, ok = s.cutPrefix(text[start:])
		if ok || len(text) == 0 {
			return rest, ok
		}
		text = afterCharacter(text[start:])
	}
}

// ends reports whether the text ends with the segment.
func (s *segment) ends(text []byte) bool {
	if len(s.literals) == 1 {
		return bytes.HasSuffix(text, s.literals[0])
	}
	start := len(text)
	for range s.characters {
		_, size := utf8.DecodeLastRune(text[:start])
		start -= size
	}
	_, ok := s.cutPrefix(text[start:])
	return ok
}

func afterCharacter(text []byte) []byte {
	_, size := utf8.DecodeRune(text)
	return text[size:]
}
