package sql

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken       tokenKind = iota
	wordToken                // a keyword or a bare name, dots included
	bracketedToken           // [any-name]
	textToken
	numberToken
	symbolToken // an operator, or any character that starts nothing else
)

type token struct {
	kind   tokenKind
	offset int    // in bytes
	source string // as written
	// spelling is what keywords and operators are matched against: a word in
	// upper case, or a symbol. It is empty for other kinds.
	spelling string
}

// content returns a text or a bracketed name without its delimiters, which are
// doubled to stand for themselves.
func (t token) content() string {
	last := len(t.source) - 1
	opener, content, closer := t.source[:1], t.source[1:last], t.source[last:]
	if opener != closer {
		content = strings.ReplaceAll(content, opener+opener, opener)
	}
	return strings.ReplaceAll(content, closer+closer, closer)
}

// A scanner reads tokens one at a time. It remembers its first error and yields
// only the end from then on, so that the parser unwinds without checking.
type scanner struct {
	source string
	token  token // the next to be consumed
	err    *Error
}

func newScanner(source string) scanner {
	s := scanner{source: source}
	if len(source) > maxConditionBytes {
		s.err = newError(source, characterStart(source, maxConditionBytes),
			fmt.Sprintf("at most %d bytes", maxConditionBytes), fmt.Sprint(len(source)))
	} else if offset := firstInvalidByte(source); offset >= 0 {
		s.err = newError(source, offset, "UTF-8", fmt.Sprintf("the byte %#x", source[offset]))
	}
	s.advance()
	return s
}

// fail records that something else was expected in place of a token.
func (s *scanner) fail(at token, expected string) {
	if s.err == nil {
		s.err = newError(s.source, at.offset, expected, excerpt(at.source))
	}
	s.token = token{}
}

// accept consumes the keyword or symbol if it comes next.
func (s *scanner) accept(spelling string) bool {
	if s.token.spelling != spelling {
		return false
	}
	s.advance()
	return true
}

// expect consumes the keyword or symbol, which must come next.
func (s *scanner) expect(spelling, expected string) {
	if !s.accept(spelling) {
		s.fail(s.token, expected)
	}
}

// advance consumes the next token and returns it.
func (s *scanner) advance() token {
	consumed := s.token
	if s.err != nil {
		return consumed
	}
	rest := strings.TrimLeftFunc(s.source[consumed.offset+len(consumed.source):], unicode.IsSpace)
	kind, length, lacking := measure(rest)
	s.token = token{kind: kind, offset: len(s.source) - len(rest), source: rest[:length]}
	switch {
	case lacking != "":
		s.fail(s.token, lacking)
	case kind == wordToken:
		s.token.spelling = strings.Map(upperASCII, s.token.source)
	case kind == symbolToken:
		s.token.spelling = s.token.source
	}
	return consumed
}

// measure finds the token that starts the source. If it is malformed, lacking
// says what was expected.
func measure(source string) (kind tokenKind, length int, lacking string) {
	first, size := utf8.DecodeRuneInString(source)
	switch {
	case source == "":
		return endToken, 0, ""
	case first == '\'' || first == '"':
		length, lacking = measureDelimited(source, source[0])
		return textToken, length, lacking
	case first == '[':
		length, lacking = measureDelimited(source, ']')
		return bracketedToken, length, lacking
	case first == '_' || unicode.IsLetter(first):
		return wordToken, measureWord(source), ""
	case isDigit(source[0]) || first == '.' && len(source) > 1 && isDigit(source[1]):
		return numberToken, measureNumber(source), ""
	}
	for _, symbol := range [...]string{"<>", "!=", "<=", ">="} {
		if strings.HasPrefix(source, symbol) {
			return symbolToken, len(symbol), ""
		}
	}
	return symbolToken, size, ""
}

func measureDelimited(source string, closer byte) (length int, lacking string) {
	for i := 1; i < len(source); i++ {
		if source[i] != closer {
			continue
		}
		i++
		if i == len(source) || source[i] != closer {
			return i, ""
		}
	}
	return len(source), "a closing " + string(closer)
}

// measureWord takes in marks too: many scripts cannot spell a word without them.
func measureWord(source string) int {
	return len(source) - len(strings.TrimLeftFunc(source, func(character rune) bool {
		return character == '_' || character == '.' || unicode.In(character, unicode.Letter, unicode.Digit, unicode.Mark)
	}))
}

// measureNumber takes in whatever touches the digits, so that 10ms is refused
// as one bad number and not read as a number and a name.
func measureNumber(source string) int {
	length := measureWord(source)
	rest := source[length:]
	if upperASCII(rune(source[length-1])) == 'E' && (strings.HasPrefix(rest, "+") || strings.HasPrefix(rest, "-")) {
		length += 1 + measureWord(rest[1:])
	}
	return length
}

func isDigit(character byte) bool { return '0' <= character && character <= '9' }

// upperASCII leaves other scripts alone, or the name ın would be the keyword IN.
func upperASCII(character rune) rune {
	if 'a' <= character && character <= 'z' {
		return character - 'a' + 'A'
	}
	return character
}

// characterStart returns the offset of the character that holds a byte.
func characterStart(source string, offset int) int {
	for offset > 0 && !utf8.RuneStart(source[offset]) {
		offset--
	}
	return offset
}

// firstInvalidByte returns the offset at which the source stops being UTF-8, or -1.
func firstInvalidByte(source string) int {
	for offset, character := range source {
		if character == utf8.RuneError && !strings.HasPrefix(source[offset:], string(utf8.RuneError)) {
			return offset
		}
	}
	return -1
}
