package peer

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
)

// socketBytes is the most that is gathered for one system call. TLS alone
// would make one for every record of 16 KiB.
const socketBytes = 256 << 10

// Conn is a connection to a node that has the secret. It is a stream of bytes,
// on which a Reader and a Writer can put frames. One goroutine may read while
// another writes.
type Conn struct {
	net.Conn
	secured *tls.Conn
	socket  *socket
}

// Write sends the bytes in as few system calls as it can.
func (c *Conn) Write(data []byte) (int, error) {
	c.socket.hold()
	count, err := c.secured.Write(data)
	if flushErr := c.socket.release(); err == nil && flushErr != nil {
		return 0, flushErr
	}
	return count, err
}

// CloseWrite tells the other end that nothing more will come.
func (c *Conn) CloseWrite() error { return c.secured.CloseWrite() }

// Close closes the connection at once. It does not say goodbye, which could
// wait for a peer that has stopped reading.
func (c *Conn) Close() error { return c.socket.Close() }

// ReadAhead gives a connection that will carry much a buffer to read through.
// No read may be under way.
func (c *Conn) ReadAhead() { c.socket.reader = bufio.NewReaderSize(c.socket.Conn, socketBytes) }

// socket is what TLS reads and writes. While it is held it gathers the writes.
type socket struct {
	net.Conn
	reader  io.Reader
	buffers *sync.Pool

	// mu is needed since TLS may write an alert from a read.
	mu       sync.Mutex
	gathered *[]byte
	// failure lasts, since TLS does not learn of records that were lost after it wrote them.
	failure error
}

func (s *socket) Read(into []byte) (int, error) { return s.reader.Read(into) }

func (s *socket) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.failure != nil:
		return 0, s.failure
	case s.gathered == nil:
		return s.Conn.Write(data)
	}
	*s.gathered = append(*s.gathered, data...)
	if len(*s.gathered) >= socketBytes {
		s.flush()
	}
	return len(data), s.failure
}

func (s *socket) hold() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathered == nil {
		s.gathered = s.buffers.Get().(*[]byte)
	}
}

func (s *socket) release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathered != nil {
		s.flush()
		s.buffers.Put(s.gathered)
		s.gathered = nil
	}
	return s.failure
}

func (s *socket) flush() {
	if len(*s.gathered) > 0 && s.failure == nil {
		_, s.failure = s.Conn.Write(*s.gathered)
	}
	*s.gathered = (*s.gathered)[:0]
}

// Writer sends frames on a connection, many in one system call.
type Writer struct {
	conn *Conn
	// small joins what is shorter than a record of TLS.
	small   *bufio.Writer
	scratch []byte
}

// recordBytes is the most that one record of TLS holds.
const recordBytes = 16 << 10

// NewWriter returns a writer. Nothing else may write to the connection before each Flush.
func NewWriter(conn *Conn) *Writer {
	return &Writer{conn: conn, small: bufio.NewWriterSize(conn.secured, recordBytes)}
}

// Flush sends what has been written, and returns the first failure of any write.
func (w *Writer) Flush() error { return errors.Join(w.small.Flush(), w.conn.socket.release()) }

// Ended reports whether an error is only that of a connection that was closed or fell silent.
func Ended(err error) bool {
	if failed := new(net.OpError); errors.As(err, &failed) && failed.Op != "remote error" {
		return true
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, net.ErrClosed)
}
