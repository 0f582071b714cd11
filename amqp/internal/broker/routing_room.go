package broker

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/stream"
)

// roomRetryInterval is how often messages that found no room on disk are tried again.
const roomRetryInterval = 250 * time.Millisecond

// roomWait is how a publisher waits for room on disk.
type roomWait struct {
	alive   context.Context
	blocked func(bool)
}

// admission is consecutive messages in a publisher's batch that a queue has counted.
type admission struct {
	backlog         *backlog
	messages, bytes int64
}

// WaitForRoom makes the publisher wait, until the context ends, whenever the disk
// has no room for its batch. Blocked is told when a wait begins and when it
// succeeds. Without this, the commit fails with stream.ErrNoRoom.
func (p *Publisher) WaitForRoom(alive context.Context, blocked func(bool)) {
	p.roomWait = roomWait{alive, blocked}
}

// commitBatch leaves the batch empty, whatever the outcome.
func (p *Publisher) commitBatch() (stream.Ticket, error) {
	ticket, err := p.commitInTurn()
	if errors.Is(err, stream.ErrNoRoom) && p.roomWait.alive != nil {
		ticket, err = p.commitWhenThereIsRoom()
	}
	if err != nil {
		p.discardBatch()
	}
	clear(p.admissions)
	p.admissions = p.admissions[:0]
	return ticket, err
}

// discardBatch gives up a batch that will not be written, and the places that it has in queues.
func (p *Publisher) discardBatch() {
	for _, each := range p.admissions {
		each.backlog.admitted.Add(-each.messages)
		each.backlog.admittedBytes.Add(-each.bytes)
	}
	p.batch, p.admissions = stream.Batch{}, nil
}

func (p *Publisher) commitWhenThereIsRoom() (stream.Ticket, error) {
	p.roomWait.blocked(true)
	for {
		select {
		case <-p.roomWait.alive.Done():
			return 0, context.Cause(p.roomWait.alive)
		case <-time.After(roomRetryInterval):
		}
		ticket, err := p.commitInTurn()
		if !errors.Is(err, stream.ErrNoRoom) {
			p.roomWait.blocked(false)
			return ticket, err
		}
	}
}

// noteAdmission remembers a message that a queue has counted. If the batch were never
// written, it would otherwise take up a place for good, even under a limit that is set later.
func (p *Publisher) noteAdmission(counter *backlog, size int64) {
	if len(p.admissions) == 0 || p.admissions[len(p.admissions)-1].backlog != counter {
		p.admissions = append(p.admissions, admission{backlog: counter})
	}
	last := &p.admissions[len(p.admissions)-1]
	last.messages++
	last.bytes += size
}
