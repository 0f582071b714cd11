package streamconnection

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
)

// updateTime is how long a single active consumer has to answer the news of
// its turn, as in RabbitMQ. Until it does, nobody in its group reads.
const updateTime = time.Minute

// subscription is one of a connection's subscriptions.
type subscription struct {
	*broker.Subscription
	connection *Connection
	request    streamwire.Subscribe
	options    broker.SubscriptionOptions
	// version is that of its deliver frames, and bytes its part of the connection's state.
	version uint16
	bytes   int64

	// credit counts chunks. Consumed and position are for those who list subscriptions.
	credit, consumed, position atomic.Int64

	// cautious is how many more chunks must be small. Once the subscription is listed, it goes with the writer's duty.
	cautious int

	// The rest is under the connection's lock. The feed is nil while it may not read, and only whoever has the writer's duty reads it.
	feed *broker.Feed
	// scheduled is set while the writer has it in a list.
	scheduled bool
	// update is the consumer update that the client has yet to answer, if any.
	update *update
}

type update struct {
	id        streamwire.Correlation
	active    bool
	stopTimer func()
}

func (s *subscription) singleActive() bool {
	return s.request.Properties["single-active-consumer"] == "true"
}

// parseFilter returns nil if the properties name no filter value.
func parseFilter(properties streamwire.Properties) filter.Filter {
	wanted := filter.Requirement{Kind: filter.FilterValue, OrNone: properties["match-unfiltered"] == "true"}
	for name, value := range properties {
		if strings.HasPrefix(name, "filter.") {
			wanted.Values = append(wanted.Values, value)
		}
	}
	if len(wanted.Values) == 0 {
		return nil
	}
	return filter.Having(wanted)
}

func toPosition(p streamwire.Position) argument.Position {
	switch {
	case p.Anchor == streamwire.First:
		return argument.Position{Anchor: argument.AtOffset}
	case p.Anchor == streamwire.Last:
		return argument.Position{Anchor: argument.AtNewest}
	case p.Anchor == streamwire.AtOffset && p.Value >= 0: // it is unsigned, so any other is past the end
		return argument.Position{Anchor: argument.AtOffset, Offset: p.Value}
	case p.Anchor == streamwire.AtTime:
		return argument.Position{Anchor: argument.AtTime, Time: time.UnixMilli(p.Value)}
	}
	return argument.Position{Anchor: argument.AtEnd}
}

func toTable(properties streamwire.Properties) wire.Table {
	table := make(wire.Table, len(properties))
	for name, value := range properties {
		table[name] = value
	}
	return table
}

func (c *Connection) handleSubscribe(frame streamwire.Frame) error {
	var id streamwire.Correlation
	s := &subscription{connection: c, version: c.deliverVersion}
	if err := streamwire.Decode(frame.Payload, &id, &s.request); err != nil {
		return err
	}
	feed, err := s.start()
	if err != nil {
		return c.answer(frame.Key, id, nil, err)
	}
	c.respond(frame.Key, id, streamwire.OK, nil)
	if properties := s.request.Properties; s.singleActive() {
		s.Join(properties["name"], properties["super-stream"], s.tellTurn)
	} else {
		c.locked(func() { s.resume(feed) })
	}
	if s.Gone() {
		c.noteStreamGone() // it may not have been listed when that was first noted
	}
	return nil
}

// start lists the subscription, and returns its feed unless it must wait for its turn.
func (s *subscription) start() (feed *broker.Feed, err error) {
	c, request := s.connection, &s.request
	s.credit.Store(int64(request.Credit))
	if request.Credit <= cautiousCredit {
		s.cautious = int(request.Credit)
	}
	s.options = broker.SubscriptionOptions{Filter: parseFilter(request.Properties), Gone: c.noteStreamGone, ConsumerOptions: broker.ConsumerOptions{
		Queue: request.Stream, Tag: fmt.Sprint("stream.subid-", request.ID), NoAck: true, Arguments: toTable(request.Properties), Wake: s.wake,
	}}
	s.bytes = 2 * memory.ConsumerCost(s.options.Arguments) // the properties are kept in two forms
	s.Subscription, err = c.session.Subscribe(&s.options)
	if err != nil {
		return nil, err
	}
	if s.singleActive() {
		err = s.CheckJoin(request.Properties["name"])
	} else {
		feed, err = s.Open(toPosition(request.Position))
	}
	if err == nil {
		c.dropGone() // a client that has heard of a deletion may use the ID again
		c.locked(func() { err = c.addSubscription(s) })
	}
	if err != nil {
		s.Cancel()
	}
	return feed, err
}

func (c *Connection) addSubscription(s *subscription) error {
	if c.subscriptions[s.request.ID] != nil {
		return mistakef(streamwire.SubscriptionAlreadyExists, "a subscription has that ID")
	}
	counted := c.account.State.Take(s.bytes)
	if !counted {
		return errStateFull
	}
	c.subscriptions[s.request.ID] = s
	return nil
}

