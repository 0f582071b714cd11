package manage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"time"
	"unicode/utf8"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

const (
	// maxBodyBytes bounds the body of every request but a publish and an import.
	maxBodyBytes = 256 << 10
	// maxUploads is how many larger bodies may be in memory at once.
	maxUploads = 2
)

// errUserChanged has a request start again from its login, with the body kept.
// So a handler must change nothing before it decodes.
var errUserChanged = errors.New("the user changed while the body was awaited")

// decode reads a JSON body. An empty one is an empty object.
func (r *request) decode(into any) error { return r.decodeUpTo(maxBodyBytes, into) }

func (r *request) decodeUpTo(limit int64, into any) error {
	if !r.bodyRead {
		if err := r.readBody(limit); err != nil {
			return err
		}
		if now, _ := r.Broker.User(r.user.Name); now != r.user {
			return errUserChanged
		}
	}
	body := bytes.TrimPrefix(r.body, []byte("\uFEFF"))
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}
	if !utf8.Valid(body) { // the decoder would replace what is not
		return refusal.Invalid.Errorf("the body is not UTF-8: save it as that, and send other payloads with payload_encoding base64")
	}
	return explainJSON(body, json.Unmarshal(body, into))
}

func (r *request) readBody(limit int64) error {
	if limit > maxBodyBytes && (r.ContentLength < 0 || r.ContentLength > maxBodyBytes) {
		if r.uploading = r.uploads.Enter(r.Context().Done()); !r.uploading {
			return r.Context().Err()
		}
	}
	body, err := io.ReadAll(http.MaxBytesReader(r.response.ResponseWriter, upload{r.Body, r.response.control}, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &problem{status: http.StatusRequestEntityTooLarge, Code: "too_large", Reason: fmt.Sprintf("the body may have at most %d bytes", limit)}
	} else if err != nil {
		return refusal.Invalid.Errorf("the body could not be read: %v", err)
	}
	_ = r.response.control.SetReadDeadline(time.Time{})
	r.body, r.bodyRead = body, true
	return nil
}

// upload gives each read a deadline of its own.
type upload struct {
	io.ReadCloser
	control *http.ResponseController
}

func (u upload) Read(into []byte) (int, error) {
	_ = u.control.SetReadDeadline(time.Now().Add(maxStall))
	return u.ReadCloser.Read(into)
}

var jsonKinds = map[reflect.Kind]string{reflect.String: "text", reflect.Slice: "an array", reflect.Struct: "an object", reflect.Map: "an object"}

func explainJSON(body []byte, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return refusal.Invalid.Errorf("the body is not JSON: line %d: %v", 1+bytes.Count(body[:syntax.Offset], []byte("\n")), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return refusal.Invalid.Errorf("invalid field '%s': received a JSON %s; use %s", mismatch.Field, mismatch.Value, jsonKinds[mismatch.Type.Kind()])
	} else if ok {
		return refusal.Invalid.Errorf("the body must be a JSON object, not a JSON %s", mismatch.Value)
	}
	return err
}
