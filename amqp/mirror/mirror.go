// Package mirror copies a stream from RabbitMQ or Runnel to Runnel, with its
// offsets. It keeps no state of its own: the target says where to go on, and
// drops what is sent twice, so a copy may be killed at any time, or run twice at once.
package mirror

import (
	"context"
	"crypto/tls"
	"errors"
	"time"
)

const (
	// reconnectTimeout is how long a copy tries to replace a lost connection. An election takes seconds.
	reconnectTimeout = time.Minute
	reconnectPause   = 200 * time.Millisecond
)

// Server is one way to reach a server, or a node of a cluster.
type Server struct {
	// Address is a host and a port.
	Address               string
	User, Password, VHost string
	// TLS is nil for a plain connection.
	TLS *tls.Config
}

// Options describe one copy.
type Options struct {
	// Stream is its name on both servers. The target's is declared if it is missing.
	Stream string
	// Source and Target each need at least one entry. They are tried in order.
	Source, Target []Server
	// StreamProtocol reads the source over RabbitMQ's stream protocol, and not AMQP 0-9-1.
	StreamProtocol bool
	// Follow goes on until the context ends, rather than up to where the source ended at the start.
	Follow bool
	// AcceptGaps goes on when the source has dropped messages that were not copied.
	AcceptGaps bool
	// StoredOffsets names those of the source to give to SetCursor, each time that the
	// copy has passed a new value of one. They need StreamProtocol.
	StoredOffsets []string
	SetCursor     func(name string, offset int64) error
	// Progress, if set, is called after each batch, and several times a second while nothing comes.
	Progress func(Progress)
	// Note, if set, is told of what does not end the copy, such as a lost connection.
	Note func(text string)
}

// Progress says how far a copy has come.
type Progress struct {
	// Copied counts the messages that the target has confirmed.
	Copied int64
	// Start is the offset at which this copy began, and Next the one after all that is confirmed.
	// End is where the source was last seen to end.
	Start, Next, End int64
	// ArrivalTimes is set if the source gives them. Otherwise the timestamp property is used.
	ArrivalTimes bool
}

// Errors that Run may wrap, for a caller that can suggest a remedy.
var (
	// ErrTrimmed says that the source has dropped messages that were not copied. All before them are copied.
	ErrTrimmed = errors.New("the source has been trimmed past the mirror")
	// ErrOtherMessages says that the target is not a copy of the source.
	ErrOtherMessages = errors.New("the target holds other messages")
)

// Run copies a stream, and returns how far it came. If it has copied everything, Next is the
// offset that the target gives next. A server that cannot be reached at the start is an error
// at once. Later, it tries for a minute to connect again.
func Run(ctx context.Context, options Options) (Progress, error) {
	switch {
	case len(options.Source) == 0 || len(options.Target) == 0:
		return Progress{}, errors.New("a mirror needs a source and a target")
	case len(options.StoredOffsets) > 0 && (!options.StreamProtocol || options.SetCursor == nil):
		return Progress{}, errors.New("stored offsets need the stream protocol, and SetCursor")
	}
	m := &mirror{Options: options, cursors: map[string]int64{}}
	var lostAt time.Time
	for {
		m.advanced = false
		err := m.attempt(ctx)
		if err != nil && ctx.Err() != nil {
			return m.progress, context.Cause(ctx)
		}
		if !isLost(err) || !m.started {
			return m.progress, err
		}
		if m.advanced || lostAt.IsZero() {
			lostAt = time.Now()
			m.note(err.Error() + "; connecting again")
		} else if time.Since(lostAt) > reconnectTimeout {
			return m.progress, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(reconnectPause):
		}
	}
}

// mirror is what lasts from one attempt to the next.
type mirror struct {
	Options
	progress Progress
	// started is set once both streams have been found, and goal is where the source ended then.
	started bool
	goal    extent
	// advanced is set once the present attempt has had a confirm, or has found that nothing is left to copy.
	advanced bool
	// warnedOfOmission is set once the user has been told that a hole may hide messages.
	warnedOfOmission bool
	// cursors are the stored offsets as they were last copied.
	cursors map[string]int64
}

func (m *mirror) note(text string) {
	if m.Note != nil {
		m.Note(text)
	}
}

// attempt copies over one set of connections, which are closed when it returns.
func (m *mirror) attempt(ctx context.Context) error {
	ctx, closeSockets := context.WithCancel(ctx)
	defer closeSockets()
	open := openAMQPSource
	if m.StreamProtocol {
		open = openStreamSource
	}
	from, err := open(ctx, m.Source, m.Stream)
	if err != nil {
		return err
	}
	defer from.close()
	// The source comes first, so that a mistake in it declares nothing.
	c := &copier{mirror: m, source: from}
	if err := c.lookAtSource(); err != nil {
		return err
	}
	c.target, err = openTarget(ctx, m.Target, m.Stream, m.note)
	if err != nil {
		return err
	}
	defer c.target.close()
	if err := c.resume(); err != nil {
		return err
	}
	return c.run()
}
