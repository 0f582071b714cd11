package streamconnection

import (
	"errors"
	"fmt"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/streamwire"
)

var (
	errPanicked = errors.New("the server failed: see its log")
	errSilent   = errors.New("missed heartbeats")
	// errHangUp is wrapped by the cause of an end that needs no close frame.
	errHangUp = errors.New("closed")
)

func hangUp(reason string) error { return fmt.Errorf("%w: %s", errHangUp, reason) }

// brokenError is a connection that can carry nothing more.
type brokenError struct{ error }

func (e brokenError) Unwrap() error { return e.error }

func isBroken(err error) bool {
	_, broken := errors.AsType[brokenError](err)
	return broken
}

// mistake is a client's error that only this protocol has, with its code.
type mistake struct {
	code streamwire.Code
	text string
}

func (m *mistake) Error() string { return m.text }

func mistakef(code streamwire.Code, format string, arguments ...any) error {
	return &mistake{code, fmt.Sprintf(format, arguments...)}
}

// codeOf returns the code that stands for an error, or for none.
func codeOf(err error) streamwire.Code {
	if err == nil {
		return streamwire.OK
	}
	if m, ok := errors.AsType[*mistake](err); ok {
		return m.code
	}
	_, stalled := errors.AsType[*memory.StallError](err)
	switch kind := refusal.KindOf(err); {
	case errors.Is(err, streamwire.ErrSyntax):
		return streamwire.UnknownFrame
	case errors.Is(err, broker.ErrExists):
		return streamwire.StreamAlreadyExists
	case kind == refusal.NotFound:
		return streamwire.StreamDoesNotExist
	case kind == refusal.Forbidden:
		return streamwire.AccessRefused
	case kind == refusal.NotAllowed:
		return streamwire.VHostAccessFailure
	case kind != 0 || stalled:
		return streamwire.PreconditionFailed
	}
	return streamwire.InternalError
}
