package broker

import (
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// Conditions hold back the deletion of a queue.
type Conditions struct{ IfUnused, IfEmpty bool }

// DeleteQueue deletes a queue or a stream, if it exists, and returns how many messages it held.
func (s *Session) DeleteQueue(name string, conditions Conditions) (messages int64, err error) {
	q, err := s.queue(auth.Configure, name)
	if err != nil && refusal.KindOf(err) != refusal.NotFound {
		return 0, err
	}
	if q != nil && q.backlog != nil {
		q.backlog.catchUp()
	}
	v := s.vhost
	err = v.change(func(c *change) error {
		if q == nil || v.queues[name] != q {
			return nil
		}
		// Deleting is a way out of damage, so that is no reason to refuse.
		stats, unreadable := q.Stats()
		if conditions.IfEmpty && (stats.Ready > 0 || unreadable != nil) {
			return refusal.Invalid.Errorf("%s not empty", q.label())
		}
		if !q.markDeletedIf(func() bool { return !conditions.IfUnused || len(q.consumers) == 0 }) {
			return refusal.Invalid.Errorf("%s in use", q.label())
		}
		messages = stats.Ready
		v.removeQueue(c, q)
		return nil
	})
	return messages, err
}

// markDeletedIf shuts out new consumers if the condition holds, and reports whether it did.
func (q *Queue) markDeletedIf(condition func() bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.deleted = q.deleted || condition()
	q.noteActivity()
	return q.deleted
}

// removeQueue deletes a queue. Its consumers find out from its logs.
func (v *VHost) removeQueue(c *change, q *Queue) {
	q.markDeletedIf(func() bool { return true })
	v.unlist(q)
	q.clearCost()
	if q.owner != nil {
		delete(q.owner.owned, q)
	}
	if q.stored() {
		c.forget(recordQueue, v.name, q.Name)
	}
	v.removeBindings(c, q.inbound)
	for _, log := range q.logs {
		c.batch.DeleteLog(log)
	}
	q.deleteRedriveLogs(c)
	c.then(q.stop)
}

// deleteIf deletes a queue that has no consumer, if the condition holds under its lock.
func (q *Queue) deleteIf(condition func() bool) {
	v := q.vhost
	if v.broker.stopped() {
		return
	}
	err := v.broker.apply(&v.mu, func(c *change) error {
		if v.queues[q.Name] == q && q.markDeletedIf(func() bool { return len(q.consumers) == 0 && condition() }) {
			v.removeQueue(c, q)
		}
		return nil
	})
	if err != nil {
		v.broker.logger.Error("could not delete an unused queue", "vhost", v.name, "queue", q.Name, "error", err)
	}
}

// touch notes a use of the queue, from which x-expires counts.
func (q *Queue) touch() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.restartExpiry()
}

// restartExpiry is touch for a caller that holds the queue's lock.
func (q *Queue) restartExpiry() {
	expires := q.settings.Load().Expires
	if q.IsStream() || expires == argument.None || q.deleted || q.vhost.broker.stopped() {
		return
	}
	lifetime := time.Duration(expires) * time.Millisecond
	q.lastUsed = time.Now()
	if q.unused != nil {
		q.unused.Reset(lifetime)
		return
	}
	q.unused = time.AfterFunc(lifetime, func() {
		q.vhost.broker.spawn(func() { q.deleteIf(q.expired) })
	})
}

func (q *Queue) expired() bool {
	lifetime := q.settings.Load().Expires
	return lifetime != argument.None && time.Since(q.lastUsed) >= time.Duration(lifetime)*time.Millisecond
}

// explain says which queue an error from the store is about.
func (q *Queue) explain(err error) error {
	switch {
	case err == nil || refusal.KindOf(err) != 0:
		return err
	case errors.Is(err, stream.ErrDeleted):
		return q.errGone()
	}
	return fmt.Errorf("%s: %w", q.vhost.label(string(q.Type())+" queue", q.Name), err)
}
