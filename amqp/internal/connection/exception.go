package connection

import (
	"errors"
	"fmt"
	"strings"

	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// replyCode is the code of a close or a return.
type replyCode uint16

const (
	contentTooLarge    replyCode = 311
	noRoute            replyCode = 312
	connectionForced   replyCode = 320
	accessRefused      replyCode = 403
	notFound           replyCode = 404
	resourceLocked     replyCode = 405
	preconditionFailed replyCode = 406
	frameError         replyCode = 501
	syntaxError        replyCode = 502
	commandInvalid     replyCode = 503
	channelError       replyCode = 504
	unexpectedFrame    replyCode = 505
	resourceError      replyCode = 506
	notAllowed         replyCode = 530
	notImplemented     replyCode = 540
	internalError      replyCode = 541
)

var replyNames = map[replyCode]string{
	contentTooLarge: "CONTENT_TOO_LARGE", noRoute: "NO_ROUTE", connectionForced: "CONNECTION_FORCED",
	accessRefused: "ACCESS_REFUSED", notFound: "NOT_FOUND", resourceLocked: "RESOURCE_LOCKED", preconditionFailed: "PRECONDITION_FAILED",
	frameError: "FRAME_ERROR", syntaxError: "SYNTAX_ERROR", commandInvalid: "COMMAND_INVALID", channelError: "CHANNEL_ERROR",
	unexpectedFrame: "UNEXPECTED_FRAME", resourceError: "RESOURCE_ERROR", notAllowed: "NOT_ALLOWED",
	notImplemented: "NOT_IMPLEMENTED", internalError: "INTERNAL_ERROR",
}

var refusalCodes = map[refusal.Kind]replyCode{
	refusal.Invalid: preconditionFailed, refusal.InUse: preconditionFailed, refusal.NotFound: notFound,
	refusal.Forbidden: accessRefused, refusal.Locked: resourceLocked,
	refusal.Unsupported: notImplemented, refusal.NotAllowed: notAllowed,
}

// closesConnection reports whether the code is for a connection rather than a channel.
func (c replyCode) closesConnection() bool { return c == connectionForced || c >= frameError }

func (c replyCode) errorf(format string, arguments ...any) error {
	return &exception{code: c, reason: fmt.Sprintf(format, arguments...)}
}

// exception is an error as the client is told it.
type exception struct {
	code   replyCode
	reason string
	// method is the one that was being handled, if any.
	method wire.MethodID
}

func (e *exception) Error() string { return replyNames[e.code] + " - " + e.reason }

// text fits a short string, and is UTF-8 whatever names it quotes.
func (e *exception) text() string {
	text := strings.ToValidUTF8(e.Error(), "?")
	if len(text) > wire.MaxShort {
		text = strings.ToValidUTF8(text[:wire.MaxShort-3], "") + "..."
	}
	return text
}

func (e *exception) connectionClose() *wire.ConnectionClose {
	return &wire.ConnectionClose{Code: uint16(e.code), Text: e.text(), Cause: e.method}
}

// errStateLimit says why something is refused, and what would help.
func errStateLimit(code replyCode, advice string) error {
	return code.errorf("channels, consumers and unacked deliveries have used up their memory (--memory-limit): %s", advice)
}

// asException is the one place where errors get their reply codes.
func asException(err error) *exception {
	if known, ok := errors.AsType[*exception](err); ok {
		return known
	}
	code, refused := refusalCodes[refusal.KindOf(err)]
	_, stalled := errors.AsType[*memory.StallError](err)
	switch {
	case refused:
	case stalled:
		code = resourceError
	case errors.Is(err, wire.ErrFrame):
		code = frameError
	case errors.Is(err, wire.ErrNesting):
		code = preconditionFailed
	case errors.Is(err, wire.ErrSyntax):
		code = syntaxError
	case errors.Is(err, wire.ErrUnknownMethod):
		code = commandInvalid
	case errors.Is(err, stream.ErrClosed):
		code = connectionForced
	default:
		code = internalError
	}
	return &exception{code: code, reason: err.Error()}
}
