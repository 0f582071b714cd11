package peer

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

func encode(frame Frame) []byte {
	var out bytes.Buffer
	writeFrame(&out, nil, frame)
	return out.Bytes()
}

func appendMessage(entries ...*raftpb.Entry) *raftpb.Message {
	number := func(n uint64) *uint64 { return &n }
	return &raftpb.Message{
		Type: raftpb.MsgApp.Enum(), Term: number(7), LogTerm: number(5), Index: number(300), Commit: number(299),
		Reject: new(false), RejectHint: number(0), Entries: entries,
	}
}

func entry(index, term uint64, kind raftpb.EntryType, data []byte) *raftpb.Entry {
	return &raftpb.Entry{Index: &index, Term: &term, Type: &kind, Data: data}
}

var sample = appendMessage(entry(301, 5, raftpb.EntryNormal, []byte("data")), entry(302, 7, raftpb.EntryNormal, nil))

func TestMessageComesBackAsItWasSent(t *testing.T) {
	frame, err := ReadFrame(bytes.NewReader(encode(Frame{Message: sample})))
	if err != nil || !proto.Equal(frame.Message, sample) {
		t.Fatalf("read %v and %v, want %v", frame.Message, err, sample)
	}
}

func TestWhatRaftWouldPanicAtIsRefused(t *testing.T) {
	for name, m := range map[string]*raftpb.Message{
		"a local message":    {Type: raftpb.MsgHup.Enum(), Term: sample.Term},
		"a snapshot":         {Type: raftpb.MsgSnap.Enum(), Term: sample.Term},
		"no term":            {Type: raftpb.MsgVote.Enum()},
		"a read's context":   {Type: raftpb.MsgHeartbeatResp.Enum(), Term: sample.Term, Context: []byte("x")},
		"entries in a vote":  {Type: raftpb.MsgVote.Enum(), Term: sample.Term, Entries: sample.Entries},
		"a term that falls":  appendMessage(entry(301, 4, raftpb.EntryNormal, nil)),
		"a future term":      appendMessage(entry(301, 8, raftpb.EntryNormal, nil)),
		"a malformed change": appendMessage(entry(301, 7, raftpb.EntryConfChange, []byte{0xff})),
		"a huge entry":       appendMessage(entry(301, 7, raftpb.EntryNormal, make([]byte, 3<<20))),
	} {
		if _, err := ReadFrame(bytes.NewReader(encode(Frame{Message: m}))); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

// FuzzReadFrame holds the decoder to never panicking, and to accepting only what it can send again.
func FuzzReadFrame(f *testing.F) {
	f.Add(encode(Frame{Message: sample}))
	f.Add(encode(Frame{Message: &raftpb.Message{Type: raftpb.MsgVote.Enum(), Term: sample.Term, Context: []byte("CampaignTransfer")}}))
	f.Add(encode(Frame{Note: []byte(`{"version":1}`)}))
	f.Fuzz(func(t *testing.T, input []byte) {
		frame, err := ReadFrame(bytes.NewReader(input))
		if err != nil {
			return
		}
		again, err := ReadFrame(bytes.NewReader(encode(frame)))
		if err != nil || !bytes.Equal(again.Note, frame.Note) || !proto.Equal(again.Message, frame.Message) {
			t.Fatalf("%v came back as %v and %v", frame, again, err)
		}
	})
}

type countingConn struct {
	net.Conn
	writes atomic.Int64
}

func (c *countingConn) Write(data []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(data)
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

func sockets(t *testing.T) (client *countingConn, server net.Conn) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client = &countingConn{Conn: must(net.Dial("tcp", listener.Addr().String()))}
	server = must(listener.Accept())
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func TestOnlyTheSecretOpensAConnection(t *testing.T) {
	ours, theirs := must(NewNetwork("ours")), must(NewNetwork("theirs"))
	connect := func(config *tls.Config) (clientErr, serverErr error) {
		client, server := sockets(t)
		done := make(chan error)
		go func() {
			_, err := (&Network{config: config}).Client(t.Context(), client)
			done <- err
		}()
		_, serverErr = ours.Server(t.Context(), server)
		return <-done, serverErr
	}
	if clientErr, serverErr := connect(must(NewNetwork("ours")).config); clientErr != nil || serverErr != nil {
		t.Fatalf("with the secret: %v and %v", clientErr, serverErr)
	}
	if clientErr, serverErr := connect(theirs.config); !errors.Is(clientErr, ErrSecret) || serverErr == nil {
		t.Fatalf("with another secret: %v and %v", clientErr, serverErr)
	}
	for name, change := range map[string]func(*tls.Config){
		"no certificate": func(c *tls.Config) { c.Certificates = nil },
		"another key":    func(c *tls.Config) { c.Certificates = theirs.config.Certificates },
		"TLS 1.2":        func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS12, tls.VersionTLS12 },
	} {
		config := ours.config.Clone()
		change(config)
		if _, serverErr := connect(config); serverErr == nil {
			t.Errorf("a client with %s was accepted", name)
		}
	}
}

func TestManyRecordsTakeOneWrite(t *testing.T) {
	network, sent := must(NewNetwork("ours")), bytes.Repeat([]byte("x"), 100<<10)
	client, server := sockets(t)
	received := make(chan []byte)
	go func() { received <- must(io.ReadAll(must(network.Server(t.Context(), server)))) }()
	conn := must(network.Client(t.Context(), client))
	client.writes.Store(0)
	must(conn.Write(sent))
	writes := client.writes.Load()
	_ = conn.CloseWrite()
	if got := <-received; writes != 1 || !bytes.Equal(got, sent) {
		t.Fatalf("%d bytes came in %d writes", len(got), writes)
	}
}
