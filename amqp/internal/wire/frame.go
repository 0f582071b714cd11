// Package wire encodes and decodes AMQP 0-9-1: frames, methods, field tables
// and message properties. It keeps no protocol state.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
)

// ProtocolHeader opens every connection.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

// FrameType says what a frame's payload holds.
type FrameType uint8

// The frame types.
const (
	FrameMethod    FrameType = 1
	FrameHeader    FrameType = 2
	FrameBody      FrameType = 3
	FrameHeartbeat FrameType = 8
)

// A frame is laid out as
//
//	+------+---------+------+---------+------+
//	| type | channel | size | payload | 0xCE |
//	|  1   |    2    |  4   |  size   |  1   |
//	+------+---------+------+---------+------+
const (
	frameHeadBytes = 7
	frameEnd       = 0xCE

	// FrameOverhead is the bytes that a frame adds to its payload.
	FrameOverhead = frameHeadBytes + 1
	// MinFrameMax is the smallest frame-max that a peer may ask for.
	MinFrameMax = 4096
	// MaxFrameMax is the largest frame that a Reader can take.
	MaxFrameMax = 128 << 10
)

// ErrFrame is wrapped by every error about a frame's size, type or end.
var ErrFrame = errors.New("malformed frame")

var bigEndian = binary.BigEndian

// Frame is one frame. Its payload is valid until its Reader next fills.
type Frame struct {
	Type    FrameType
	Channel uint16
	Payload []byte
}

// AppendFrame appends a frame with the payload.
func AppendFrame(out []byte, frameType FrameType, channel uint16, payload []byte) []byte {
	out = appendFrameHead(out, frameType, channel, len(payload))
	return append(append(out, payload...), frameEnd)
}

// AppendBody appends as many body frames as the body needs at that frame-max.
func AppendBody(out []byte, channel uint16, body []byte, frameMax int) []byte {
	for len(body) > 0 {
		size := min(len(body), frameMax-FrameOverhead)
		out, body = AppendFrame(out, FrameBody, channel, body[:size]), body[size:]
	}
	return out
}

func appendFrameHead(out []byte, frameType FrameType, channel uint16, size int) []byte {
	return append(out, byte(frameType), byte(channel>>8), byte(channel),
		byte(size>>24), byte(size>>16), byte(size>>8), byte(size))
}

// finishFrame ends the frame whose head is at out[start], filling in its size.
func finishFrame(out []byte, start int) []byte {
	bigEndian.PutUint32(out[start+3:], uint32(len(out)-start-frameHeadBytes))
	return append(out, frameEnd)
}

const (
	// smallReadBytes is all that a quiet connection holds.
	smallReadBytes = 2 << 10
	// modestReadBytes is for a busy one that may not borrow.
	modestReadBytes = 16 << 10
	// largeReadBytes lets a busy one take thousands of small messages in one
	// system call, and so in one commit, however many streams they are for.
	largeReadBytes = 8 * MaxFrameMax
)

var largeReadBuffers = sync.Pool{New: func() any { return new([largeReadBytes]byte) }}

// Reader splits a byte stream into frames without copying them. It reads into
// a small buffer, and borrows a large one while the peer keeps that full.
type Reader struct {
	// FrameMax is the largest frame accepted, at most MaxFrameMax.
	FrameMax int
	// MayBorrow, if set, is asked before each borrowing. A Reader that is
	// refused holds no more than one frame needs.
	MayBorrow func() bool

	source     io.Reader
	buffer     []byte
	start, end int
	large      *[largeReadBytes]byte
}

// NewReader returns a Reader that accepts frames up to MaxFrameMax.
func NewReader(source io.Reader) *Reader {
	return &Reader{FrameMax: MaxFrameMax, source: source, buffer: make([]byte, smallReadBytes)}
}

// Buffered returns the next frame if the whole of it has been read already.
func (r *Reader) Buffered() (frame Frame, ok bool, err error) {
	data := r.buffer[r.start:r.end]
	if len(data) < frameHeadBytes {
		return Frame{}, false, nil
	}
	// Like RabbitMQ, forgive the clients that leave the overhead out of frame-max.
	size := bigEndian.Uint32(data[3:])
	if size > uint32(r.FrameMax) {
		return Frame{}, false, fmt.Errorf("%w: %d bytes is over the frame-max of %d", ErrFrame, uint64(size)+FrameOverhead, r.FrameMax)
	}
	end := frameHeadBytes + int(size)
	if len(data) <= end {
		return Frame{}, false, nil
	}
	if data[end] != frameEnd {
		return Frame{}, false, fmt.Errorf("%w: it ends with 0x%02X, not 0xCE", ErrFrame, data[end])
	}
	r.start += end + 1
	return Frame{FrameType(data[0]), bigEndian.Uint16(data[1:]), data[frameHeadBytes:end:end]}, true, nil
}

// Fill reads from the source once. Call it only when Buffered has no frame.
func (r *Reader) Fill() error {
	unread := r.buffer[r.start:r.end]
	if r.end == len(r.buffer) && r.large == nil {
		r.grow(unread)
	}
	r.start, r.end = 0, copy(r.buffer, unread)
	count, err := r.source.Read(r.buffer[r.end:])
	r.end += count
	if count > 0 {
		return nil
	}
	return err
}

func (r *Reader) grow(unread []byte) {
	if r.MayBorrow == nil || r.MayBorrow() {
		r.large = largeReadBuffers.Get().(*[largeReadBytes]byte)
		r.buffer = r.large[:]
		return
	}
	size := modestReadBytes
	if len(unread) >= frameHeadBytes { // Buffered has checked this frame's size
		size = max(size, int(bigEndian.Uint32(unread[3:]))+FrameOverhead)
	}
	if size > len(r.buffer) {
		r.buffer = make([]byte, size)
	}
}

// Next returns the next frame, reading as often as that takes.
func (r *Reader) Next() (Frame, error) {
	for {
		if frame, ok, err := r.Buffered(); ok || err != nil {
			return frame, err
		}
		if err := r.Fill(); err != nil {
			return Frame{}, err
		}
	}
}

// Filled reports whether the last read filled the buffer, so that more may be waiting.
func (r *Reader) Filled() bool { return r.end == len(r.buffer) }

// Borrowing reports whether the Reader holds a large buffer.
func (r *Reader) Borrowing() bool { return r.large != nil }

// Grown reports whether Shrink would free memory.
func (r *Reader) Grown() bool { return len(r.buffer) > r.end-r.start+smallReadBytes }

// Shrink goes back to a small buffer, keeping whatever is unread.
func (r *Reader) Shrink() {
	if !r.Grown() {
		return
	}
	unread := r.buffer[r.start:r.end]
	r.buffer = make([]byte, len(unread)+smallReadBytes)
	r.start, r.end = 0, copy(r.buffer, unread)
	if r.large != nil {
		largeReadBuffers.Put(r.large)
		r.large = nil
	}
}
