package broker_test

import (
	"fmt"
	"maps"
	"testing/synctest"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/filter/sql"
)

// changeVersion adds a member that brings other retry delays.
func (s *simulation) changeVersion() {
	s.version++
	delays := [2]time.Duration{time.Duration(1+s.random.IntN(2)) * time.Second, time.Duration(2+s.random.IntN(2)) * time.Second}
	s.arguments = maps.Clone(s.arguments)
	s.arguments["x-stream-group-version"], s.arguments["x-stream-retry-delays"] = s.version, fmt.Sprint(delays[0], delays[1])
	s.members = append(s.members, s.consume("s", 1+s.random.IntN(8), s.arguments))
	s.model.delays = delays
}

// hang adds a member that takes what it can, and answers only after its timeout.
func (s *simulation) hang() {
	const timeout, grace = 100 * time.Millisecond, 30 * time.Millisecond
	arguments := maps.Clone(s.arguments)
	arguments["x-consumer-timeout"] = timeout.Milliseconds()
	m := s.consume("s", 1+s.random.IntN(4), arguments)
	s.members = append(s.members, m)
	for synctest.Wait(); m.woken.Load(); synctest.Wait() {
		s.deliver(m, m.prefetch)
	}
	if len(m.held) < m.prefetch { // or it could be given more at a time that the model does not know
		s.cancel(m)
	}
	time.Sleep(timeout + grace)
	synctest.Wait()
	outcome := broker.Requeued
	for index := range m.held {
		h := &m.held[index]
		s.model.settle(h.message, outcome, s.floor())
		if outcome == broker.Requeued {
			h.message.notBefore = h.message.notBefore.Add(-grace)
		}
		h.late, outcome = true, broker.Released
	}
	s.cancel(m)
}

// redrive sends back the first few dead letters, or those with one order key.
func (s *simulation) redrive() {
	before, key := s.deadLetters(), s.random.IntN(6)
	which, want := broker.Redrive{Limit: int64(s.random.IntN(4))}, 0
	for number := range before {
		if key > 3 || s.model.messages[number].key == key {
			want++
		}
	}
	if which.Limit > 0 {
		want = min(want, int(which.Limit))
	}
	if key <= 3 {
		condition, err := sql.Compile(fmt.Sprint("key = ", key), s.clock.Now())
		amqptest.Check(s.t, err)
		which.Filter = condition
	}
	moved, err := s.session.Redrive(s.t.Context(), "s", "g", which)
	amqptest.Check(s.t, err)
	after := s.deadLetters()
	if int(moved) != want || len(before)-len(after) != want {
		s.t.Errorf("%d were redriven and %d left the dead stream, want %d", moved, len(before)-len(after), want)
	}
	for number, letter := range before {
		if after[number] == nil {
			s.model.redrive(number, letter)
		}
	}
}
