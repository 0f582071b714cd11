package broker

import (
	"bytes"
	"io"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// Content is a message kept for a reader that may block. A large body stays on disk until Close.
type Content struct {
	Envelope wire.Envelope
	BodySize int
	// Body and Preview each read the whole body, so that one can choose an encoding for the other.
	Body, Preview io.Reader

	large []*stream.Body
}

// Keep must be called during the visit that shows the message.
func Keep(m *stream.Message) *Content {
	c := &Content{Envelope: bytes.Clone(m.Head), BodySize: m.BodySize()}
	if m.Large() {
		c.large = []*stream.Body{m.OpenBody(), m.OpenBody()}
		c.Body, c.Preview = &bodyReader{body: c.large[0]}, &bodyReader{body: c.large[1]}
	} else {
		body := bytes.Clone(m.Body)
		c.Body, c.Preview = bytes.NewReader(body), bytes.NewReader(body)
	}
	return c
}

// Close lets the body be reclaimed.
func (c *Content) Close() {
	for _, body := range c.large {
		body.Close()
	}
}

// bodyReader holds one part of a large body at a time.
type bodyReader struct {
	body *stream.Body
	part bytes.Buffer
}

func (r *bodyReader) Read(into []byte) (int, error) {
	if r.part.Len() == 0 && r.body.Remaining() > 0 {
		if err := r.body.Next(func(part []byte) { r.part.Write(part) }); err != nil {
			return 0, err
		}
	}
	return r.part.Read(into)
}
