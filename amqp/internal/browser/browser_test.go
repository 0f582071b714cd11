package browser

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOrigins(t *testing.T) {
	origins, err := ParseOrigins([]string{"HTTPS://Chat.Example:443/", " http://localhost:3000", "https://*.team.example", "capacitor://localhost"})
	check(t, err)
	for origin, allowed := range map[string]bool{
		"https://chat.example": true, "http://localhost:3000": true, "https://a.b.team.example": true, "capacitor://localhost": true,
		"http://chat.example": false, "https://chat.example:8443": false, "https://chat.example.other": false, "http://localhost": false,
		"https://team.example": false, "https://myteam.example": false, "http://a.team.example": false, "null": false, "": false,
	} {
		if origins.Allow(origin) != allowed {
			t.Errorf("%q: got the opposite of %v", origin, allowed)
		}
	}
	for _, origin := range []string{"chat.example", "https://chat.example/app", "https://", "https://*example", "https://a@chat.example", "null", ""} {
		if _, err := ParseOrigins([]string{origin}); err == nil {
			t.Errorf("%q was accepted", origin)
		}
	}
}

func listen(t *testing.T) net.Listener {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	origins, err := ParseOrigins([]string{"https://chat.example"})
	check(t, err)
	l := Listen(inner, ListenerOptions{Origins: origins, Subprotocol: "amqp", Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { l.Close() })
	return l
}

// dial returns no connection if the status is not 101.
func dial(t *testing.T, l net.Listener, origins ...string) (client *websocket.Conn, server *Conn, status int) {
	options := &websocket.DialOptions{Subprotocols: []string{"other", "amqp"}, HTTPHeader: http.Header{"Origin": origins}}
	client, response, err := websocket.Dial(t.Context(), "ws://"+l.Addr().String()+"/any//path", options) //nolint:bodyclose // Dial closes it.
	if response == nil {
		t.Fatal(err)
	}
	if err != nil {
		return nil, nil, response.StatusCode
	}
	accepted, err := l.Accept()
	check(t, err)
	t.Cleanup(func() {
		_ = client.CloseNow()
		accepted.Close()
	})
	return client, accepted.(*Conn), response.StatusCode
}

func TestOnlyAllowedPagesConnect(t *testing.T) {
	l := listen(t)
	for _, refused := range [][]string{{"https://other.example"}, {"null"}, {""}, {"http://" + l.Addr().String()}, {"https://chat.example", "https://other.example"}} {
		if _, _, status := dial(t, l, refused...); status != http.StatusForbidden {
			t.Errorf("%q: got %d", refused, status)
		}
	}
	for want, header := range map[string][]string{"": nil, "https://chat.example": {"https://chat.example"}} {
		client, server, _ := dial(t, l, header...)
		if origin, _ := server.Origin(); origin != want || client.Subprotocol() != "amqp" || server.ConnectionState().HandshakeComplete {
			t.Errorf("%q: got the origin %q and the subprotocol %q", header, origin, client.Subprotocol())
		}
	}
}

func TestMessagesAreOneStreamThatOutlivesDeadlinesAndItsListener(t *testing.T) {
	l := listen(t)
	client, server, _ := dial(t, l)
	check(t, l.Close())
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("accepting after Close: got %v", err)
	}
	check(t, server.SetReadDeadline(time.Now().Add(time.Millisecond)))
	if _, err := server.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	check(t, server.SetReadDeadline(time.Time{}))

	messages := [][]byte{[]byte("a"), {}, bytes.Repeat([]byte("b"), 40_000), []byte("c")}
	for _, message := range messages {
		check(t, client.Write(t.Context(), websocket.MessageBinary, message))
	}
	want := bytes.Join(messages, nil)
	got := make([]byte, len(want))
	_, err := io.ReadFull(server, got)
	if err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the bytes differ, or %v", err)
	}
	_, err = server.Write([]byte("answer"))
	check(t, err)
	kind, answer, err := client.Read(t.Context())
	if kind != websocket.MessageBinary || string(answer) != "answer" {
		t.Errorf("got %v, %q, %v", kind, answer, err)
	}
}

// pipeListener accepts the connections that are in it, and has no socket.
type pipeListener struct {
	net.Listener
	waiting chan net.Conn
	closing sync.Once
}

func (l *pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.waiting; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *pipeListener) Close() error {
	l.closing.Do(func() { close(l.waiting) })
	return nil
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	l.waiting <- server
	return client, nil
}

func TestAQuietConnectionIsPingedWhetherOrNotItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := &pipeListener{waiting: make(chan net.Conn)}
		l := Listen(inner, ListenerOptions{Logger: slog.New(slog.DiscardHandler)})
		defer l.Close()
		pinged := make(chan time.Time, 1)
		answers := false
		client, _, err := websocket.Dial(t.Context(), "ws://localhost", &websocket.DialOptions{ //nolint:bodyclose // Dial closes it.
			HTTPClient: &http.Client{Transport: &http.Transport{DialContext: inner.dial}},
			OnPingReceived: func(context.Context, []byte) bool {
				pinged <- time.Now()
				answers = !answers
				return answers
			},
		})
		check(t, err)
		server, err := l.Accept()
		check(t, err)
		ended := client.CloseRead(t.Context())
		last := time.Now()
		for range 4 {
			at := <-pinged
			if at.Sub(last) != 30*time.Second {
				t.Errorf("a ping came after %v", at.Sub(last))
			}
			last = at
		}
		synctest.Wait()
		check(t, server.Close())
		<-ended.Done()
	})
}

func TestTextEndsTheConnection(t *testing.T) {
	client, server, _ := dial(t, listen(t))
	check(t, client.Write(t.Context(), websocket.MessageText, []byte("AMQP")))
	if _, _, err := client.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusUnsupportedData {
		t.Errorf("the client got %v", err)
	}
	if _, err := server.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the server got %v", err)
	}
}

func TestCloseEndsAWriteThatThePeerDoesNotRead(t *testing.T) {
	_, server, _ := dial(t, listen(t))
	failed := make(chan error)
	go func() {
		_, err := server.Write(make([]byte, 32<<20))
		failed <- err
	}()
	check(t, server.Close())
	if err := <-failed; err == nil {
		t.Error("the write succeeded")
	}
}
