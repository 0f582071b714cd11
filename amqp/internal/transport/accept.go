package transport

import (
	"errors"
	"log/slog"
	"net"
	"time"
)

// acceptRetryDelay is the pause after a failed accept, as when files have run out.
const acceptRetryDelay = 100 * time.Millisecond

// Accept offers each of a listener's connections to take, which must not block,
// and closes those that it declines. It returns once the listener is closed:
// with nil if stopping reports true, and otherwise with the listener's error.
func Accept(listener net.Listener, logger *slog.Logger, stopping func() bool, take func(net.Conn) bool) error {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			taken := take(conn)
			if !taken {
				_ = conn.Close()
			}
		case stopping():
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			logger.Warn("could not accept a connection", "error", err)
			time.Sleep(acceptRetryDelay)
		}
	}
}
