package manage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// problem is an error as the client is told it.
type problem struct {
	Code   string `json:"error"`
	Reason string `json:"reason"`
	// Detail names what was not found, which Reason may not.
	Detail string `json:"detail,omitempty"`

	status int
	// header is a name and a value, if the status calls for one.
	header [2]string
}

func (p *problem) Error() string { return p.Reason }

// notFound is the reason that RabbitMQ gives for every 404.
const notFound = "Not Found"

var errNotFound = refusal.NotFound.Errorf(notFound)

func badRequest(code, format string, arguments ...any) error {
	return &problem{status: http.StatusBadRequest, Code: code, Reason: fmt.Sprintf(format, arguments...)}
}

func unavailable(reason string) *problem {
	return &problem{status: http.StatusServiceUnavailable, Code: "unavailable", Reason: reason}
}

// explain gives an error RabbitMQ's status and code, which for a missing permission is 401.
func (r *request) explain(err error) *problem {
	if explained, ok := errors.AsType[*problem](err); ok {
		return explained
	}
	if errors.Is(err, stream.ErrClosed) || errors.Is(err, context.Canceled) {
		return unavailable("the server is stopping, or has lost the lead")
	}
	p := &problem{status: http.StatusInternalServerError, Code: "internal_error", Reason: err.Error()}
	switch refusal.KindOf(err) {
	case refusal.Invalid, refusal.Locked, refusal.Unsupported:
		p.status, p.Code = http.StatusBadRequest, "bad_request"
	case refusal.Forbidden, refusal.NotAllowed:
		p.status, p.Code = http.StatusUnauthorized, "not_authorised"
	case refusal.NotFound:
		p.status, p.Code = http.StatusNotFound, "Object Not Found"
		r.explainMissing(p)
	case refusal.InUse:
		p.status, p.Code = http.StatusConflict, "conflict"
	}
	return p
}

// explainMissing gives RabbitMQ's reason, and adds to it only where no client of RabbitMQ compares the whole text.
func (r *request) explainMissing(p *problem) {
	if p.Reason == notFound {
		return
	}
	p.Detail, p.Reason = p.Reason, notFound
	hasBody := r.Method == http.MethodPut || r.Method == http.MethodPost
	if hasBody || strings.HasPrefix(r.URL.Path, "/api/streams/") {
		p.Reason += ": " + p.Detail
	}
}

// asBadRequest is for routes on which RabbitMQ answers every refusal with 400.
func asBadRequest(err error) error {
	if refusal.KindOf(err) != 0 {
		return refusal.Invalid.Errorf("%v", err)
	}
	return err
}
