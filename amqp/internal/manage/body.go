package manage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// maxBodyBytes bounds the body of every request but a publish and an import.
const maxBodyBytes = 256 << 10

// errUserChanged has a request start again from its login, with the body kept.
// So a handler must change nothing before it decodes.
var errUserChanged = errors.New("the user changed while the body was awaited")

// decode reads a JSON body. An empty one is an empty object.
func (r *request) decode(into any) error { return r.decodeUpTo(maxBodyBytes, into) }

func (r *request) decodeUpTo(limit int64, into any) error {
	body, err := r.awaitBody(limit)
	if err != nil {
		return err
	}
	return decodeJSON(body, into)
}

// decodeStrict is decode for the routes that refuse an unknown field, so that a mistyped one is never ignored.
func (r *request) decodeStrict(into any) error { return r.decodeStrictUpTo(maxBodyBytes, into) }

func (r *request) decodeStrictUpTo(limit int64, into any) error {
	if err := r.decodeUpTo(limit, into); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(r.body, []byte("\uFEFF"))))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return refusal.Invalid.Errorf("%.100s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// awaitBody reads the body, or returns it again if the request has started over.
func (r *request) awaitBody(limit int64) ([]byte, error) {
	if r.bodyRead {
		return r.body, nil
	}
	r.upload.source = http.MaxBytesReader(r.response.ResponseWriter, r.Body, limit)
	body, err := r.upload.readAll(r.Context(), limit)
	if err != nil {
		return nil, explainUnread(err)
	}
	r.body, r.bodyRead = body, true
	if r.currentUser(r.user) != r.user {
		return nil, errUserChanged
	}
	return body, nil
}

func explainUnread(err error) error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &problem{status: http.StatusRequestEntityTooLarge, Code: "too_large", Reason: fmt.Sprintf("the body may have at most %d bytes", tooLarge.Limit)}
	}
	if _, explained := errors.AsType[*problem](err); explained {
		return err
	}
	return refusal.Invalid.Errorf("the body could not be read: %v", err)
}

func decodeJSON(body []byte, into any) error {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}
	if !utf8.Valid(body) { // the decoder would replace what is not
		return refusal.Invalid.Errorf("the body is not UTF-8: save it as that, and send other payloads with payload_encoding base64")
	}
	err := json.Unmarshal(body, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return refusal.Invalid.Errorf("the body is not JSON: line %d: %v", 1+bytes.Count(body[:syntax.Offset], []byte("\n")), err)
	}
	return explainMismatch("the body", err)
}

// explanation marks a json.UnmarshalTypeError whose Value says all that is wrong.
type explanation struct{}

// badValue is the error for an UnmarshalJSON method. It is of the one type to which the decoder adds the field's name.
func badValue(format string, arguments ...any) error {
	return &json.UnmarshalTypeError{Value: fmt.Sprintf(format, arguments...), Type: reflect.TypeFor[explanation]()}
}

var jsonKinds = map[reflect.Kind]string{
	reflect.String: "text", reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Int64: "a whole number",
	reflect.Slice: "an array", reflect.Struct: "an object", reflect.Map: "an object",
}

// explainMismatch names the field that has the wrong kind of value. The subject is what was being decoded.
func explainMismatch(subject string, err error) error {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	// The rest of the path has the Go names of embedded structs.
	field := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:]
	switch {
	case field == "" && mismatch.Type == reflect.TypeFor[explanation]():
		return refusal.Invalid.Errorf("%s is invalid: %s", subject, mismatch.Value)
	case field == "":
		return refusal.Invalid.Errorf("%s must be a JSON object, not a JSON %s", subject, mismatch.Value)
	case mismatch.Type == reflect.TypeFor[explanation]():
		return refusal.Invalid.Errorf("invalid field '%s': %s", field, mismatch.Value)
	}
	return refusal.Invalid.Errorf("invalid field '%s': received a JSON %s; use %s", field, mismatch.Value, jsonKinds[mismatch.Type.Kind()])
}
