package auth

import (
	"net/url"
	"strings"
)

// scope is one grant of a token: RIGHT:VHOST/NAME, or RIGHT:VHOST/NAME/ROUTING-KEY.
type scope struct {
	right       Right
	vhost, name glob
	// key is nil if every routing key is allowed.
	key glob
}

// parseScope reads what follows the audience and its dot. As RabbitMQ does, the
// caller passes over a scope that is malformed, which therefore grants nothing.
func parseScope(text string, claims map[string]string) (scope, bool) {
	rightName, rest, _ := strings.Cut(text, ":")
	right, known := map[string]Right{"configure": Configure, "write": Write, "read": Read}[rightName]
	sources := strings.Split(rest, "/")
	if !known || len(sources) < 2 || len(sources) > 3 {
		return scope{}, false
	}
	var globs [3]glob
	for index, source := range sources {
		parsed, err := parseGlob(source, claims)
		if err != nil {
			return scope{}, false
		}
		globs[index] = parsed
	}
	s := scope{right: right, vhost: globs[0], name: globs[1]}
	if len(sources) == 3 && sources[2] != "*" {
		s.key = globs[2]
	}
	return s, true
}

func (s *scope) covers(vhost string, right Right, name string) bool {
	return s.right == right && s.vhost.matches(vhost, vhost) && s.name.matches(name, vhost)
}

// glob matches whole names. Its elements are what stands between the wildcards.
type glob []literal

// literal is text, cut wherever the name of the vhost belongs.
type literal []string

func (l literal) in(vhost string) string { return strings.Join(l, vhost) }

// parseGlob takes * as the wildcard, {vhost} as the vhost, and {CLAIM} as the
// text of that claim. What is percent-encoded, or comes from a claim, is only text.
func parseGlob(source string, claims map[string]string) (glob, error) {
	var parsed glob
	for between := range strings.SplitSeq(source, "*") {
		var pieces literal
		for piece := range strings.SplitSeq(between, "{vhost}") {
			text, err := url.PathUnescape(expand(piece, func(name string) (string, bool) {
				value, found := claims[name]
				return url.PathEscape(value), found
			}))
			if err != nil {
				return nil, err
			}
			pieces = append(pieces, text)
		}
		parsed = append(parsed, pieces)
	}
	return parsed, nil
}

// expand replaces each {NAME} that has a value. It does not look into the values.
func expand(source string, valueOf func(name string) (string, bool)) string {
	var out strings.Builder
	for {
		before, after, opened := strings.Cut(source, "{")
		out.WriteString(before)
		if !opened {
			return out.String()
		}
		name, rest, closed := strings.Cut(after, "}")
		if value, found := valueOf(name); closed && found {
			out.WriteString(value)
			source = rest
		} else {
			out.WriteByte('{')
			source = after
		}
	}
}

func (g glob) matches(name, vhost string) bool {
	rest, found := strings.CutPrefix(name, g[0].in(vhost))
	if !found || len(g) == 1 {
		return found && rest == ""
	}
	for _, middle := range g[1 : len(g)-1] {
		_, rest, found = strings.Cut(rest, middle.in(vhost))
		if !found {
			return false
		}
	}
	return strings.HasSuffix(rest, g[len(g)-1].in(vhost))
}
