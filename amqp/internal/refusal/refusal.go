// Package refusal holds the errors that are a client's own doing. They say what
// kind of mistake was made; each protocol turns that into its code.
package refusal

import (
	"errors"
	"fmt"
)

// Kind is a kind of mistake.
type Kind uint8

// The kinds. The zero Kind is that of an error that is not a refusal.
const (
	// Invalid is a bad value, or a request that the present state rules out.
	Invalid Kind = iota + 1
	NotFound
	// Forbidden is a missing permission, or something reserved.
	Forbidden
	// Locked is the use of another connection's exclusive queue.
	Locked
	// InUse is a change that must wait until consumers have left.
	InUse
	Unsupported
	// NotAllowed is a vhost that the user may not open, or a limit on a connection.
	NotAllowed
)

type refusal struct {
	kind Kind
	text string
}

func (r *refusal) Error() string { return r.text }

// Errorf returns a refusal of that kind.
func (k Kind) Errorf(format string, arguments ...any) error {
	return &refusal{k, fmt.Sprintf(format, arguments...)}
}

// KindOf returns the kind of the refusal that err wraps, or 0.
func KindOf(err error) Kind {
	if found, ok := errors.AsType[*refusal](err); ok {
		return found.kind
	}
	return 0
}
