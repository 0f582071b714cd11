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
	// maxLinesAhead is few, as each line may be as long as the largest message.
	maxLinesAhead = 8
)

// publisher turns lines into messages, and knows which of them are confirmed.
type publisher struct {
	*session
	// The client drops a notice that finds no room, so these can hold one for each message.
	confirms chan amqp091.Confirmation
	returns  chan amqp091.Return
	// unconfirmed are the numbers of the lines that are on their way, in order.
	unconfirmed   []int
	confirmed     int
	confirmedLine int
}

// openPublisher checks first that the stream exists.
func openPublisher(c *cli.Context, stream string) (*publisher, error) {
	s, err := openSession(c)
	if err != nil {
		return nil, err
	}
	if _, err = s.depth(stream); err == nil {
		err = s.explain(s.Confirm(false))
	}
	if err != nil {
		s.close()
		return nil, err
	}
	blockings := s.connection.NotifyBlocked(make(chan amqp091.Blocking, 1))
	go func() {
		for blocking := range blockings {
			if blocking.Active {
				note(c, "waiting, as the server has blocked publishers: %s", blocking.Reason)
			}
		}
	}()
	return &publisher{
		session:  s,
		confirms: s.NotifyPublish(make(chan amqp091.Confirmation, maxUnconfirmed)),
		returns:  s.NotifyReturn(make(chan amqp091.Return, maxUnconfirmed)),
	}, nil
}

// send publishes the message for a line.
func (p *publisher) send(l line, exchange, key string, message amqp091.Publishing) error {
	err := p.Publish(exchange, key, true, false, message)
	if err == nil {
		p.unconfirmed = append(p.unconfirmed, l.number)
	}
	return err
}

// run gives each line to handle, which may send it, and waits for every confirm.
// Whatever stops it, the error says how much of the input is safely stored.
func (p *publisher) run(ctx context.Context, lines iter.Seq2[line, error], handle func(line) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// A read of standard input cannot be cancelled, so it is done aside.
	queued := make(chan line, maxLinesAhead)
	var readErr error
	go func() {
		defer close(queued)
		for l, err := range lines {
			if readErr = err; err != nil {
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
		} else if len(p.unconfirmed) == maxUnconfirmed {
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
			if !open {
				return p.stoppedBy(cmp.Or(context.Cause(ctx), p.refusal()))
			}
			if err := p.settle(confirmation); err != nil {
				return p.stoppedBy(err)
			}
		}
	}
	if errors.Is(failure, amqp091.ErrClosed) {
		failure = p.refusal()
	}
	return p.stoppedBy(failure)
}

func (p *publisher) settle(confirmation amqp091.Confirmation) error {
	switch {
	case len(p.returns) > 0: // a return comes before its message's confirm
		return errors.New("the stream was deleted")
	case !confirmation.Ack:
		return fmt.Errorf("line %d: the server did not take the message", p.unconfirmed[0])
	}
	p.confirmed, p.confirmedLine, p.unconfirmed = p.confirmed+1, p.unconfirmed[0], p.unconfirmed[1:]
	return nil
}

// refusal says why the channel closed. Runnel confirms all that came before a
// message that it refuses, so the fault is in the first line left unconfirmed.
func (p *publisher) refusal() error {
	reason := <-p.closed
	if reason != nil && reason.Code == amqp091.PreconditionFailed && len(p.unconfirmed) > 0 {
		return fmt.Errorf("line %d: %w", p.unconfirmed[0], closeError(reason))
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
