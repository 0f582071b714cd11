package manage_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/stream"
)

const workersRoute = "/api/streams/%2F/log/groups/workers"

// worker is a member of the group workers, of the stream log.
type worker struct {
	*client.Channel
	t          testing.TB
	deliveries <-chan client.Delivery
}

func (f fixture) join(arguments client.Table) worker {
	arguments["x-stream-group"], arguments["x-stream-offset"] = "workers", "first"
	channel := f.channel()
	deliveries, err := channel.Consume("log", "worker", false, false, false, false, arguments)
	check(f.t, err)
	return worker{channel, f.t, deliveries}
}

func (w worker) expect(offsets ...int64) (held []client.Delivery) {
	w.t.Helper()
	for _, offset := range offsets {
		held = append(held, receive(w.t, w.deliveries))
		equal(w.t, held[len(held)-1].Headers["x-stream-offset"], any(offset))
	}
	return held
}

// settled returns once the server has dealt with the worker's answers, and they can be read.
func (w worker) settled() {
	_, err := w.QueueDeclare("elsewhere", true, false, false, false, nil)
	check(w.t, err)
	publish(w.t, w.Channel, "elsewhere", client.Publishing{})
}

func numbered(count int) (messages []client.Publishing) {
	for number := range count {
		messages = append(messages, client.Publishing{Headers: client.Table{"n": int64(number)}, Body: fmt.Append(nil, number)})
	}
	return messages
}

func TestRedrive(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", `{"durable": true, "arguments": {"x-queue-type": "stream", "x-max-age": "1h"}}`)
	w := f.join(client.Table{})
	wantJSON(t, f.want(200, "POST "+workersRoute+"/redrive").body, `{"redriven": 0}`)
	messages := numbered(4)
	messages[2].Body = bytes.Repeat([]byte("x"), 2*stream.LargeBody)
	publish(t, w.Channel, "log", messages...)
	check(t, w.expect(0, 1, 2, 3)[3].Nack(true, false))
	w.settled()
	publish(t, w.Channel, "log.dead.workers", client.Publishing{Body: []byte("no letter")})
	f.advance(2 * time.Hour)
	f.shows("/api/streams/%2F/log", `{"messages": 0}`)

	wantJSON(t, f.want(200, "POST "+workersRoute+"/redrive", `{"dry_run": true}`).body, `{"redriven": 4}`)
	wantJSON(t, f.want(200, "POST "+workersRoute+"/redrive", `{"sql": "n >= 2", "limit": 1}`).body, `{"redriven": 1}`)
	again := w.expect(2)[0]
	equal(t, again.Headers, client.Table{"n": int64(2), "x-stream-offset": int64(2)})
	equal(t, again.Redelivered, false)
	equal(t, bytes.Equal(again.Body, messages[2].Body), true)
	f.shows(workersRoute, `{"dead": 4, "unacked": 1, "unread": 0}`)

	check(t, again.Reject(false))
	w.settled()
	check(t, w.Close())
	wantJSON(t, f.want(200, "POST "+workersRoute+"/redrive").body, `{"redriven": 4}`)
	f.restart()
	f.want(204, "PUT "+workersRoute, `{"offset": "next"}`)
	f.shows(workersRoute, `{"dead": 1, "unread": 4}`)
	f.shows("/api/vhosts", `[{"name": "/"}]`)
	f.join(client.Table{}).expect(0, 1, 3, 2)
}

func TestWhatWasRedrivenGoesWithItsGroupOrStream(t *testing.T) {
	for _, deletion := range []string{"DELETE " + workersRoute, "DELETE /api/queues/%2F/log"} {
		f := start(t)
		f.want(201, "PUT /api/queues/%2F/log", streamBody)
		w := f.join(client.Table{})
		publish(t, w.Channel, "log", numbered(1)...)
		check(t, w.expect(0)[0].Reject(false))
		w.settled()
		check(t, w.Close())
		f.want(200, "POST "+workersRoute+"/redrive")
		f.want(204, deletion)
		f.restart()
		// A log that was left behind would have been given a vhost of its own.
		equal(t, len(decode[[]struct{}](t, f.want(200, "GET /api/vhosts").body)), 1)
	}
}

