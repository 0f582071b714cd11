package stream

import (
	"fmt"

	"github.com/runnel/runnel/stream/internal/format"
)

// load reads the state that is kept in memory: a little for each log, group,
// segment and unsettled message.
func (s *Store) load() error {
	if _, err := s.engine.Get(format.KindCounters.Key(), s.counters.Decode); err != nil {
		return err
	}
	s.nextID.Store(s.counters.LastID)
	s.pipeline.evaluated.Store(s.counters.Commit)
	s.pipeline.applied.Store(s.counters.Commit)
	s.activity.scheduled.Store(s.counters.Scheduled)
	for _, step := range []struct {
		kind format.Kind
		load func(key, value []byte) error
	}{
		{format.KindSegment, s.loadSegment},
		{format.KindHead, s.loadHead},
		{format.KindFront, s.loadFront},
		{format.KindGroup, s.loadGroup},
	} {
		if err := s.scan(step.kind.All(), step.load); err != nil {
			return err
		}
	}
	logs := s.untidy.waiting() // all of them, in the order of their memory
	for _, log := range logs {
		for _, group := range log.groups {
			if err := group.loadUnsettled(); err != nil {
				return err
			}
		}
	}
	return s.loadClock(logs)
}

func (s *Store) loadHead(key, value []byte) error {
	log := &Log{store: s, id: format.FirstNumber(key)}
	deleted, err := log.decodeHead(value)
	log.visible = log.applied.Tally
	log.deleting = deleted || log.options.Transient
	log.deleted.Store(log.deleting)
	s.logs[log.id] = log
	log.markUntidy()
	return err
}

func (s *Store) loadFront(key, value []byte) error {
	log := s.logs[format.FirstNumber(key)]
	if log == nil {
		return fmt.Errorf("%w: log %d has lost its head record", ErrDamaged, format.FirstNumber(key))
	}
	return log.front.Decode(value)
}
