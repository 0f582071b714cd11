package peer

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.etcd.io/raft/v3/raftpb"
)

// A frame is a note or a raft message. A note is a JSON object, so that a later
// release can add to it.
//
//	kind (1) | length (4, little-endian) | bytes
const (
	kindNote byte = iota + 1
	kindMessage

	frameHeaderBytes = 5
)

const (
	// maxNoteBytes is far more than a membership takes.
	maxNoteBytes = 64 << 10
	// maxMessageBytes is twice the longest entry, and raft sends less than that at once.
	maxMessageBytes = 4 << 20
)

// ErrMalformed is wrapped by every error about what a peer sent.
var ErrMalformed = errors.New("malformed message")

func malformed(text string, arguments ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(text, arguments...))
}

// Frame is what a peer sent: one of the two is set.
type Frame struct {
	Note    []byte
	Message *raftpb.Message
}

// ReadFrame reads one frame, and nothing after it.
func ReadFrame(r io.Reader) (Frame, error) {
	var header [frameHeaderBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return Frame{}, err
	}
	kind, length := header[0], binary.LittleEndian.Uint32(header[1:])
	switch {
	case kind != kindNote && kind != kindMessage:
		return Frame{}, malformed("a frame is of the unknown kind %d", kind)
	case length == 0, length > maxMessageBytes, kind == kindNote && length > maxNoteBytes:
		return Frame{}, malformed("a frame of kind %d has %d bytes", kind, length)
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(r, body); err != nil {
		return Frame{}, err
	}
	if kind == kindNote {
		return Frame{Note: body}, nil
	}
	message, err := decodeMessage(body)
	return Frame{Message: message}, err
}

// DecodeNote reads a frame that must be a note.
func DecodeNote[Note any](frame Frame) (note Note, _ error) {
	if frame.Note == nil {
		return note, malformed("a raft message came in place of a note")
	}
	if err := json.Unmarshal(frame.Note, &note); err != nil {
		return note, malformed("%v", err)
	}
	return note, nil
}

// ReadNote reads the next frame, which must be a note.
func ReadNote[Note any](r io.Reader) (note Note, _ error) {
	frame, err := ReadFrame(r)
	if err != nil {
		return note, err
	}
	return DecodeNote[Note](frame)
}

// WriteNote sends a note by itself.
func WriteNote[Note any](w io.Writer, note Note) error {
	encoded, err := json.Marshal(note)
	if err != nil {
		return err
	}
	_, err = w.Write(append(appendFrameHeader(nil, kindNote, len(encoded)), encoded...))
	return err
}

func appendFrameHeader(out []byte, kind byte, length int) []byte {
	return binary.LittleEndian.AppendUint32(append(out, kind), uint32(length))
}

// Write adds a frame to those that Flush sends.
func (w *Writer) Write(frame Frame) {
	w.conn.socket.hold()
	w.scratch = writeFrame(w.small, w.scratch[:0], frame)
}

// writeFrame writes to something that remembers its failures, and returns the scratch buffer.
func writeFrame(to io.Writer, scratch []byte, frame Frame) []byte {
	if frame.Message == nil {
		scratch = append(appendFrameHeader(scratch, kindNote, len(frame.Note)), frame.Note...)
		_, _ = to.Write(scratch)
		return scratch
	}
	scratch = appendMessageHead(appendFrameHeader(scratch, kindMessage, 0), frame.Message)
	length := len(scratch) - frameHeaderBytes
	for _, entry := range frame.Message.GetEntries() {
		length += len(entry.GetData())
	}
	binary.LittleEndian.PutUint32(scratch[1:], uint32(length))
	_, _ = to.Write(scratch)
	for _, entry := range frame.Message.GetEntries() {
		_, _ = to.Write(entry.GetData())
	}
	return scratch
}
