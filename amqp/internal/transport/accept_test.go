package transport

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// scriptedListener gives its connections in order, fails for each nil one, and is then closed.
type scriptedListener struct {
	net.Listener
	conns []net.Conn
}

func (l *scriptedListener) Accept() (net.Conn, error) {
	if len(l.conns) == 0 {
		return nil, net.ErrClosed
	}
	conn := l.conns[0]
	l.conns = l.conns[1:]
	if conn == nil {
		return nil, errors.New("too many open files")
	}
	return conn, nil
}

func TestAcceptOutlastsAFailureAndClosesWhatIsDeclined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wanted, _ := net.Pipe()
		declined, peer := net.Pipe()
		listener := &scriptedListener{conns: []net.Conn{nil, wanted, declined}}
		logger, start := slog.New(slog.DiscardHandler), time.Now()
		take := func(conn net.Conn) bool { return conn == wanted }
		err := Accept(listener, logger, func() bool { return false }, take)
		if !errors.Is(err, net.ErrClosed) || time.Since(start) != acceptRetryDelay {
			t.Errorf("it returned %v after %v", err, time.Since(start))
		}
		if _, err := peer.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the declined client read %v", err)
		}
		check(t, wanted.SetDeadline(time.Time{})) // which a closed pipe refuses
		check(t, Accept(listener, logger, func() bool { return true }, take))
	})
}
