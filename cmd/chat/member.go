package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The wait before a reconnection doubles from the first of these to the second.
const (
	shortestWait = 50 * time.Millisecond
	longestWait  = 2 * time.Second
)

// deletion is the type of a message which says that the one named by its correlation ID was erased.
const deletion = "deletion"

var errRoomDeleted = errors.New("the room was deleted")

// member is all that must outlive a connection.
type member struct {
	url, room, name string
	// httpURL is the server's HTTP address, which deleting a message needs.
	httpURL string
	screen  io.Writer

	// oldest is the lowest offset that has been shown.
	oldest int64
	// said holds the IDs of this member's messages, oldest first.
	said []string
	// unconfirmed is sent again after a reconnection.
	unconfirmed *amqp.Publishing
	// shown holds the IDs of the messages that are on the screen. One can come twice: its
	// first try may have been stored too, and after a crash the cursor may be a little behind.
	shown map[string]bool
}

// chat runs until the member leaves, and reconnects for as long as it takes.
func (m *member) chat(ctx context.Context, typed <-chan string) error {
	m.shown = map[string]bool{}
	m.oldest = unknown
	r, err := join(m.url, m.room)
	for err == nil {
		err = m.visit(ctx, r, typed)
		r.leave()
		if err == nil || ctx.Err() != nil || isFinal(err) {
			break
		}
		m.print("* the connection was lost")
		r, err = m.rejoin(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// isFinal reports whether trying again would get the same answer.
func isFinal(err error) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return errors.Is(err, errRoomDeleted) || ok && (refusal.Recover || refusal.Code == amqp.NotAllowed)
}

func (m *member) rejoin(ctx context.Context) (*room, error) {
	for wait := shortestWait; ; wait = min(2*wait, longestWait) {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if r, err := join(m.url, m.room); err == nil || isFinal(err) {
			return r, err
		}
	}
}

// visit runs for the life of one connection, and returns nil if the member leaves.
func (m *member) visit(ctx context.Context, r *room, typed <-chan string) error {
	live, err := r.follow(m.name)
	if err != nil {
		return err
	}
	m.print("* you are in " + m.room)
	for err = m.send(ctx, r); err == nil; {
		select {
		case delivery, open := <-live:
			if !open && r.channel.IsClosed() {
				return amqp.ErrClosed
			} else if !open {
				return errRoomDeleted
			}
			m.show(delivery)
			err = delivery.Ack(false)
		case line, open := <-typed:
			line = strings.TrimSpace(line)
			if !open || line == "/quit" {
				return nil
			}
			err = m.obey(ctx, r, line)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (m *member) obey(ctx context.Context, r *room, line string) error {
	switch line {
	case "":
		return nil
	case "/more":
		return m.pageBack(r)
	case "/delete":
		return m.deleteLast(ctx, r)
	}
	m.unconfirmed = m.newMessage()
	m.unconfirmed.Body = []byte(line)
	m.said = append(m.said, m.unconfirmed.MessageId)
	return m.send(ctx, r)
}

func (m *member) newMessage() *amqp.Publishing {
	return &amqp.Publishing{MessageId: rand.Text(), Timestamp: time.Now(), Headers: amqp.Table{"from": m.name}}
}

// deleteLast erases the member's newest message from the history, and then tells those who have seen it.
func (m *member) deleteLast(ctx context.Context, r *room) error {
	if len(m.said) == 0 {
		m.print("* you have nothing to delete")
		return nil
	}
	id := m.said[len(m.said)-1]
	if err := erase(ctx, m.httpURL, m.url, m.room, id); err != nil {
		m.print("* the message was not deleted: " + err.Error())
		return nil
	}
	m.said = m.said[:len(m.said)-1]
	m.unconfirmed = m.newMessage()
	m.unconfirmed.Type = deletion
	m.unconfirmed.CorrelationId = id
	return m.send(ctx, r)
}

func (m *member) send(ctx context.Context, r *room) (err error) {
	if m.unconfirmed != nil {
		err = r.say(ctx, *m.unconfirmed)
		if err == nil {
			m.unconfirmed = nil
		}
	}
	return err
}

func (m *member) pageBack(r *room) error {
	page, err := r.before(m.oldest)
	if err != nil {
		return err
	}
	if len(page) == 0 {
		m.print("* there is nothing earlier")
		return nil
	}
	m.print("* earlier:")
	for _, delivery := range page {
		m.show(delivery)
	}
	m.print("* end of the page")
	return nil
}

func (m *member) show(delivery amqp.Delivery) {
	m.oldest = min(m.oldest, offsetOf(delivery))
	// An offset is the poorer ID, since a room that is made again gives its offsets out again.
	id := cmp.Or(delivery.MessageId, fmt.Sprint("offset ", offsetOf(delivery)))
	if m.shown[id] {
		return
	}
	m.shown[id] = true
	from, _ := delivery.Headers["from"].(string)
	if delivery.Type == deletion {
		m.print("* " + from + " deleted a message")
		return
	}
	m.print(fmt.Sprintf("%s <%s> %s", delivery.Timestamp.Format("15:04"), from, delivery.Body))
}

// print replaces control characters, with which one member could take over another's terminal.
func (m *member) print(line string) {
	fmt.Fprintln(m.screen, strings.Map(func(character rune) rune {
		if unicode.In(character, unicode.Cc, unicode.Bidi_Control) {
			return unicode.ReplacementChar
		}
		return character
	}, line))
}
