package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

const (
	// maxUnconfirmed is enough messages that sending seldom waits for an fsync.
	maxUnconfirmed = 4096
	// maxUnconfirmedBytes bounds the bodies that are kept to be sent again.
	maxUnconfirmedBytes = 64 << 20
	// maxLinesAhead is few, as each line may be as long as the largest message.
	maxLinesAhead = 8
)

// publisher turns lines into messages, and knows which of them are confirmed.
type publisher struct {
	*session
	command *cli.Context
	// The client drops a notice that finds no room, so these can hold one for each message.
	confirms chan amqp091.Confirmation
	returns  chan amqp091.Return
	// resends says that each message has a sequence, so that it can be sent again after a change of leader.
	resends bool
	// unconfirmed are the messages that are on their way, in order.
	unconfirmed      []outgoing
	unconfirmedBytes int
	confirmed        int
	confirmedLine    int
}

type outgoing struct {
	line          int
	exchange, key string
	message       amqp091.Publishing
}

// openPublisher checks first that the stream exists.
func openPublisher(c *cli.Context, stream string) (*publisher, error) {
	s, err := openSession(c)
	if err != nil {
		return nil, err
	}
	p := &publisher{command: c}
	_, err = s.depth(stream)
	if err == nil {
		err = p.attach(s)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return p, nil
}

func (p *publisher) attach(s *session) error {
	p.session = s
	blockings := s.connection.NotifyBlocked(make(chan amqp091.Blocking, 1))
	go func() {
		for blocking := range blockings {
			if blocking.Active {
				note(p.command, "waiting, as the server has blocked publishers: %s", blocking.Reason)
			}
		}
	}()
	p.confirms = s.NotifyPublish(make(chan amqp091.Confirmation, maxUnconfirmed))
	p.returns = s.NotifyReturn(make(chan amqp091.Return, maxUnconfirmed))
	return s.explain(s.Confirm(false))
}

func (p *publisher) close() { p.session.close() }

// send publishes the message for a line. A closed channel is no error here: the end of the confirms reports it.
func (p *publisher) send(l line, exchange, key string, message amqp091.Publishing) error {
	m := outgoing{line: l.number, exchange: exchange, key: key, message: message}
	if err := p.transmit(m); err != nil {
		return err
	}
	p.unconfirmed = append(p.unconfirmed, m)
	p.unconfirmedBytes += len(message.Body)
	return nil
}

func (p *publisher) transmit(m outgoing) error {
	if err := p.Publish(m.exchange, m.key, true, false, m.message); !isLost(explain(err)) {
		return err
	}
	return nil
}

// resume sends what is unconfirmed to the next leader. It returns the cause if that would not be safe.
func (p *publisher) resume(cause error) error {
	for p.clustered && isLost(cause) && (p.resends || len(p.unconfirmed) == 0) {
		p.close()
		s, err := reopenSession(p.command, cause)
		if err != nil {
			return err
		}
		cause = p.attach(s)
		for index := 0; cause == nil && index < len(p.unconfirmed); index++ {
			cause = p.transmit(p.unconfirmed[index])
		}
	}
	return cause
}

// publishAll gives each line to handle, which may send it, and waits for every confirm.
// Whatever stops it, the error says how much of the input is safely stored.
func (p *publisher) publishAll(ctx context.Context, lines iter.Seq2[line, error], handle func(line) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// A read of standard input cannot be cancelled, so it is done aside.
	queued := make(chan line, maxLinesAhead)
	var readErr error
	go func() {
		defer close(queued)
		for l, err := range lines {
			if err != nil {
				readErr = err
				return
			}
			select {
			case queued <- l:
			case <-ctx.Done():
				return
			}
		}
	}()

	var failure error
	for sending := true; sending || len(p.unconfirmed) > 0; {
		next, interrupted := queued, ctx.Done()
		if !sending {
			next, interrupted = nil, nil
		} else if len(p.unconfirmed) == maxUnconfirmed || p.unconfirmedBytes > maxUnconfirmedBytes {
			next = nil
		}
		select {
		case l, open := <-next:
			if !open {
				sending, failure = false, cmp.Or(readErr, context.Cause(ctx))
			} else if err := handle(l); err != nil {
				sending, failure = false, fmt.Errorf("line %d: %w", l.number, err)
			}
		case <-interrupted:
			sending, failure = false, context.Cause(ctx)
		case confirmation, open := <-p.confirms:
			var err error
			if open {
				err = p.settle(confirmation)
			} else {
				err = p.resume(cmp.Or(context.Cause(ctx), p.refusal()))
			}
			if err != nil {
				return p.stoppedBy(err)
			}
		}
	}
	return p.stoppedBy(failure)
}

func (p *publisher) settle(confirmation amqp091.Confirmation) error {
	switch {
	case len(p.returns) > 0: // a return comes before its message's confirm
		return errors.New("the stream was deleted")
	case !confirmation.Ack:
		return fmt.Errorf("line %d: the server did not take the message", p.unconfirmed[0].line)
	}
	p.confirmed++
	p.confirmedLine = p.unconfirmed[0].line
	p.unconfirmedBytes -= len(p.unconfirmed[0].message.Body)
	p.unconfirmed[0] = outgoing{}
	p.unconfirmed = p.unconfirmed[1:]
	return nil
}

// refusal says why the channel closed. Runnel confirms all that came before a
// message that it refuses, so the fault is in the first line left unconfirmed.
func (p *publisher) refusal() error {
	reason := <-p.closed
	if reason != nil && reason.Code == amqp091.PreconditionFailed && len(p.unconfirmed) > 0 {
		return fmt.Errorf("line %d: %w", p.unconfirmed[0].line, closeError(reason))
	}
	return closeError(reason)
}

func (p *publisher) stoppedBy(err error) error {
	switch {
	case err == nil:
		return nil
	case p.confirmed == 0:
		return fmt.Errorf("%w (no message was confirmed)", err)
	}
	return fmt.Errorf("%w (confirmed %s, up to line %d)", err, plural(p.confirmed, "message"), p.confirmedLine)
}