func (c *Connection) unsubscribe(id streamwire.ID) error {
	var s *subscription
	c.locked(func() { s = c.removeSubscription(id) })
	if s == nil {
		return mistakef(streamwire.SubscriptionDoesNotExist, "no subscription has that ID")
	}
	s.Cancel()
	c.pauseIfUnused()
	return nil
}

// removeSubscription returns the subscription, if there is one, for the caller to cancel once it has let go of the lock.
func (c *Connection) removeSubscription(id streamwire.ID) *subscription {
	s := c.subscriptions[id]
	if s != nil {
		delete(c.subscriptions, id)
		c.account.State.Give(s.bytes)
		s.pause()
	}
	return s
}

func (s *subscription) listed() bool { return s.connection.subscriptions[s.request.ID] == s }

// resume has a feed read. The caller is the reader, and holds the connection's lock, as for pause and schedule.
func (s *subscription) resume(feed *broker.Feed) {
	if s.listed() {
		s.feed = feed
		s.position.Store(feed.Position())
		s.schedule()
		s.connection.writer.owe()
	}
}

// pause stops deliveries, and forgets any update that is unanswered.
func (s *subscription) pause() {
	if s.update != nil {
		s.update.stopTimer()
	}
	s.feed, s.update = nil, nil
}

// schedule gives the subscription a place in the next round, and reports whether it needed one.
func (s *subscription) schedule() bool {
	if s.scheduled || s.feed == nil {
		return false
	}
	s.scheduled = true
	s.connection.ready = append(s.connection.ready, s)
	return true
}

// scheduleWithCredit is schedule for a caller without the lock. It passes over a subscription that has no credit.
func (s *subscription) scheduleWithCredit() bool {
	if s.credit.Load() <= 0 {
		return false
	}
	s.connection.mu.Lock()
	defer s.connection.mu.Unlock()
	return s.schedule()
}

// wake has the writer serve the subscription, if that has credit. Any goroutine may call it.
func (s *subscription) wake() {
	scheduled := s.scheduleWithCredit()
	if scheduled {
		s.connection.writer.wake()
	}
}

func (c *Connection) handleCredit(frame streamwire.Frame) error {
	id, chunks, err := streamwire.ParseCredit(frame.Payload)
	if err != nil {
		return err
	}
	c.mu.Lock()
	s := c.subscriptions[id]
	c.mu.Unlock()
	if s == nil {
		c.send(frame.Key|streamwire.Response, new(streamwire.SubscriptionDoesNotExist), new(id))
		return nil
	}
	// With credit in hand, it is scheduled already or has nothing to send.
	credit := s.credit.Add(int64(chunks))
	if credit-int64(chunks) <= 0 {
		s.scheduleWithCredit()
		c.writer.owe()
	}
	return nil
}

// tellTurn tells a single active consumer to start or to stop. It reads nothing until it has answered.
func (s *subscription) tellTurn(active bool) {
	c := s.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	if !s.listed() {
		return
	}
	s.pause()
	s.update = &update{
		id: c.request(streamwire.KeyConsumerUpdate, &streamwire.ConsumerUpdate{ID: s.request.ID, Active: active}), active: active,
		stopTimer: transport.AfterSilence(updateTime, func() {
			c.Interrupt(brokenError{fmt.Errorf("%w: a consumer update went unanswered for %v", errSilent, updateTime)})
		}),
	}
	c.writer.wake()
}

func (c *Connection) handleUpdateAnswer(frame streamwire.Frame) error {
	var id streamwire.Correlation
	var code streamwire.Code
	var position streamwire.Position
	if err := streamwire.Decode(frame.Payload, &id, &code); err != nil {
		return err
	}
	// Some clients give no position with a code that is not OK, or when they step down.
	unreadable := streamwire.Decode(frame.Payload, &id, &code, &position)
	s, answered := c.findUpdate(id)
	if s == nil { // a later update has replaced it
		return nil
	}
	if !answered.active {
		c.locked(s.pause)
		s.SteppedDown()
		return nil
	}
	if unreadable != nil || position.Anchor == streamwire.AsSubscribed {
		position = s.request.Position
	}
	feed, err := s.Open(toPosition(position))
	if err != nil {
		return s.unlessGone(err)
	}
	c.locked(func() {
		if s.update == answered {
			s.pause()
			s.resume(feed)
		}
	})
	return nil
}

func (c *Connection) findUpdate(id streamwire.Correlation) (*subscription, *update) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.subscriptions {
		if s.update != nil && s.update.id == id {
			return s, s.update
		}
	}
	return nil, nil
}

// unlessGone drops an error that only says that the stream was deleted, which the client hears of otherwise.
func (s *subscription) unlessGone(err error) error {
	if s.Gone() {
		return nil
	}
	return err
}
