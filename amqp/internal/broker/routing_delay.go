package broker

import (
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

const (
	// UnroutableStream keeps the delayed messages that had no route when they
	// were due, the at-least-once dead letters that had none, and any that outgrew a frame.
	UnroutableStream = "runnel.unroutable"
	unroutableAge    = "7D"
	// maxReleaseBytes bounds the delayed messages that are in memory at once.
	maxReleaseBytes = 1 << 20
	// delayedCopied flags a message whose CC and BCC keys route it too.
	delayedCopied = 1
)

// A delayed message is stored as
//
//	+-------+-------+----------+----------+----------+------+
//	| flags | vhost | vhost ID | exchange | envelope | body |
//	+-------+-------+----------+----------+----------+------+
//
// with one byte of flags, and a varint length before each other part but the
// body. The exchange is the one that is to route it.
func encodeDelayed(v *VHost, e *Exchange, envelope wire.Envelope, copied bool) []byte {
	head := []byte{0}
	if copied {
		head[0] |= delayedCopied
	}
	for _, part := range []string{v.name, v.id, e.Name, string(envelope)} {
		head = append(binary.AppendUvarint(head, uint64(len(part))), part...)
	}
	return head
}

type delayed struct {
	vhost, vhostID, exchange string
	message                  Message
}

// decodeDelayed reports false for an entry that encodeDelayed did not make.
func decodeDelayed(value []byte) (_ delayed, ok bool) {
	if len(value) == 0 || value[0]&^delayedCopied != 0 {
		return delayed{}, false
	}
	directions, value := argument.Directions{Copied: value[0]&delayedCopied != 0}, value[1:]
	var parts [4][]byte
	for index := range parts {
		parts[index], value, ok = cutPart(value)
		if !ok {
			return delayed{}, false
		}
	}
	message := Message{Envelope: parts[3], Body: value, directions: directions}
	return delayed{string(parts[0]), string(parts[1]), string(parts[2]), message}, message.Envelope.Valid()
}

// releaseDelayed routes delayed messages as they fall due, until the broker stops.
func (b *Broker) releaseDelayed() {
	added := make(chan struct{}, 1)
	defer b.store.WatchSchedule(func() {
		select {
		case added <- struct{}{}:
		default:
		}
	})()
	complaints := rate.Sometimes{Interval: idleCheckInterval} // each delayed publish brings another attempt
	for !b.stopped() {
		next, err := b.releaseDue()
		if err != nil && !errors.Is(err, stream.ErrNoRoom) {
			complaints.Do(func() { b.logger.Error("could not route delayed messages", "error", err) })
		}
		var alarm <-chan time.Time
		switch {
		case errors.Is(err, stream.ErrNoRoom):
			alarm = time.After(roomRetryInterval)
		case err != nil:
			alarm = time.After(idleCheckInterval)
		case !next.IsZero():
			alarm = time.After(min(next.Sub(b.store.Now()), clockCheckInterval))
		}
		select {
		case <-alarm:
		case <-added:
		case <-b.running.Done():
		}
	}
}

// releaseDue releases some of what is due, and returns when the next message is.
func (b *Broker) releaseDue() (next time.Time, err error) {
	// In a cluster the read waits for a majority, which must not hold up dead letters and transactions.
	erasure := b.lastErasure.Load()
	due, next, err := b.store.Due(maxReleaseBytes)
	b.bulk.Lock()
	defer b.bulk.Unlock()
	if b.lastErasure.Load() != erasure { // it may have taken some of them
		due, next, err = b.store.Due(maxReleaseBytes)
	}
	return next, errors.Join(err, b.release(due))
}

// release routes messages in one batch with their removal from the schedule.
func (b *Broker) release(due []stream.Scheduled) (err error) {
	if len(due) == 0 {
		return nil
	}
	p := (&VHost{broker: b}).newMover()
	for _, entry := range due {
		err = b.releaseEntry(p, entry)
		if err != nil {
			break
		}
		p.batch.Unschedule(entry)
		err = p.endMove()
		if err != nil {
			break
		}
	}
	_, failure := p.Commit()
	return errors.Join(err, failure)
}

// releaseEntry routes a delayed message, unless its vhost has been deleted.
func (b *Broker) releaseEntry(p *Publisher, entry stream.Scheduled) error {
	d, ok := decodeDelayed(entry.Value)
	if !ok {
		return b.keepForeignEntry(p, entry)
	}
	v, _ := b.VHost(d.vhost)
	if v == nil || v.id != d.vhostID {
		return nil
	}
	p.vhost = v
	return p.routeDue(d.exchange, &d.message)
}

// keepForeignEntry takes an entry that a program has scheduled through the store's own API. It cannot
// stay, or it would be due for ever, so it becomes the body of a message that only an administrator can reach.
func (b *Broker) keepForeignEntry(p *Publisher, entry stream.Scheduled) error {
	b.logger.Warn("a scheduled entry is no delayed message, and is set aside", "vhost", recoveredVHost, "stream", UnroutableStream, "due", entry.Due)
	err := b.apply(&b.mu, func(c *change) error {
		p.vhost = b.ensureVHost(c, recoveredVHost)
		return nil
	})
	if err != nil {
		return err
	}
	return p.keepUnroutable(&Message{Envelope: wire.NewEnvelope("", "", wire.Properties(wire.NoProperties)), Body: entry.Value})
}

func (p *Publisher) routeDue(exchange string, m *Message) error {
	v := p.vhost
	e, _ := v.Exchange(exchange)
	p.router.route(v, e, m)
	if p.router.routed() {
		// Its publisher was confirmed long ago, so a full queue must not lose it either.
		if fate, err := p.place(m); err != nil || fate != Refused {
			return err
		}
	}
	v.broker.Counters.UnroutableWhenDue.Add(1)
	return p.keepUnroutable(m)
}

// keepUnroutable stores a message that has nowhere to go, and must not be lost.
func (p *Publisher) keepUnroutable(m *Message) error {
	q, err := p.vhost.streamOnDemand(UnroutableStream, wire.Table{"x-max-age": unroutableAge})
	if err != nil {
		return err
	}
	return p.placeIn(q, m)
}
