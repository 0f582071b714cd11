package sql

import (
	"fmt"
	"time"

	"github.com/runnel/runnel/filter"
)

// A parser descends the grammar, a method for each rule, and builds the tree
// that is evaluated. Every rule yields an operand, since only what follows a
// closing parenthesis tells whether it held a value or a condition.
type parser struct {
	scanner
	now      time.Time
	nesting  int
	mentions []mention
}

// A mention is one use of TAGS or KEYS.
type mention struct {
	token token
	kind  filter.Kind
	bound bool // to the test that ranges over its values
}

func parse(source string, now time.Time) (condition, *Error) {
	p := parser{scanner: newScanner(source), now: now}
	root := p.asCondition(p.disjunction())
	if p.token.kind != endToken {
		p.fail(p.token, "an operator or the end")
	}
	return root, p.err
}

// asCondition takes what has just been parsed as a condition.
func (p *parser) asCondition(parsed operand) condition {
	switch parsed := parsed.(type) {
	case outcome:
		return parsed.condition
	case header:
		return newComparison(parsed, equal, booleanConstant(true))
	case *constant:
		if parsed.Type == filter.Boolean {
			return newComparison(parsed, equal, booleanConstant(true))
		}
	}
	p.fail(p.token, "a test such as =, IN or LIKE")
	return nil
}

// nested consumes a token that opens a level of nesting, and parses what is inside.
func (p *parser) nested(inside func() operand) operand {
	if p.nesting == maxNesting {
		p.fail(p.token, fmt.Sprintf("at most %d levels of nesting", maxNesting))
		return nil
	}
	p.advance()
	p.nesting++
	defer func() { p.nesting-- }()
	return inside()
}

// disjunction = conjunction { OR conjunction }
func (p *parser) disjunction() operand { return parseChain[or](p, "OR", p.conjunction) }

// conjunction = negation { AND negation }
func (p *parser) conjunction() operand { return parseChain[and](p, "AND", p.negation) }

// parseChain parses links joined by a keyword into one flat list, so that the
// length of a chain costs no stack.
func parseChain[Chain interface {
	and | or
	condition
}](p *parser, keyword string, link func() operand) operand {
	first := link()
	if p.token.spelling != keyword {
		return first
	}
	chain := Chain{p.asCondition(first)}
	for p.accept(keyword) {
		chain = append(chain, p.asCondition(link()))
	}
	return outcome{chain}
}

// negation = NOT negation | test
func (p *parser) negation() operand {
	if p.token.spelling == "NOT" {
		return outcome{not{p.asCondition(p.nested(p.negation))}}
	}
	return p.test()
}

// test = sum [ predicate ]
func (p *parser) test() operand {
	firstMention := len(p.mentions)
	subject := p.sum()
	parsed, ok := p.predicate(subject)
	if !ok {
		return subject
	}
	if kind, ok := p.bind(p.mentions[firstMention:]); ok {
		return outcome{parsed.overTerms(kind)}
	}
	return outcome{parsed.overValue()}
}

// bind returns the kind of term that a test with these mentions ranges over, if
// any. Such a test may hold no other mention: each would multiply its cost.
func (p *parser) bind(mentions []mention) (filter.Kind, bool) {
	for i := range mentions {
		if mentions[i].bound {
			continue
		}
		if len(mentions) > 1 {
			p.fail(mentions[1].token, "TAGS or KEYS only once in a test")
		}
		mentions[i].bound = true
		return mentions[i].kind, true
	}
	return 0, false
}

// sum = product { ( + | - ) product }
func (p *parser) sum() operand { return p.arithmetic(additive, p.product) }

// product = signed { ( * | / | % ) signed }
func (p *parser) product() operand { return p.arithmetic(multiplicative, p.signed) }

var (
	additive       = map[string]operation{"+": add, "-": subtract}
	multiplicative = map[string]operation{"*": multiply, "/": divide, "%": remainder}
)

func (p *parser) arithmetic(operations map[string]operation, next func() operand) operand {
	first := next()
	var steps []step
	for operations[p.token.spelling] != nil {
		apply := operations[p.advance().spelling]
		steps = append(steps, step{apply, next()})
	}
	return newArithmetic(first, steps...)
}

// signed = ( + | - ) signed | primary
func (p *parser) signed() operand {
	sign := p.token.spelling
	if additive[sign] == nil {
		return p.primary()
	}
	return p.nested(func() operand {
		if p.token.kind == numberToken {
			// The lowest integer is in range only together with its sign.
			return p.number(sign)
		}
		return newArithmetic(integerConstant(0), step{additive[sign], p.signed()})
	})
}
