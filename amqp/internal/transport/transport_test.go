package transport

import (
	"crypto/tls"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tcpPair(t *testing.T) (server *net.TCPConn, client net.Conn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer listener.Close()
	client, err = net.Dial("tcp", listener.Addr().String())
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	server, err = listener.AcceptTCP()
	check(t, err)
	t.Cleanup(func() { _ = server.Close() })
	return server, client
}

func TestTryWriteNeverWaitsAndAllIsCounted(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("every write may wait")
	}
	server, client := tcpPair(t)
	socket, piece := NewSocket(server, NewPoller()), make([]byte, 64<<10)
	var total int64
	for count := len(piece); count == len(piece); {
		count = socket.TryWrite(piece)
		total += int64(count)
	}
	_, err := io.CopyN(io.Discard, client, total)
	check(t, err)
	_, err = socket.Write([]byte("ping"))
	check(t, err)
	_, err = client.Write([]byte("pong!"))
	check(t, err)
	_, err = io.ReadFull(socket, piece[:5])
	check(t, err)
	if socket.Sent() != total+4 || socket.Received() != 5 {
		t.Errorf("counts %d sent and %d received, want %d and 5", socket.Sent(), socket.Received(), total+4)
	}
}

// A wrapper may change the bytes, so it is bypassed only if it says that it does not.
func TestOnlyPlainTCPIsWrittenDirectly(t *testing.T) {
	server, _ := tcpPair(t)
	if NewSocket(struct{ *net.TCPConn }{server}, nil).CanTryWrite() {
		t.Error("a wrapper is bypassed")
	}
	if runtime.GOOS != "windows" && !NewSocket(transparent{server}, nil).CanTryWrite() {
		t.Error("a transparent wrapper is not bypassed")
	}
}

type transparent struct{ *net.TCPConn }

func (c transparent) PlainTCP() *net.TCPConn { return c.TCPConn }

type secured struct {
	net.Conn
	state tls.ConnectionState
}

func (c secured) ConnectionState() tls.ConnectionState { return c.state }

func TestTLSIsWhatTheConnectionReports(t *testing.T) {
	pipe, _ := net.Pipe()
	if NewSocket(pipe, nil).TLS() != nil || NewSocket(secured{Conn: pipe}, nil).TLS() != nil {
		t.Error("a client without TLS has a state")
	}
	state := NewSocket(secured{pipe, tls.ConnectionState{HandshakeComplete: true, ServerName: "name"}}, nil).TLS()
	if state == nil || state.ServerName != "name" {
		t.Errorf("got %+v", state)
	}
}

func TestSilenceCountsOnlyTimeInWhichTheServerLooked(t *testing.T) {
	const limit = 8 * time.Second
	// silentAfter lets every step time out, one of them an hour late, and returns how long the others took.
	silentAfter := func(lateStep int) (looked time.Duration, steps int) {
		silence, now := Silence{Limit: limit}, time.Unix(0, 0)
		for silent := false; !silent; steps++ {
			deadline := silence.Next(now, time.Minute)
			if steps == lateStep {
				deadline = deadline.Add(time.Hour)
			} else {
				looked += deadline.Sub(now)
			}
			now = deadline
			silent = silence.TimedOut(now)
		}
		return looked, steps
	}
	looked, usual := silentAfter(-1)
	if looked != limit+lastLookTime {
		t.Errorf("with no pause a client had %v", looked)
	}
	for late := range usual {
		if looked, steps := silentAfter(late); looked < limit-limit/silenceSteps || steps <= late+1 {
			t.Errorf("with a pause in step %d a client had %v, in %d steps", late, looked, steps)
		}
	}
}

func TestSilenceWithNoLimitNeverEnds(t *testing.T) {
	var silence Silence
	now := time.Unix(0, 0)
	for range 10 {
		deadline := silence.Next(now, time.Hour)
		silent := silence.TimedOut(deadline)
		if silent || deadline.Sub(now) != time.Hour {
			t.Fatalf("silent is %v after %v", silent, deadline.Sub(now))
		}
		now = deadline
	}
}

func TestAfterSilenceExpiresOnceUnlessStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var expired, stopped atomic.Int64
		defer AfterSilence(time.Second, func() { expired.Add(1) })()
		stop := AfterSilence(time.Second, func() { stopped.Add(1) })
		time.Sleep(time.Second)
		stop()
		if expired.Load() != 0 {
			t.Error("it expired before the last look")
		}
		time.Sleep(time.Minute)
		if expired.Load() != 1 || stopped.Load() != 0 {
			t.Errorf("one expired %d times, and the stopped one %d", expired.Load(), stopped.Load())
		}
	})
}
