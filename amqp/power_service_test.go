package amqp_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

// serviceActor runs a group as a service does: it deploys new versions, has members
// that hang, and redrives dead letters. Its stream keeps messages until they are settled.
type serviceActor struct {
	journeys []*journey
	// failures are the least that each message has, until it is first rejected. They are then -1.
	failures []int64
	// version is the highest that has been tried.
	version  int
	settings journey
	lazy     lazyPromises
}

const (
	servedStream = "served"
	servedDead   = servedStream + ".dead.staff"
	servedGroup  = "/api/streams/%2F/" + servedStream + "/groups/staff"
	// baseRetries are never used up. Each version allows one more.
	baseRetries = 1000
	// trimTime is how long a settled message may stay at the front.
	trimTime = 10 * time.Second
)

func settingsText(version, retries int) string {
	return fmt.Sprintf("version %d with %d retries", version, retries)
}

// join adds a member, which changes nothing unless its arguments give a version.
func (*serviceActor) join(l *life, prefetch int, arguments amqp091.Table) (*amqptest.Channel, <-chan amqp091.Delivery) {
	all := amqp091.Table{
		"x-stream-group": "staff", "x-stream-offset": "first", "x-stream-group-version": -1,
		"x-stream-retry-delays": retryDelay.String(), "x-stream-max-retries": baseRetries,
	}
	maps.Copy(all, arguments)
	channel := amqptest.OpenChannel(l.t, l.channel.Connection)
	return channel, channel.Subscribe(servedStream, prefetch, all)
}

func failuresOf(d amqp091.Delivery) int64 {
	count, _ := d.Headers["x-delivery-count"].(int64)
	return count
}

func (a *serviceActor) check(l *life) {
	l.channel.DeclareStream(servedStream, amqp091.Table{"x-stream-keep": "until-settled"})
	channel, live := a.join(l, 65535, nil)
	defer channel.Close()
	found, deliveries := whereabouts{}, collect(live, 2*retryDelay+2*l.skew)
	for index, id := range found.add(l, waiting, deliveries) {
		l.require(id >= len(a.failures) || failuresOf(deliveries[index]) >= a.failures[id], "served message %d has lost a failure", id)
	}
	if l.exists(servedDead) {
		found.add(l, dead, l.look(servedDead))
	}
	group, _ := call[struct {
		Version   int
		Arguments struct {
			Retries int `json:"x-stream-max-retries"`
		}
	}](l, http.MethodGet, servedGroup, "")
	a.settings.arrive(l, "the group", settingsText(group.Version, group.Arguments.Retries))
	for start := time.Now(); ; time.Sleep(500 * time.Millisecond) {
		kept := l.look(servedStream)
		if len(kept) == 0 || found.state(l.identify(kept[0])) == waiting ||
			!l.require(time.Since(start) < trimTime, "message %s is settled, and is still kept", kept[0].MessageId) {
			break
		}
	}
	found.check(l, "served message", a.journeys)
	a.lazy = nil
}

func (a *serviceActor) step(l *life) {
	a.lazy.mature(l)
	var messages []amqp091.Publishing
	var promises []func()
	for range l.random.IntN(4) {
		each := newJourney()
		messages, promises = append(messages, numbered(len(a.journeys))), append(promises, each.attempt(waiting))
		a.journeys, a.failures = append(a.journeys, each), append(a.failures, 0)
	}
	l.publish("", servedStream, messages, func(index int) { promises[index]() })
	oneOf(l.random, a.work, a.work, a.work, a.deploy, a.hang, a.redrive)(l)
}

func (a *serviceActor) work(l *life) {
	channel, deliveries := a.join(l, 1+l.random.IntN(4), nil)
	defer channel.Close()
	for _, d := range collect(deliveries, time.Nanosecond) {
		id := l.identify(d)
		if l.random.IntN(3) > 0 {
			a.lazy.add(time.Second, a.journeys[id].attempt(nowhere))
			amqptest.Check(l.t, d.Ack(false))
			continue
		}
		a.failures[id] = -1
		a.lazy.add(time.Second, a.journeys[id].attempt(dead))
		amqptest.Check(l.t, d.Reject(false))
	}
}

func (a *serviceActor) deploy(l *life) {
	a.version++
	promise := a.settings.attempt(settingsText(a.version, baseRetries+a.version))
	channel, _ := a.join(l, 1, amqp091.Table{"x-stream-group-version": a.version, "x-stream-max-retries": baseRetries + a.version})
	defer channel.Close()
	if l.promised() {
		promise()
	}
}

// hang holds a message until it is taken back, and given to another member with one more failure.
func (a *serviceActor) hang(l *life) {
	hung, deliveries := a.join(l, 1, amqp091.Table{"x-consumer-timeout": 100})
	defer hung.Close()
	held := collect(deliveries, time.Nanosecond)
	if len(held) == 0 {
		return
	}
	other, deliveries := a.join(l, 65535, nil)
	defer other.Close()
	id, failures := l.identify(held[0]), failuresOf(held[0])+1
	again := func(d amqp091.Delivery) bool { return l.identify(d) == id && failuresOf(d) == failures }
	if l.expect(slices.ContainsFunc(collect(deliveries, 500*time.Millisecond), again), "served message %d was not taken back", id) {
		a.lazy.add(time.Second, func() {
			if a.failures[id] >= 0 {
				a.failures[id] = failures
			}
		})
	}
}

func (a *serviceActor) redrive(l *life) {
	var promises []func()
	for _, each := range a.journeys {
		switch allowed := each.states[each.promised:]; {
		case slices.Equal(allowed, []string{dead}):
			promises = append(promises, each.attempt(waiting))
		case slices.Contains(allowed, dead): // it may get there before the redrive, or after
			each.attempt(waiting)
			each.attempt(dead)
		}
	}
	_, found := call[struct{}](l, http.MethodPost, servedGroup+"/redrive", "{}")
	if l.require(found, "the group to redrive is gone") && l.promised() {
		for _, promise := range promises {
			promise()
		}
	}
}
