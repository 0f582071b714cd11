package amqp_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

var actorKinds = []struct {
	name string
	// timed is set if the model needs the server's clock to be nearly right.
	timed  bool
	create func() actor
}{
	{"a sync stream", false, func() actor { return &streamActor{name: "sync"} }},
	{"an async stream", false, func() actor { return &streamActor{name: "async", async: true} }},
	{"retention", false, func() actor { return &streamActor{name: "trimmed", maxLength: 5} }},
	{"producer sequences", false, func() actor { return &streamActor{name: "sequenced", sequenced: true} }},
	{"the stream protocol", false, func() actor { return &protocolActor{offset: *newJourney()} }},
	{"a queue", true, func() actor { return &workActor{name: "queue"} }},
	{"a group", true, func() actor { return &workActor{name: "events", group: true} }},
	{"a group in service", true, func() actor { return &serviceActor{settings: journey{states: []string{settingsText(0, baseRetries)}}} }},
	{"erasure", false, func() actor { return &eraseActor{offsets: map[int]int64{}} }},
	{"a cursor", false, func() actor { return &cursorActor{} }},
	{"transactions", false, func() actor { return &transactionActor{} }},
	{"delays", true, func() actor { return &delayActor{promised: map[int]bool{}, late: map[int]bool{}} }},
	{"topology", false, func() actor { return &topologyActor{journey: journey{states: []string{roomsText(nil)}}} }},
}

// streamActor writes a stream, and follows it.
type streamActor struct {
	name             string
	async, sequenced bool
	maxLength        int

	// sent are IDs by offset, of which the first promised must survive.
	sent             []int
	promised, lastID int
	lazy             lazyPromises
	live             <-chan amqp091.Delivery
}

func (a *streamActor) check(l *life) {
	arguments := amqp091.Table{"x-max-length": a.maxLength}
	if a.async {
		arguments["x-stream-flush"] = "async"
	}
	l.channel.DeclareStream(a.name, arguments)
	a.live, a.lazy = l.channel.Subscribe(a.name, 65535, amqp091.Table{"x-stream-offset": "first"}), nil
	found, end := collect(a.live, time.Nanosecond), 0
	for index, d := range found {
		offset := int(d.Headers["x-stream-offset"].(int64))
		l.require(index == 0 || offset == end, "%s goes from %d to offset %d", a.name, end, offset)
		l.require(offset < len(a.sent) && a.sent[offset] == l.identify(d), "%s has message %s at offset %d", a.name, d.MessageId, offset)
		end = offset + 1
	}
	l.require(end >= a.promised, "%s ends at %d, and %d were promised", a.name, end, a.promised)
	l.require(len(found) == end && (a.maxLength == 0 || end <= a.maxLength) || len(found) == a.maxLength, "%s keeps %d of %d", a.name, len(found), end)
	if l.promised() {
		a.sent, a.promised = a.sent[:min(end, len(a.sent))], min(end, len(a.sent))
	}
}

func (a *streamActor) step(l *life) {
	a.lazy.mature(l)
	first := len(a.sent)
	for range 1 + l.random.IntN(6) {
		a.lastID++
		a.sent = append(a.sent, a.lastID)
	}
	if a.sequenced { // as a producer does that is not sure what arrived
		first = max(0, first-l.random.IntN(8))
	}
	var messages []amqp091.Publishing
	for offset := first; offset < len(a.sent); offset++ {
		message := numbered(a.sent[offset])
		if a.sequenced {
			message.Headers = amqp091.Table{"x-stream-producer": "p", "x-stream-sequence": offset}
		}
		messages = append(messages, message)
	}
	if !a.async && l.random.IntN(2) == 0 {
		a.awaitDeliveries(l, messages)
		return
	}
	l.publish("", a.name, messages, func(index int) {
		promise := func() { a.promised = max(a.promised, first+index+1) }
		if a.async && !l.replicated {
			a.lazy.add(200*time.Millisecond, promise)
		} else {
			promise()
		}
	})
}

