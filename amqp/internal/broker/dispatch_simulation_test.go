package broker_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

var seeds = flag.Uint64("simulation-seeds", 32, "how many histories to simulate; 32 cover each mix of settings")

const (
	simulationSteps = 400
	maxRetries      = 2
)

// TestGroupSimulation has members join, leave, ack, nack, stall, hang and crash, while
// settings change, dead letters are redriven, the broker restarts, retention runs and the clock steps. A member reads only
// when the Consumer contract says to, so a lost wake-up leaves a message unsettled.
func TestGroupSimulation(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newSimulation(t, seed).play() })
		})
	}
}

type simulation struct {
	*fixture
	random    *rand.Rand
	arguments wire.Table
	members   []*member
	model     *groupModel
	// version is the latest that a member has brought.
	version          int64
	keptUntilSettled bool
}

type holding struct {
	receipt broker.Receipt
	message *message
	// late is set once a timeout has taken it back.
	late bool
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{fixture: newFixture(t), random: rand.New(rand.NewPCG(seed, 0))}
	t.Cleanup(s.stop)
	s.model = &groupModel{t: t, now: s.clock.Now, singleActive: seed%2 == 1, ordered: seed/2%2 == 1, filtered: seed/4%2 == 1}
	s.arguments = wire.Table{
		"x-stream-group": "g", "x-stream-offset": "first", "x-stream-max-retries": int64(maxRetries),
		"x-single-active-consumer": s.model.singleActive,
	}
	if s.model.ordered {
		s.arguments["x-stream-order-by"] = "key"
	}
	if s.model.filtered {
		s.arguments["x-stream-filter"] = "wanted"
	}
	declared := wire.Table{"x-queue-type": "stream"}
	switch seed / 8 % 4 {
	case 1:
		declared["x-max-length"] = int64(25)
	case 2:
		declared["x-max-age"] = "8s"
	case 3:
		declared["x-stream-keep"], s.keptUntilSettled = "until-settled", true
	}
	s.declare(declared)
	s.changeVersion()
	return s
}

func (s *simulation) stop() {
	s.broker.Stop()
	for len(s.members) > 0 {
		s.leave(s.members[0], broker.Released)
	}
	s.fixture.stop()
}

func (s *simulation) play() {
	for range simulationSteps {
		s.step()
		synctest.Wait()
	}
	s.drain()
	q, err := s.session.VHost().Queue("s")
	amqptest.Check(s.t, err)
	group, err := q.Group("g")
	amqptest.Check(s.t, err)
	s.model.checkEnd(group.GroupStats, s.floor(), s.deadLetters())
	if s.keptUntilSettled && (group.Trimmed > 0 || s.floor() != s.model.stored) {
		s.t.Errorf("the stream starts at %d of %d, and took %d from under the group", s.floor(), s.model.stored, group.Trimmed)
	}
	if group.Lag != 0 || group.Dead != int64(len(s.deadLetters())) || group.Version != s.version {
		s.t.Errorf("the group ends as %+v", group)
	}
}

func (s *simulation) step() {
	switch roll := s.random.IntN(100); {
	case roll < 10:
		s.publish(1+s.random.IntN(6), 0)
	case roll < 13:
		s.publish(1, time.Duration(1+s.random.IntN(5000))*time.Millisecond)
	case roll < 18 && len(s.members) < 4 || len(s.members) == 0 && roll < 60:
		s.join()
	case roll < 24:
		time.Sleep(time.Duration(s.random.IntN(1500)) * time.Millisecond)
	case roll < 26:
		s.model.endWaits()
		s.clock.Step(time.Duration(s.random.IntN(8000)-4000) * time.Millisecond)
	case roll < 27:
		s.stop()
		s.start()
	case roll < 28 && len(s.members) < 6:
		s.changeVersion()
	case roll < 30 && len(s.members) < 6:
		s.hang()
	case roll < 32:
		s.redrive()
	case len(s.members) > 0:
		s.act(s.members[s.random.IntN(len(s.members))])
	}
}

func (s *simulation) act(m *member) {
	switch roll := s.random.IntN(100); {
	case roll < 2:
		s.leave(m, broker.Released)
	case roll < 4:
		s.leave(m, broker.Crashed)
	case roll < 6:
		s.cancel(m)
	case roll < 10:
		m.stalled = !m.stalled && roll < 8
	case roll < 45 || len(m.held) == 0:
		s.deliver(m, 1+s.random.IntN(8))
	case roll < 85:
		s.settle(m, s.random.IntN(len(m.held)), broker.Acked)
	case roll < 97:
		s.settle(m, s.random.IntN(len(m.held)), broker.Requeued)
	default:
		s.settle(m, s.random.IntN(len(m.held)), broker.Rejected)
	}
}

