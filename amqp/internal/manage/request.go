package manage

import (
	"bufio"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

const (
	// maxStall is how long a client may send or take nothing before it is dropped.
	maxStall = time.Minute
	// heldBytes of a response are held back, so that an early failure still gets its own status.
	heldBytes = 32 << 10
)

// request is one request being served.
type request struct {
	*server
	*http.Request
	user *auth.User
	// path holds the route's wildcards.
	path     map[string]string
	query    url.Values
	body     []byte
	bodyRead bool

	response response
	// out remembers its first error, so that only the last write needs checking.
	out    *bufio.Writer
	upload upload
}

func (s *server) newRequest(w http.ResponseWriter, incoming *http.Request) *request {
	r := &request{server: s, Request: incoming, response: response{ResponseWriter: w, control: http.NewResponseController(w)}}
	r.out = bufio.NewWriterSize(&r.response, heldBytes)
	r.upload = upload{room: s.uploads, setDeadline: r.response.control.SetReadDeadline}
	w.Header().Set("Content-Type", "application/json")
	return r
}

// response gives each write a deadline of its own, as a whole response may rightly take hours.
type response struct {
	http.ResponseWriter
	control *http.ResponseController
	// begun is set once the status has gone, and broken once a write has failed.
	begun, broken bool
}

func (w *response) Write(data []byte) (int, error) {
	w.setDeadline(time.Now().Add(maxStall))
	defer w.setDeadline(time.Time{}) // HTTP/2 would enforce it between writes too, as during a long scan
	written, err := w.ResponseWriter.Write(data)
	w.begun, w.broken = true, err != nil
	return written, err
}

func (w *response) setDeadline(at time.Time) {
	_ = w.control.SetWriteDeadline(at) // not every writer has deadlines
}

// flush puts the response so far on the socket.
func (r *request) flush() error {
	if err := r.out.Flush(); err != nil {
		return err
	}
	w := &r.response
	w.setDeadline(time.Now().Add(maxStall))
	err := w.control.Flush()
	if errors.Is(err, http.ErrNotSupported) { // an embedder's writer need not
		return nil
	}
	w.broken = err != nil
	return err
}

// finish sends what is held back, or else the error.
func (r *request) finish(err error) {
	defer func() { r.response.setDeadline(time.Now().Add(maxStall)) }() // for what net/http still holds
	if err == nil {
		_ = r.out.Flush() // nobody is left to tell
		return
	}
	p := r.explain(err)
	if p.status == http.StatusInternalServerError && !r.response.broken && r.Context().Err() == nil {
		r.Logger.Error("a request failed", "method", r.Method, "path", r.URL.EscapedPath(), "error", err)
	}
	if r.response.begun {
		panic(http.ErrAbortHandler) // cuts the connection, so that a part cannot pass for the whole
	}
	writeProblem(&r.response, p)
}

func writeProblem(w http.ResponseWriter, p *problem) {
	header := w.Header()
	header.Set("Content-Type", "application/json")
	header.Del("Content-Disposition")
	if p.header[0] != "" {
		header.Set(p.header[0], p.header[1])
	}
	w.WriteHeader(p.status)
	_ = json.NewEncoder(w).Encode(p) // nobody is left to tell
}

// write adds JSON punctuation to the response.
func (r *request) write(text string) { _, _ = r.out.WriteString(text) }

// reply adds a JSON value to the response.
func (r *request) reply(value any) error {
	encoded, err := json.Marshal(value)
	if err == nil {
		_, err = r.out.Write(encoded)
	}
	return err
}

// changed answers a PUT.
func (r *request) changed(created bool, err error) error {
	if err == nil && created {
		r.answerEmpty(http.StatusCreated)
		return nil
	}
	return r.done(err)
}

// done answers with no content.
func (r *request) done(err error) error {
	if err == nil {
		r.answerEmpty(http.StatusNoContent)
	}
	return err
}

// answerEmpty gives no content type, or some clients would try to parse the missing body.
func (r *request) answerEmpty(status int) {
	r.response.Header().Del("Content-Type")
	r.response.WriteHeader(status)
}

// condition reads a parameter that guards a deletion, and so counts even with no value.
func (r *request) condition(name string) (bool, error) {
	if r.query.Has(name) && r.query.Get(name) == "" {
		return true, nil
	}
	return r.truth(name)
}

// truth reads a parameter that is true or false, in any usual spelling.
func (r *request) truth(name string) (bool, error) {
	text := r.query.Get(name)
	value, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return false, refusal.Invalid.Errorf("invalid %s '%.40s': use true or false", name, text)
	}
	return value, nil
}
