package broker

import (
	"bytes"
	"errors"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// Why a message died.
const (
	rejectedReason      = "rejected"
	retriesReason       = "retries"
	expiredReason       = "expired"
	overflowReason      = "maxlen"
	deliveryLimitReason = "delivery_limit"
)

const (
	// maxDying bounds the deaths of one pass, and maxDeadLetterBytes the messages
	// that are in memory to be moved.
	maxDying           = 4096
	maxDeadLetterBytes = 1 << 20
)

// death is a message that is to leave its group or queue without an ack.
type death struct {
	Receipt
	reason   string
	failures int64
}

// deadLetter is a dead message, read back.
type deadLetter struct {
	death
	envelope wire.Envelope
	body     []byte
	large    *stream.Body
}

// keep copies a message during the visit that shows it. A call of readLargeBody must follow, outside the visit.
func (l *deadLetter) keep(m *stream.Message) {
	l.envelope, l.body = bytes.Clone(m.Head), bytes.Clone(m.Body)
	if m.Large() {
		l.large = m.OpenBody()
	}
}

func (l *deadLetter) readLargeBody() (err error) {
	if l.large != nil {
		l.body, err = l.large.ReadAll()
	}
	return err
}

// markDead marks an offered message to die, unless enough are dying already.
func (d *dispatcher) markDead(receipt Receipt, reason string) bool {
	if len(d.dying)+len(d.roomless) >= maxDying {
		return false
	}
	d.dying = append(d.dying, death{Receipt: receipt, reason: reason})
	return true
}

// moveDeadLetters moves dead messages to where they go. Each leaves its group in the
// batch that stores it there, so a crash neither loses nor doubles it.
func (d *dispatcher) moveDeadLetters() {
	d.deadLettering.Lock()
	defer d.deadLettering.Unlock()
	d.queue.vhost.broker.settling.RLock()
	defer d.queue.vhost.broker.settling.RUnlock()
	d.mu.Lock()
	dying := d.dying
	d.dying = nil
	d.mu.Unlock()
	if !d.rules.keepsDead() {
		for _, each := range dying {
			each.lane.Ack(each.offset, 1)
		}
		return
	}
	err := d.moveAllLetters(dying)
	if err != nil {
		d.logFailure("could not move dead messages", err)
	}
}

// moveAllLetters returns the last failure. The letters that meet one are retried
// later, as failed messages are, so that they do not hold up the other letters.
func (d *dispatcher) moveAllLetters(dying []death) (failure error) {
	v := d.queue.vhost
	publisher := v.newMover()
	for len(dying) > 0 {
		unmoved, err := d.moveSomeLetters(publisher, &dying)
		switch {
		case err == nil:
			continue
		case errors.Is(err, stream.ErrNoRoom):
			d.keepRoomless(append(unmoved, dying...))
			return failure
		case errors.Is(err, stream.ErrDeleted), errors.Is(err, stream.ErrDamaged), errors.Is(err, stream.ErrClosed):
			return err // the rest stay unsettled, and so come back after a restart
		}
		for _, each := range unmoved {
			each.lane.Retry(each.offset, idleCheckInterval)
		}
		failure = err
		publisher = v.newMover()
		d.wake() // to set the alarm
	}
	return failure
}

// moveSomeLetters takes at least one death from the list, and returns those that it took and could not move.
func (d *dispatcher) moveSomeLetters(publisher *Publisher, dying *[]death) (unmoved []death, _ error) {
	b := d.queue.vhost.broker
	b.bulk.Lock()
	defer b.bulk.Unlock()
	letters, err := readLetters(dying)
	moved, failure := d.moveLetters(publisher, letters)
	for _, letter := range letters[moved:] {
		unmoved = append(unmoved, letter.death)
	}
	if err != nil && len(*dying) > 0 { // the one that could not be read
		unmoved = append(unmoved, (*dying)[0])
		*dying = (*dying)[1:]
	}
	return unmoved, errors.Join(err, failure)
}

// keepRoomless has a timer of its own, since a group with no members sets no alarm.
func (d *dispatcher) keepRoomless(deaths []death) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.roomless) == 0 {
		time.AfterFunc(roomRetryInterval, d.retryRoomless)
	}
	d.roomless = append(d.roomless, deaths...)
}

func (d *dispatcher) retryRoomless() {
	defer d.wake()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dying, d.roomless = append(d.roomless, d.dying...), nil
}

// readLetters reads the first deaths, as far as they are of one lane and fit, and removes them
// from the list. A large body ends them, so that no letter shares its fate if it cannot be read.
func readLetters(dying *[]death) (letters []deadLetter, err error) {
	l, size := (*dying)[0].lane, 0
	var trimmed []int64
	next := func() (int64, bool) {
		if len(*dying) == 0 || (*dying)[0].lane != l || size >= maxDeadLetterBytes {
			return 0, false
		}
		return (*dying)[0].offset, true
	}
	err = l.Fetch(next, func(m *stream.Message) bool {
		letter := deadLetter{death: (*dying)[0]}
		*dying = (*dying)[1:]
		if m == nil {
			trimmed = append(trimmed, letter.offset)
			return true
		}
		letter.keep(m)
		letters, size = append(letters, letter), size+len(m.Head)+m.BodySize()
		return !m.Large()
	})
	for _, offset := range trimmed {
		l.Release(offset, 1) // the group counts it when it next looks
	}
	return letters, err
}

// moveLetters returns how many of the letters, from the first, it has committed.
func (d *dispatcher) moveLetters(publisher *Publisher, letters []deadLetter) (moved int, err error) {
	staged := 0
	defer func() { d.queue.vhost.broker.Counters.DeadLettered.Add(int64(moved)) }()
	for index := range letters {
		letter := &letters[index]
		err = errors.Join(err, letter.readLargeBody())
		if err == nil {
			err = d.rules.sendDead(publisher, letter)
		}
		if err == nil {
			publisher.batch.Settle(letter.lane.Group, letter.offset)
			staged++
			err = publisher.endMove()
		}
		if err == nil && publisher.batch.Empty() {
			moved = staged
		}
	}
	_, failure := publisher.Commit()
	if failure == nil {
		moved = staged
	}
	return moved, errors.Join(err, failure)
}