func (s *simulation) publish(count int, delay time.Duration) {
	for range count {
		m := &message{key: s.random.IntN(4), wanted: s.random.IntN(3) > 0}
		headers := wire.Table{"key": m.key}
		if m.wanted {
			headers["x-stream-filter-value"] = "wanted"
		}
		if delay > 0 {
			m.notBefore = s.clock.Now().Add(delay).Truncate(time.Millisecond)
			headers["x-deliver-at"] = m.notBefore.UnixMilli()
		}
		s.send(headers, strconv.Itoa(s.model.publish(m)))
	}
}

// join adds a member of the latest version, or an outdated one whose settings must be ignored.
func (s *simulation) join() {
	arguments := s.arguments
	if s.random.IntN(3) == 0 {
		arguments = wire.Table{"x-stream-group": "g", "x-stream-group-version": s.version - 1, "x-stream-filter": "none", "x-stream-max-retries": int64(0)}
	}
	s.members = append(s.members, s.consume("s", 1+s.random.IntN(8), arguments))
}

// deliver gives the member one turn, with room for that many messages.
func (s *simulation) deliver(m *member, room int) {
	if m.cancelled || m.stalled || !m.woken.Swap(false) {
		return
	}
	floor := s.floor()
	progress, err := m.Deliver(func(d *broker.Delivery) bool {
		room--
		if room < 0 {
			return false
		}
		m.held = append(m.held, holding{receipt: d.Receipt, message: s.model.deliver(m, d, floor)})
		return true
	})
	amqptest.Check(s.t, err)
	if len(m.held) > m.prefetch {
		s.t.Fatalf("a member with a prefetch of %d holds %d", m.prefetch, len(m.held))
	}
	if progress != stream.CaughtUp {
		m.woken.Store(true)
	}
}

func (s *simulation) settle(m *member, index int, outcome broker.Outcome) {
	h := m.held[index]
	m.held = slices.Delete(m.held, index, index+1)
	if !h.late {
		s.model.settle(h.message, outcome, s.floor())
	}
	m.Settle(h.receipt, 1, outcome)
	m.woken.Store(true)
}

func (s *simulation) cancel(m *member) {
	if !m.cancelled {
		m.cancelled = true
		m.Cancel()
	}
}

// leave ends a member's channel. The oldest that it holds has the outcome.
func (s *simulation) leave(m *member, outcome broker.Outcome) {
	m.window.Close()
	for s.cancel(m); len(m.held) > 0; outcome = broker.Released {
		s.settle(m, 0, outcome)
	}
	s.members = slices.DeleteFunc(s.members, func(each *member) bool { return each == m })
}

// floor brings the model up to date with the stream, and returns its oldest offset.
func (s *simulation) floor() int64 {
	q, err := s.session.VHost().Queue("s")
	amqptest.Check(s.t, err)
	stats, err := q.Stats()
	amqptest.Check(s.t, err)
	s.model.stored = stats.Next
	return stats.First
}

// drain acks all that comes, until every delay and retry is long past.
func (s *simulation) drain() {
	s.join()
	for range 40 {
		for busy := true; busy; synctest.Wait() {
			busy = false
			for _, m := range s.members {
				m.stalled = false
				busy = busy || m.woken.Load() && !m.cancelled || len(m.held) > 0
				for s.deliver(m, m.prefetch); len(m.held) > 0; {
					s.settle(m, 0, broker.Acked)
				}
			}
		}
		time.Sleep(time.Second)
		synctest.Wait()
	}
}

// deadLetters returns the headers of each message in the dead stream, by its number.
func (s *simulation) deadLetters() map[int]wire.Table {
	letters := map[int]wire.Table{}
	if _, err := s.session.VHost().Queue("s.dead.g"); err != nil {
		return letters
	}
	reader := s.consume("s.dead.g", len(s.model.messages), wire.Table{"x-stream-offset": "first"})
	defer reader.Cancel()
	for progress := stream.Yielded; progress != stream.CaughtUp; {
		var err error
		progress, err = reader.Deliver(func(d *broker.Delivery) bool {
			number, _ := strconv.Atoi(string(d.Body))
			if letters[number] != nil {
				s.t.Errorf("message %d is dead twice", number)
			}
			letters[number] = wire.Envelope(d.Head).Properties().Headers().Table()
			return true
		})
		amqptest.Check(s.t, err)
	}
	return letters
}
