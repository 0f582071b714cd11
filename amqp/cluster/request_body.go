package cluster

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// maxKeptBodyBytes covers nearly every request but an import, and costs less than the link that carries it.
const maxKeptBodyBytes = 16 << 10

// requestBody lets a request that one leader has turned away go to the next.
// A short body is kept for that, and any other must not have been read.
type requestBody struct {
	source io.Reader
	// kept is nil for a body that is too long, or of unknown length.
	kept func() ([]byte, error)
	// spent is set once the body cannot be read from its start again.
	spent atomic.Bool
}

func newRequestBody(r *http.Request) *requestBody {
	b := &requestBody{source: r.Body}
	if r.ContentLength > 0 && r.ContentLength <= maxKeptBodyBytes {
		b.kept = sync.OnceValues(func() ([]byte, error) { return io.ReadAll(b.source) })
	}
	return b
}

// open returns the body for one attempt. Closing that leaves it open for the next.
func (b *requestBody) open() io.ReadCloser { return io.NopCloser(&bodyReader{body: b}) }

type bodyReader struct {
	body *requestBody
	from io.Reader
}

func (r *bodyReader) Read(buffer []byte) (int, error) {
	switch {
	case r.from != nil:
	case r.body.kept == nil:
		r.body.spent.Store(true)
		r.from = r.body.source
	default:
		whole, err := r.body.kept()
		if err != nil {
			r.body.spent.Store(true)
			return 0, err
		}
		r.from = bytes.NewReader(whole)
	}
	return r.from.Read(buffer)
}