// awaitDeliveries ignores the confirms: what a consumer has seen is promised too.
func (a *streamActor) awaitDeliveries(l *life, messages []amqp091.Publishing) {
	for _, message := range messages {
		amqptest.Check(l.t, l.channel.Publish("", a.name, false, false, message))
	}
	for timeout := time.After(time.Second); ; {
		select {
		case d, open := <-a.live:
			if !l.expect(open, "the consumer of %s was closed", a.name) {
				return
			}
			end := int(d.Headers["x-stream-offset"].(int64)) + 1
			if l.promised() {
				a.promised = max(a.promised, end)
			}
			if end >= len(a.sent) {
				return
			}
		case <-timeout:
			l.expect(false, "%s never delivered offset %d", a.name, len(a.sent)-1)
			return
		}
	}
}

// workActor feeds a priority queue or a group, and acks, retries and rejects its messages.
type workActor struct {
	name     string
	group    bool
	journeys []*journey
	lazy     lazyPromises
}

const (
	waiting    = "waiting"
	dead       = "dead"
	retryDelay = 40 * time.Millisecond
	priorities = 3
)

func (a *workActor) deadStream() string { return a.name + ".dead.workers" }

func (a *workActor) expires(id int) bool { return !a.group && id%5 == 0 }

func (a *workActor) subscribe(l *life, prefetch int) (*amqptest.Channel, <-chan amqp091.Delivery) {
	var arguments amqp091.Table
	if a.group {
		arguments = amqp091.Table{"x-stream-group": "workers", "x-stream-offset": "first", "x-stream-retry-delays": retryDelay.String(), "x-stream-max-retries": 1}
	}
	channel := amqptest.OpenChannel(l.t, l.channel.Connection)
	return channel, channel.Subscribe(a.name, prefetch, arguments)
}

