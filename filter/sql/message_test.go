package sql_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/filter/sql"
)

var now = time.UnixMilli(1_700_000_000_000)

// A message implements [filter.Fields] without allocating.
type message struct {
	headers    []namedValue
	properties [filter.PropertySubject + 1]filter.Value
	terms      [filter.Kinds][][]byte
}

type namedValue struct {
	name  string
	value filter.Value
}

func (m *message) Header(name string) filter.Value {
	for i := range m.headers {
		if m.headers[i].name == name {
			return m.headers[i].value
		}
	}
	return filter.Value{}
}

func (m *message) Property(property filter.Property) filter.Value { return m.properties[property] }

func (m *message) Terms(kind filter.Kind) [][]byte { return m.terms[kind] }

var (
	kindNames     = []string{"TAGS", "KEYS", "p.message_id"}
	propertyNames = []string{
		"p.message_id", "p.correlation_id", "p.content_type", "p.content_encoding", "p.reply_to",
		"p.type", "p.user_id", "p.app_id", "p.priority", "p.creation_time", "p.subject",
	}
)

// with sets a header or a property, or adds to TAGS or KEYS.
func (m *message) with(name string, value filter.Value) *message {
	kind, property := slices.Index(kindNames, name), slices.Index(propertyNames, name)
	if kind >= 0 {
		m.terms[kind] = append(m.terms[kind], value.Text)
	}
	if property >= 0 {
		m.properties[property] = value
	}
	if kind < 0 && property < 0 {
		m.headers = append(m.headers, namedValue{name, value})
	}
	return m
}

func (m *message) meets(requirement filter.Requirement) bool {
	return slices.ContainsFunc(m.terms[requirement.Kind], func(term []byte) bool {
		return slices.Contains(requirement.Values, string(term))
	})
}

// A recorder notes which fields are read.
type recorder struct {
	*message
	reads bytes.Buffer
}

func (r *recorder) Header(name string) filter.Value {
	fmt.Fprintln(&r.reads, name)
	return r.message.Header(name)
}

func (r *recorder) Property(property filter.Property) filter.Value {
	fmt.Fprintln(&r.reads, propertyNames[property])
	return r.message.Property(property)
}

func (r *recorder) Terms(kind filter.Kind) [][]byte {
	fmt.Fprintln(&r.reads, kindNames[kind])
	return r.message.Terms(kind)
}

func text(v string) filter.Value   { return filter.Value{Type: filter.Text, Text: []byte(v)} }
func integer(v int64) filter.Value { return filter.Value{Type: filter.Integer, Integer: v} }
func float(v float64) filter.Value { return filter.Value{Type: filter.Float, Float: v} }
func boolean(v bool) filter.Value  { return filter.Value{Type: filter.Boolean, Boolean: v} }

func compile(t testing.TB, condition string) filter.Filter {
	t.Helper()
	compiled, err := sql.Compile(condition, now)
	if err != nil {
		t.Fatalf("%.200s: %v", condition, err)
	}
	return compiled
}

type truth string

const (
	yes     truth = "true"
	no      truth = "false"
	unknown truth = "unknown"
)

// judge tells false from unknown by whether the condition's negation matches.
func judge(t testing.TB, condition string) func(*message) truth {
	t.Helper()
	plain, negated := compile(t, condition), compile(t, "NOT ("+condition+")")
	return func(m *message) truth {
		switch {
		case plain.Match(m):
			return yes
		case negated.Match(m):
			return no
		}
		return unknown
	}
}
