// Package browser lets web pages reach the server: it knows which sites' pages
// are allowed, and turns WebSockets into ordinary connections. It knows nothing of AMQP.
package browser

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Origins are the sites whose pages are allowed. The zero value allows none.
type Origins struct{ allowed []string }

// ParseOrigins takes origins such as https://chat.example. A host that begins
// with *. stands for all the names below it, and * alone for every origin.
func ParseOrigins(origins []string) (Origins, error) {
	var parsed Origins
	for _, origin := range origins {
		normal, err := normalize(strings.TrimSpace(origin))
		if err != nil {
			return Origins{}, err
		}
		parsed.allowed = append(parsed.allowed, normal)
	}
	return parsed, nil
}

var defaultPorts = map[string]string{"http": ":80", "https": ":443"}

// normalize writes an origin as a browser does.
func normalize(origin string) (string, error) {
	if origin == "*" {
		return origin, nil
	}
	text := strings.TrimSuffix(strings.ToLower(origin), "/")
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || text != u.Scheme+"://"+u.Host || strings.Contains(strings.TrimPrefix(u.Host, "*."), "*") {
		return "", fmt.Errorf("invalid origin %q: give a scheme and a host with no path, such as https://chat.example or http://localhost:3000", origin)
	}
	return strings.TrimSuffix(text, defaultPorts[u.Scheme]), nil
}

// Allow reports whether the value of an Origin header names an allowed site.
func (o Origins) Allow(origin string) bool {
	origin = strings.ToLower(origin)
	return slices.ContainsFunc(o.allowed, func(allowed string) bool {
		prefix, suffix, wild := strings.Cut(allowed, "*")
		if !wild {
			return origin == allowed
		}
		rest, found := strings.CutPrefix(origin, prefix)
		return found && len(rest) > len(suffix) && strings.HasSuffix(rest, suffix)
	})
}
