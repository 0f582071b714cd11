package streamclient

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/runnel/runnel/amqp/internal/streamwire"
)

// recording is a server that says the same whatever it is told.
type recording struct {
	net.Conn
	said io.Reader
}

func (r recording) Read(buffer []byte) (int, error) { return r.said.Read(buffer) }

func (recording) Write(data []byte) (int, error) { return len(data), nil }

// hearing returns a client to which the bytes come one at a time.
func hearing(said []byte) *Client {
	return New(recording{said: iotest.OneByteReader(bytes.NewReader(said))})
}

func TestFramesThatComeBeforeAnAnswerAreKept(t *testing.T) {
	news := streamwire.Notice{Code: streamwire.StreamNotAvailable, Text: "room"}
	said := streamwire.Append(nil, streamwire.KeyMetadataUpdate, &news)
	said = streamwire.Append(said, streamwire.KeyQueryOffset|streamwire.Response, new(streamwire.Correlation(1)), new(streamwire.OK), new(streamwire.Number(7)))
	c := hearing(said)
	var offset streamwire.Number
	err := c.Call(streamwire.KeyQueryOffset, &streamwire.Reference{Name: "ada", Stream: "room"}, &offset)
	if err != nil || offset != 7 || c.Early() != 1 {
		t.Fatalf("got offset %d after %d other frames: %v", offset, c.Early(), err)
	}
	var got streamwire.Notice
	err = c.Expect(streamwire.KeyMetadataUpdate, &got)
	if err != nil || got != news || c.Ready() {
		t.Errorf("got %+v: %v", got, err)
	}
}

func TestACodeOrACloseIsARefusal(t *testing.T) {
	id, code := new(streamwire.Correlation(1)), streamwire.AccessRefused
	for want, said := range map[Refusal][]byte{
		{Key: streamwire.KeyDelete, Code: code}:                   streamwire.Append(nil, streamwire.KeyDelete|streamwire.Response, id, &code),
		{Key: streamwire.KeyClose, Code: code, Reason: "expired"}: streamwire.Append(nil, streamwire.KeyClose, id, &streamwire.Notice{Code: code, Text: "expired"}),
	} {
		err := hearing(said).Call(streamwire.KeyDelete, new(streamwire.Name("room")), nil)
		if got, ok := errors.AsType[*Refusal](err); !ok || *got != want {
			t.Errorf("got %v, want %v", err, &want)
		}
	}
}

func TestAServerOfAnotherProtocolIsNamed(t *testing.T) {
	err := hearing([]byte("AMQP\x00\x00\x09\x01")).Open(Login{})
	if err == nil || !strings.Contains(err.Error(), "does not speak the stream protocol") {
		t.Errorf("got %v", err)
	}
}
