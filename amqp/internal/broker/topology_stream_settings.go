package broker

import (
	"fmt"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// StreamPatch is changes to a stream's own settings, as argument.OwnSettings.Patch takes them.
type StreamPatch struct {
	Stream  string
	Changes wire.Table
}

// OwnSettings returns those of a stream's settings that win over its policy and its arguments.
func (q *Queue) OwnSettings() argument.OwnSettings {
	if own := q.own.Load(); own != nil {
		return *own
	}
	return argument.OwnSettings{}
}

// PatchStream makes all of the changes, which hold at once, or none.
func (s *Session) PatchStream(patch StreamPatch) error {
	if err := s.require(auth.Configure, queueKind, patch.Stream); err != nil {
		return err
	}
	v := s.vhost
	return v.change(func(c *change) error {
		err := v.checkPatch(patch)
		if err == nil {
			v.patchStream(c, patch)
		}
		return err
	})
}

func (v *VHost) checkPatch(patch StreamPatch) error {
	q, err := v.findQueue(patch.Stream)
	if err != nil {
		return err
	}
	if !q.IsStream() {
		return refusal.NotFound.Errorf("%s is not a stream", v.label(queueKind, q.Name))
	}
	_, err = q.OwnSettings().Patch(patch.Changes)
	return err
}

// patchStream makes changes that have been checked. The stream has them before any of the
// change's effects runs, so a policy that comes with them never trims what they are to keep.
func (v *VHost) patchStream(c *change, patch StreamPatch) {
	q := v.queues[patch.Stream]
	own, _ := q.OwnSettings().Patch(patch.Changes)
	q.own.Store(&own)
	q.choosePolicy()
	v.saveQueue(c, q.QueueDefinition, q.logs, own)
	c.then(q.enforce)
}

// loadOwnSettings must precede the stream's start.
func (q *Queue) loadOwnSettings(stored wire.Table) error {
	if len(stored) == 0 {
		return nil
	}
	own, err := argument.OwnSettings{}.Patch(stored)
	if err != nil {
		return fmt.Errorf("the settings of %s: %w", q.label(), err)
	}
	q.own.Store(&own)
	q.choosePolicy()
	return nil
}
