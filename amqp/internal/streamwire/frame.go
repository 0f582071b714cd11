// Package streamwire encodes and decodes the frames of RabbitMQ's stream
// protocol, for both ends. It does no I/O, and takes messages as opaque bytes.
package streamwire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var bigEndian = binary.BigEndian

// ErrSyntax is wrapped by every error about a frame's contents.
var ErrSyntax = errors.New("malformed frame")

// A frame is
//
//	+------+-----+---------+---------+
//	| size | key | version | payload |
//	|  4   |  2  |    2    |         |
//	+------+-----+---------+---------+
//
// The size counts what follows it. A request's payload starts with a
// correlation ID of 4 bytes, and a response's with that and a code of 2.
const (
	// SizeBytes is the length of a frame's size.
	SizeBytes = 4
	headBytes = SizeBytes + 4
	// FrameMax is the frame size that a server offers, as in RabbitMQ.
	FrameMax = 1 << 20
)

// Key names a command.
type Key uint16

// The commands.
const (
	KeyDeclarePublisher Key = iota + 1
	KeyPublish
	KeyConfirm
	KeyPublishError
	KeyQuerySequence
	KeyDeletePublisher
	KeySubscribe
	KeyDeliver
	KeyCredit
	KeyStoreOffset
	KeyQueryOffset
	KeyUnsubscribe
	KeyCreate
	KeyDelete
	KeyMetadata
	KeyMetadataUpdate
	KeyPeerProperties
	KeySASLHandshake
	KeySASLAuthenticate
	KeyTune
	KeyOpen
	KeyClose
	KeyHeartbeat
	KeyRoute
	KeyPartitions
	KeyConsumerUpdate
	KeyCommandVersions
	KeyStats
	KeyCreateSuperStream
	KeyDeleteSuperStream

	// Response is added to the key of the request that a frame answers.
	Response Key = 0x8000
)

// Code is the outcome of a request, or the reason for a notice.
type Code uint16

// The codes.
const (
	OK Code = iota + 1
	StreamDoesNotExist
	SubscriptionAlreadyExists
	SubscriptionDoesNotExist
	StreamAlreadyExists
	StreamNotAvailable
	MechanismNotSupported
	AuthenticationFailure
	SASLError
	SASLChallenge
	LoopbackOnly
	VHostAccessFailure
	UnknownFrame
	FrameTooLarge
	InternalError
	AccessRefused
	PreconditionFailed
	PublisherDoesNotExist
	NoOffset
	CannotChangeMechanism
	CannotChangeUser
)

var codeTexts = [...]string{
	"", "ok", "stream does not exist", "subscription ID already exists", "subscription ID does not exist", "stream already exists",
	"stream not available", "SASL mechanism not supported", "authentication failure", "SASL error", "SASL challenge",
	"the user may log in only over loopback", "virtual host access failure", "unknown frame", "frame too large", "internal error",
	"access refused", "precondition failed", "publisher does not exist", "no offset", "cannot change the SASL mechanism", "cannot change the user",
}

func (c Code) String() string {
	if c == 0 || int(c) >= len(codeTexts) {
		return fmt.Sprintf("code %d", uint16(c))
	}
	return codeTexts[c]
}

// Frame is one frame. It shares the bytes that it was parsed from.
type Frame struct {
	Key     Key
	Version uint16
	Payload []byte
}

// FrameBytes returns the length of the frame at the front of the data, or
// SizeBytes if too little is there to tell.
func FrameBytes(data []byte) int64 {
	if len(data) < SizeBytes {
		return SizeBytes
	}
	return SizeBytes + int64(bigEndian.Uint32(data))
}

// ParseFrame takes apart the bytes of exactly one frame.
func ParseFrame(data []byte) (Frame, error) {
	if len(data) < headBytes {
		return Frame{}, fmt.Errorf("%w: it is too short to have a key and a version", ErrSyntax)
	}
	return Frame{Key(bigEndian.Uint16(data[4:])), bigEndian.Uint16(data[6:]), data[headBytes:len(data):len(data)]}, nil
}

// startFrame appends a frame's head. FinishFrame fills in its size.
func startFrame(out []byte, key Key, version uint16) []byte {
	return append(out, 0, 0, 0, 0, byte(key>>8), byte(key), byte(version>>8), byte(version))
}

func finishFrame(out []byte, start int) []byte {
	bigEndian.PutUint32(out[start:], uint32(len(out)-start-SizeBytes))
	return out
}

// Append appends a frame of version 1 with those contents.
func Append(out []byte, key Key, contents ...Content) []byte {
	c := codec{writing: true, data: startFrame(out, key, 1)}
	for _, content := range contents {
		if content != nil {
			content.code(&c)
		}
	}
	return finishFrame(c.data, len(out))
}

// Decode fills in the contents, in order, from a payload. They keep none of its bytes.
func Decode(payload []byte, contents ...Content) error {
	c := codec{data: payload}
	for _, content := range contents {
		if content != nil {
			content.code(&c)
		}
	}
	return c.err
}
