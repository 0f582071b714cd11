package mirror

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	// answerTimeout is how long a server may be silent when it owes something, before it is taken for lost.
	answerTimeout = 30 * time.Second
	// idleInterval is how long a read waits for a new message before other work gets its turn.
	idleInterval = 100 * time.Millisecond
	// closeTimeout is how long a server that has stopped answering can hold up a goodbye.
	closeTimeout = time.Second
	// writePieceBytes is what even a slow link takes within answerTimeout.
	writePieceBytes = 256 << 10
)

// lostError is a failure that another connection may not meet.
type lostError struct{ error }

func (e lostError) Unwrap() error { return e.error }

func isLost(err error) bool {
	_, lost := errors.AsType[lostError](err)
	return lost
}

// isSilence reports whether a read only timed out, which leaves its connection usable.
func isSilence(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// socket bounds every wait on a connection, and marks each failure as a loss.
type socket struct {
	net.Conn
	// peer names the server in errors, as in "the source at host:5672".
	peer string
	// patience is how long each read waits.
	patience time.Duration
	failed   bool
}

// connect logs in to the first of the servers that answers. The socket is closed when the context ends.
func connect(ctx context.Context, role string, servers []Server, login func(*socket, Server) error) error {
	var failures []error
	for _, server := range servers {
		s, err := dial(ctx, role, server)
		if err == nil {
			err = login(s, server)
			s.patience = answerTimeout
		}
		if !isLost(err) {
			return err
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

func dial(ctx context.Context, role string, server Server) (s *socket, err error) {
	s = &socket{peer: fmt.Sprintf("the %s at %s", role, server.Address), patience: connectTimeout}
	dialer := &net.Dialer{Timeout: connectTimeout}
	if server.TLS == nil {
		s.Conn, err = dialer.DialContext(ctx, "tcp", server.Address)
	} else {
		s.Conn, err = (&tls.Dialer{NetDialer: dialer, Config: server.TLS}).DialContext(ctx, "tcp", server.Address)
	}
	if err != nil {
		return nil, lostError{fmt.Errorf("cannot reach %s: %w", s.peer, withoutAddresses(err))}
	}
	context.AfterFunc(ctx, func() { _ = s.Close() })
	return s, nil
}

func withoutAddresses(err error) error {
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure.Err
	}
	return err
}

func (s *socket) Read(into []byte) (int, error) {
	_ = s.SetReadDeadline(time.Now().Add(s.patience)) // it fails only if the read will
	count, err := s.Conn.Read(into)
	// A long silence is a failure too, but a short one is how a reader polls.
	s.failed = s.failed || err != nil && (!isSilence(err) || s.patience >= connectTimeout)
	return count, s.explain(err)
}

func (s *socket) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		_ = s.SetWriteDeadline(time.Now().Add(max(s.patience, closeTimeout))) // it fails only if the write will
		var count int
		count, err = s.Conn.Write(data[written:min(len(data), written+writePieceBytes)])
		written += count
	}
	s.failed = s.failed || err != nil
	return written, s.explain(err)
}

func (s *socket) explain(err error) error {
	if err == nil {
		return nil
	}
	return lostError{fmt.Errorf("lost the connection to %s: %w", s.peer, withoutAddresses(err))}
}

// within runs a read that may find nothing, and reports whether something came in time.
func (s *socket) within(patience time.Duration, read func() error) (came bool, err error) {
	before := s.patience
	s.patience = patience
	err = read()
	s.patience = before
	if isSilence(err) && !s.failed {
		return false, nil
	}
	return err == nil, err
}
