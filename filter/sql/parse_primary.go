package sql

import (
	"errors"
	"strconv"
	"strings"

	"github.com/runnel/runnel/filter"
)

var (
	termKinds = map[string]filter.Kind{"TAGS": filter.FilterValue, "KEYS": filter.Key}

	properties = map[string]filter.Property{
		"message_id":       filter.PropertyMessageID,
		"correlation_id":   filter.PropertyCorrelationID,
		"content_type":     filter.PropertyContentType,
		"content_encoding": filter.PropertyContentEncoding,
		"reply_to":         filter.PropertyReplyTo,
		"type":             filter.PropertyType,
		"user_id":          filter.PropertyUserID,
		"app_id":           filter.PropertyAppID,
		"priority":         filter.PropertyPriority,
		"creation_time":    filter.PropertyCreationTime,
		"subject":          filter.PropertySubject,
	}
)

// primary = "(" disjunction ")" | literal | name | UTC "(" ")"
func (p *parser) primary() operand {
	switch {
	case p.token.spelling == "(":
		inside := p.nested(p.disjunction)
		p.expect(")", "an operator or a closing )")
		return inside
	case p.token.kind == textToken:
		return textConstant(p.advance().content())
	case p.token.kind == numberToken:
		return p.number("")
	case p.token.kind == bracketedToken && p.token.content() != "":
		return header(p.advance().content())
	case p.token.kind == wordToken:
		return p.word()
	}
	p.fail(p.token, "a name or a value")
	return nil
}

func (p *parser) number(sign string) operand {
	literal := sign + p.token.source
	whole, wholeErr := strconv.ParseInt(literal, 10, 64)
	fractional, fractionalErr := strconv.ParseFloat(literal, 64)
	switch {
	case wholeErr == nil:
		p.advance()
		return integerConstant(whole)
	// Go also reads hexadecimal and underscores, which SQL does not have.
	case errors.Is(fractionalErr, strconv.ErrSyntax) || strings.ContainsAny(literal, "xX_"):
		p.fail(p.token, "a number such as 12, 1.5 or 2e6")
	case !strings.ContainsAny(literal, ".eE"):
		// Rounding would make it equal to its neighbours.
		p.fail(p.token, "an integer that fits in 64 bits")
	case fractionalErr != nil:
		p.fail(p.token, "a number below 1.8e308")
	default:
		p.advance()
		return &constant{floatValue(fractional)}
	}
	return nil
}

func (p *parser) word() operand {
	switch p.token.spelling {
	case "TRUE", "FALSE":
		return booleanConstant(p.advance().spelling == "TRUE")
	case "NULL":
		p.fail(p.token, "a name or a value (use IS NULL or IS NOT NULL)")
		return nil
	case "AND", "OR", "NOT", "IS", "BETWEEN", "IN", "LIKE", "ESCAPE":
		p.fail(p.token, "a name or a value")
		return nil
	}
	if qualifier, name, ok := strings.Cut(p.token.source, "."); ok {
		return p.qualified(qualifier, name)
	}
	word := p.advance()
	if p.token.spelling == "(" {
		return p.call(word)
	}
	if kind, ok := termKinds[word.source]; ok {
		p.mentions = append(p.mentions, mention{token: word, kind: kind})
		return currentTerm{}
	}
	return header(word.source)
}

func (p *parser) call(function token) operand {
	if function.spelling != "UTC" {
		p.fail(function, "UTC, the only function")
	}
	p.advance()
	p.expect(")", "a closing )")
	return integerConstant(p.now.UnixMilli())
}

// qualified resolves the word with a dot that comes next. Besides properties,
// it reads RabbitMQ's spellings of a header and of the priority.
func (p *parser) qualified(qualifier, name string) operand {
	expected := "brackets around a header name with a dot"
	switch strings.Map(upperASCII, qualifier) {
	case "P", "PROPERTIES":
		if known, ok := properties[name]; ok {
			p.advance()
			return property(known)
		}
		expected = "a property such as p.message_id, p.type or p.subject"
	case "H", "HEADER":
		if name == "priority" {
			p.advance()
			return property(filter.PropertyPriority)
		}
	case "A", "APPLICATION_PROPERTIES":
		if name != "" && !strings.Contains(name, ".") {
			p.advance()
			return header(name)
		}
	}
	p.fail(p.token, expected)
	return nil
}
