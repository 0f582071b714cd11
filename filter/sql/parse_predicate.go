package sql

import (
	"bytes"
	"unicode/utf8"

	"github.com/runnel/runnel/filter"
)

// A predicate is a test as written, before it is known whether it applies to
// one value or to each of TAGS or KEYS.
type predicate struct {
	plain    condition // without the negation of <>, NOT IN and the like
	negated  bool
	operands []operand
}

func (p predicate) overValue() condition {
	if p.negated {
		return not{p.plain}
	}
	return p.plain
}

func (p predicate) overTerms(kind filter.Kind) condition {
	some := &anyTerm{kind: kind, each: p.plain, ifNone: unknown}
	if _, ok := p.plain.(present); ok {
		some.ifNone = no
		return predicate{plain: some, negated: p.negated}.overValue()
	}
	if p.negated {
		return &noTerm{some, p.operands}
	}
	return some
}

var (
	relations = map[string]order{
		"=": equal, "<>": equal, "!=": equal,
		"<": less, "<=": less | equal, ">": greater, ">=": greater | equal,
	}
	textRelations = map[string]func(text, part []byte) bool{
		"CONTAINS": bytes.Contains, "STARTSWITH": bytes.HasPrefix, "ENDSWITH": bytes.HasSuffix,
	}
)

// predicate parses what follows the subject of a test, if anything does.
func (p *parser) predicate(subject operand) (predicate, bool) {
	if relation, ok := relations[p.token.spelling]; ok {
		symbol := p.advance().spelling
		other := p.sum()
		return predicate{
			plain:    newComparison(subject, relation, other),
			negated:  symbol == "<>" || symbol == "!=",
			operands: []operand{subject, other},
		}, true
	}
	if p.accept("IS") {
		negated := !p.accept("NOT")
		p.expect("NULL", "NULL or NOT NULL")
		return predicate{plain: present{subject}, negated: negated}, true
	}

	negated := p.accept("NOT")
	var plain condition
	var others []operand
	switch holds := textRelations[p.token.spelling]; {
	case p.accept("BETWEEN"):
		low := p.sum()
		p.expect("AND", "AND and an upper bound")
		high := p.sum()
		plain, others = &between{subject, low, high}, []operand{low, high}
	case p.accept("IN"):
		others = p.list()
		plain = newMembership(subject, others)
	case p.accept("LIKE"):
		plain = &like{subject, p.pattern()}
	case holds != nil:
		p.advance()
		part := p.sum()
		plain, others = &textTest{subject, holds, part}, []operand{part}
	case negated:
		p.fail(p.token, "BETWEEN, IN, LIKE, CONTAINS, STARTSWITH or ENDSWITH")
	default:
		return predicate{}, false
	}
	return predicate{plain: plain, negated: negated, operands: append([]operand{subject}, others...)}, true
}

// list = "(" sum { "," sum } ")"
func (p *parser) list() []operand {
	p.expect("(", "a list in parentheses")
	items := []operand{p.sum()}
	for p.accept(",") {
		items = append(items, p.sum())
	}
	p.expect(")", "a comma or a closing )")
	return items
}

// pattern = text [ ESCAPE text ]
func (p *parser) pattern() pattern {
	written := p.token
	source := p.text("a pattern in quotes")
	escape := noEscape
	if p.accept("ESCAPE") {
		const expected = "one character in quotes"
		at := p.token
		text := p.text(expected)
		if utf8.RuneCountInString(text) != 1 {
			p.fail(at, expected)
		}
		escape, _ = utf8.DecodeRuneInString(text)
	}
	compiled, ok := compilePattern(source, escape)
	if !ok {
		p.fail(written, "a pattern that does not end in its escape character")
	}
	return compiled
}

// text consumes a text literal, which must come next.
func (p *parser) text(expected string) string {
	if p.token.kind != textToken {
		p.fail(p.token, expected)
		return ""
	}
	return p.advance().content()
}