func (a *workActor) check(l *life) {
	if a.group {
		l.channel.DeclareStream(a.name, nil)
	} else {
		l.channel.DeclareStream(a.deadStream(), nil)
		l.channel.DeclareQueue(a.name, amqp091.Table{"x-max-priority": priorities - 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": a.deadStream()})
	}
	channel, deliveries := a.subscribe(l, 65535)
	defer channel.Close() // last, as what is held cannot die in the meantime
	found, latest := whereabouts{}, map[int]int{}
	for _, id := range found.add(l, waiting, collect(deliveries, 2*retryDelay+2*l.skew)) {
		l.require(a.group || id >= latest[id%priorities], "%s has %d after %d", a.name, id, latest[id%priorities])
		latest[id%priorities] = id
	}
	// A connection that breaks, as one to a follower can, counts a failure, and a last try after that goes to a member alone.
	// The messages behind it wait for that, and then go to any member.
	members := []<-chan amqp091.Delivery{deliveries}
	for more := a.group && l.replicated; more; {
		channel, deliveries := a.subscribe(l, 65535)
		defer channel.Close()
		members, more = append(members, deliveries), false
		for _, each := range members {
			more = len(found.add(l, waiting, collect(each, time.Nanosecond))) > 0 || more
		}
	}
	for _, each := range a.journeys {
		if a.group && l.replicated && slices.Contains(each.states[each.promised:], waiting) {
			each.attempt(dead)
		}
	}
	// A group's dead stream is made on demand, which is under test too.
	if l.exists(a.deadStream()) {
		found.add(l, dead, l.look(a.deadStream()))
	}
	found.check(l, a.name, a.journeys)
	for id, each := range a.journeys {
		if a.expires(id) && each.states[len(each.states)-1] == waiting {
			each.attempt(dead)
		}
	}
	a.lazy = nil
}

func (a *workActor) step(l *life) {
	a.lazy.mature(l)
	var messages []amqp091.Publishing
	var promises []func()
	for range l.random.IntN(6) {
		id, each := len(a.journeys), newJourney()
		message := numbered(id)
		a.journeys, promises, message.Priority = append(a.journeys, each), append(promises, each.attempt(waiting)), uint8(id%priorities)
		if a.expires(id) {
			message.Expiration = "200"
			each.attempt(dead)
		}
		messages = append(messages, message)
	}
	l.publish("", a.name, messages, func(index int) { promises[index]() })

	channel, deliveries := a.subscribe(l, 1+l.random.IntN(3))
	defer channel.Close()
	for _, d := range collect(deliveries, time.Nanosecond) {
		switch each := a.journeys[l.identify(d)]; l.random.IntN(5) {
		case 0, 1:
			a.lazy.add(time.Second, each.attempt(nowhere))
			amqptest.Check(l.t, d.Ack(false))
		case 2:
			a.lazy.add(time.Second, each.attempt(dead))
			amqptest.Check(l.t, d.Reject(false))
		case 3:
			if a.group { // whose retries may have run out
				each.attempt(dead)
			}
			amqptest.Check(l.t, d.Reject(true))
		}
	}
}

// transactionActor moves messages from a queue to both a stream and another queue.
type transactionActor struct {
	journeys []*journey
	// together are the messages of the transaction that the cut may have caught.
	together []int
	channel  *amqp091.Channel
}

func (a *transactionActor) check(l *life) {
	reader, found := amqptest.OpenChannel(l.t, l.channel.Connection), whereabouts{}
	for _, name := range []string{"inbox", "outbox"} {
		reader.DeclareQueue(name, nil)
		found.add(l, name, collect(reader.Subscribe(name, 65535, nil), time.Nanosecond))
	}
	amqptest.Check(l.t, reader.Close())
	l.channel.DeclareStream("ledger", nil)
	found.add(l, "ledger", l.look("ledger"))
	changed := 0
	for _, id := range a.together {
		if states := a.journeys[id].states; found.state(id) == states[len(states)-1] {
			changed++
		}
	}
	l.require(changed == 0 || changed == len(a.together), "%d of the %d changes of a transaction were made", changed, len(a.together))
	found.check(l, "transaction's message", a.journeys)
	if l.on() {
		a.together = nil
	}
	var err error
	a.channel, err = l.channel.Connection.Channel()
	amqptest.Check(l.t, err)
	amqptest.Check(l.t, a.channel.Tx())
}

func (a *transactionActor) step(l *life) {
	states := map[int]string{}
	send := func(id int, queues ...string) {
		for _, queue := range queues {
			amqptest.Check(l.t, a.channel.Publish("", queue, false, false, numbered(id)))
		}
	}
	onlyAcks := l.random.IntN(4) == 0
	for range l.random.IntN(3) {
		d, ok, err := a.channel.Get("inbox", false)
		amqptest.Check(l.t, err)
		if !ok {
			break
		}
		amqptest.Check(l.t, d.Ack(false))
		id := l.identify(d)
		states[id] = nowhere
		if !onlyAcks {
			send(id, "outbox", "ledger")
			states[id] = "outbox and ledger"
		}
	}
	for count := l.random.IntN(4); count > 0 && !onlyAcks; count-- {
		send(len(a.journeys), "inbox")
		states[len(a.journeys)], a.journeys = "inbox", append(a.journeys, newJourney())
	}
	if l.random.IntN(5) == 0 {
		amqptest.Check(l.t, a.channel.TxRollback())
		amqptest.Check(l.t, a.channel.Nack(0, true, true)) // what it had acked is unacked again
		amqptest.Check(l.t, a.channel.TxCommit())
		return
	}
	a.together = slices.Sorted(maps.Keys(states))
	var promises []func()
	for _, id := range a.together {
		promises = append(promises, a.journeys[id].attempt(states[id]))
	}
	amqptest.Check(l.t, a.channel.TxCommit())
	if l.promised() {
		for _, promise := range promises {
			promise()
		}
		a.together = nil
	}
}

const longestDelay = 2 * time.Second

// delayActor publishes delayed messages, to two streams or to no route at all.
type delayActor struct {
	due      []time.Time
	promised map[int]bool
	// late are those that a cluster may have got after they were due, and so routed like any other.
	late map[int]bool
}

func (*delayActor) route(id int) (exchange, places string) {
	if id%4 == 3 {
		return "amq.direct", "runnel.unroutable"
	}
	return "amq.fanout", "early and late"
}

func (a *delayActor) check(l *life) {
	for _, name := range []string{"early", "late"} {
		l.channel.DeclareStream(name, nil)
		amqptest.Check(l.t, l.channel.QueueBind(name, "", "amq.fanout", false, nil))
	}
	// Due times are whole milliseconds, so nothing falls due between these reads.
	time.Sleep(time.Until(time.Now().Truncate(time.Millisecond).Add(1500 * time.Microsecond)))
	found := whereabouts{}
	for _, name := range []string{"early", "late", "runnel.unroutable"} {
		if l.exists(name) {
			ids := slices.DeleteFunc(found.add(l, name, l.look(name)), func(id int) bool { return a.late[id] })
			l.require(slices.IsSortedFunc(ids, func(x, y int) int { return a.due[x].Compare(a.due[y]) }), "%s is not in due order: %v", name, ids)
		}
	}
	for id, due := range a.due {
		_, places := a.route(id)
		mayBeDue, isDue, state := due.Before(time.Now().Add(l.skew)), due.Before(time.Now().Add(-l.skew)), found.state(id)
		l.require(state == places && mayBeDue || state == nowhere && (!isDue || !a.promised[id]), "delayed message %d, due in %v, is in %q", id, time.Until(due), state)
		if state != nowhere && l.promised() {
			a.promised[id] = true
		}
	}
}

func (a *delayActor) step(l *life) {
	id, due := len(a.due), time.Now().Add(l.skew+oneOf(l.random, 2*time.Millisecond, 200*time.Millisecond, longestDelay)).Truncate(time.Millisecond)
	message := numbered(id)
	a.due, message.Headers = append(a.due, due), amqp091.Table{"x-deliver-at": due.UnixMilli()}
	exchange, _ := a.route(id)
	a.late[id] = l.replicated
	l.publish(exchange, "", []amqp091.Publishing{message}, func(int) {
		a.late[id] = a.late[id] && !time.Now().Add(l.skew).Before(due)
		a.promised[id] = !a.late[id] || exchange == "amq.fanout"
	})
}

// topologyActor makes, binds, fills and deletes streams and queues.
type topologyActor struct {
	rooms   map[string]roomState
	journey journey
}

type roomState struct {
	messages int
	bound    bool
}

func roomsText(rooms map[string]roomState) string { return fmt.Sprint(rooms) }

func (a *topologyActor) check(l *life) {
	a.rooms = map[string]roomState{}
	for index := range 3 {
		if name := "room" + strconv.Itoa(index); l.exists(name) {
			a.rooms[name] = roomState{messages: l.channel.Count(name)}
		}
	}
	bindings, _ := call[[]struct{ Destination string }](l, http.MethodGet, "/api/exchanges/%2F/amq.topic/bindings/source", "")
	for _, binding := range bindings {
		a.rooms[binding.Destination] = roomState{a.rooms[binding.Destination].messages, true}
	}
	a.journey.arrive(l, "the topology", roomsText(a.rooms))
}

func (a *topologyActor) step(l *life) {
	name := "room" + strconv.Itoa(l.random.IntN(3))
	room, exists := a.rooms[name]
	var promise func()
	attempt := func(room roomState) {
		a.rooms[name] = room
		promise = a.journey.attempt(roomsText(a.rooms))
	}
	switch choice := l.random.IntN(4); {
	case !exists:
		attempt(room)
		l.channel.DeclareQueue(name, amqp091.Table{"x-queue-type": oneOf(l.random, "stream", "classic", "quorum")})
	case choice == 0:
		delete(a.rooms, name)
		promise = a.journey.attempt(roomsText(a.rooms))
		_, err := l.channel.QueueDelete(name, false, false, false)
		amqptest.Check(l.t, err)
	case !room.bound:
		attempt(roomState{room.messages, true})
		amqptest.Check(l.t, l.channel.QueueBind(name, name, "amq.topic", false, nil))
	case choice == 1:
		attempt(roomState{room.messages, false})
		amqptest.Check(l.t, l.channel.QueueUnbind(name, name, "amq.topic", nil))
	default:
		attempt(roomState{room.messages + 1, true})
		l.channel.Send("amq.topic", name, numbered(l.random.IntN(100)))
	}
	if l.promised() {
		promise()
	}
}