func TestRedriveRefusals(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", streamBody)
	f.want(404, "POST "+workersRoute+"/redrive")
	f.want(201, "PUT "+workersRoute, `{"offset": 0}`)
	for field, body := range map[string]string{"limit": `{"limit": 0}`, "sql": `{"sql": ""}`, "dry_run": `{"dry_run": "yes"}`, "dryrun": `{"dryrun": true}`} {
		f.refused(400, field, "POST "+workersRoute+"/redrive", body)
	}
	f.addUser("ada", management, "", "", "^log$").refused(401, "log.dead.workers", "POST "+workersRoute+"/redrive")
}

func TestLagIsTheAgeOfTheOldestMatchThatIsNotSettled(t *testing.T) {
	f := start(t, func(s *site) { s.options.StreamMetrics = true })
	f.want(201, "PUT /api/queues/%2F/log", streamBody)
	w := f.join(client.Table{"x-stream-filter-sql": "n = 1", "x-stream-group-version": 4})
	f.shows(workersRoute, `{"lag_seconds": 0, "version": 4}`)
	publish(t, w.Channel, "log", numbered(2)...)
	held := w.expect(1)[0]
	f.advance(90 * time.Second)
	f.shows(workersRoute, `{"lag_seconds": 90, "unread": 0, "member_details": [{"consumer_tag": "worker", "unacked": 1}]}`)
	contains(t, f.want(200, "GET "+workersRoute).body, `"connection":"127.0.0.1:`)
	f.addUser("ada", management, "", "", ".*").shows(workersRoute, `{"member_details": [{"connection": null}]}`)
	check(t, held.Reject(false))
	w.settled()
	f.restart()

	// The stored filter holds for the lag, though nobody has joined.
	channel := f.channel()
	publish(t, channel, "log", numbered(1)...)
	f.advance(time.Minute)
	f.shows(workersRoute, `{"lag_seconds": 0, "unread": 1, "version": 4}`)
	publish(t, channel, "log", numbered(2)...)
	f.advance(1500 * time.Millisecond)
	contains(t, f.want(200, "GET /metrics").body, "\nrunnel_groups_max_lag_seconds 1.5\n", "\nrunnel_groups_dead_messages 1\n",
		`runnel_group_lag_seconds{group="workers",stream="log",vhost="/"} 1.5`, `runnel_group_dead_messages{group="workers",stream="log",vhost="/"} 1`)
}

func TestAnswersFromBeforeAForcedMoveHaveNoEffect(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", streamBody)
	w := f.join(client.Table{})
	publish(t, w.Channel, "log", numbered(3)...)
	before := w.expect(0, 1, 2)
	f.refused(409, "force", "PUT "+workersRoute, `{"offset": 1}`)
	f.refused(400, "force", "PUT "+workersRoute, `{"offset": 1, "force": "yes"}`)
	f.want(204, "PUT "+workersRoute, `{"offset": 1, "force": true}`)
	w.expect(1, 2)
	check(t, before[1].Reject(false))
	check(t, before[2].Ack(true))
	w.settled()
	f.shows(workersRoute, `{"unacked": 2, "dead": 0}`)
	check(t, w.Close())
	f.join(client.Table{}).expect(1, 2)
}

func TestAPolicysTimeoutReachesWhatAConsumerHolds(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/work", `{"durable": true, "arguments": {"x-consumer-timeout": 3600000}}`)
	channel := f.channel()
	closed := channel.NotifyClose(make(chan *client.Error, 1))
	publish(t, channel, "work", numbered(1)...)
	deliveries, err := channel.Consume("work", "", false, false, false, false, nil)
	check(t, err)
	receive(t, deliveries)
	f.shows("/api/consumers", `[{"consumer_timeout": 3600000}]`)
	f.refused(400, "consumer-timeout", "PUT /api/policies/%2F/quick", `{"pattern": "work", "definition": {"consumer-timeout": "soon"}}`)
	f.want(201, "PUT /api/policies/%2F/quick", `{"pattern": "work", "definition": {"consumer-timeout": 1}}`)
	contains(t, receive(t, closed).Reason, "Timeout value used: 1 ms")
}
