package manage_test

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"
)

const eraseRoute = "POST /api/erase/%2F"

// byTwoAuthors gives even numbers to ada, and odd ones to eve.
func byTwoAuthors(count int, headers client.Table) (messages []client.Publishing) {
	for number := range count {
		all := client.Table{"n": number, "x-stream-keys": []string{"u:ada", "u:eve"}[number%2], "x-stream-filter-value": "abc"[number%3:][:1]}
		for name, value := range headers {
			all[name] = value
		}
		messages = append(messages, client.Publishing{MessageId: fmt.Sprint("m", number), Body: []byte(strconv.Itoa(number)), Headers: all})
	}
	return messages
}

func (f fixture) fillRoom(name string, count int) {
	f.want(201, "PUT /api/queues/%2F/"+name, streamBody)
	publish(f.t, f.channel(), name, byTwoAuthors(count, nil)...)
}

// wantBodies compares the payloads that a lookup finds.
func (f fixture) wantBodies(name, want string) {
	f.t.Helper()
	var got []string
	for _, m := range decode[struct{ Messages []struct{ Payload string } }](f.t, f.want(200, "GET /api/streams/%2F/"+name+"/messages?limit=1000").body).Messages {
		got = append(got, m.Payload)
	}
	equal(f.t, name+fmt.Sprint(got), name+"["+want+"]")
}

// wantErased makes a dry run and then the call, which must agree.
func (f fixture) wantErased(fields, want string) {
	f.t.Helper()
	equal(f.t, f.want(200, eraseRoute, `{"dry_run": true, `+fields+`}`).body, want)
	equal(f.t, f.want(200, eraseRoute, `{`+fields+`}`).body, want)
}

func (f fixture) joinGroup(name string, arguments client.Table) (*client.Channel, <-chan client.Delivery) {
	all := client.Table{"x-stream-group": "g", "x-stream-offset": "first"}
	for key, value := range arguments {
		all[key] = value
	}
	channel := f.channel()
	deliveries, err := channel.Consume(name, "member", false, false, false, false, all)
	check(f.t, err)
	return channel, deliveries
}

// rejectInto has the group g reject that many messages, and returns once they are dead letters.
func (f fixture) rejectInto(name string, count int) { f.rejectAs(name, "g", count, count) }

// rejectAs has a group reject that many messages, and returns once its dead stream has that total.
func (f fixture) rejectAs(name, group string, count, total int) {
	channel, deliveries := f.joinGroup(name, client.Table{"x-stream-group": group})
	for range count {
		check(f.t, receive(f.t, deliveries).Reject(false))
	}
	check(f.t, channel.Close())
	f.awaitLetters(name+".dead."+group, total)
}

func (f fixture) awaitLetters(name string, count int) {
	channel := f.channel()
	_, err := channel.QueueDeclare(name, true, false, false, false, client.Table{"x-queue-type": "stream"})
	check(f.t, err)
	letters, err := channel.Consume(name, "", false, false, false, false, client.Table{"x-stream-offset": "first"})
	check(f.t, err)
	for range count {
		check(f.t, receive(f.t, letters).Ack(false))
	}
	check(f.t, channel.Close())
}

func TestAnErasureMeetsEveryCondition(t *testing.T) {
	f := start(t)
	f.fillRoom("room", 12)
	for _, conditions := range []string{
		`"offsets": [1, 0, 1, 99], "tags": "b || c"`, `"id": "m4"`, `"before": 7, "sql": "n > 5"`, `"key": "u:e*", "tags": "a", "offsets": [8, 9, 10]`,
		`"offsets": [11, 0], "before": 11`, `"sql": "n = 11 OR missing IS NOT NULL"`,
	} {
		f.wantErased(`"stream": "room", `+conditions, `{"erased":1,"streams":{"room":1},"delayed":0}`)
		f.wantErased(`"stream": "room", `+conditions, `{"erased":0,"streams":{},"delayed":0}`)
	}
	f.restart()
	f.wantBodies("room", "2 3 5 7 8 10")
	f.shows("/api/streams/%2F/room", `{"first_offset": 2, "next_offset": 12, "messages": 6}`)
	f.want(204, "POST /api/scrub")
	f.wantBodies("room", "2 3 5 7 8 10")
}

func TestARefusedErasureErasesNothing(t *testing.T) {
	f := start(t)
	f.fillRoom("room", 2)
	f.fillRoom("room.dead.g", 2)
	f.want(201, "PUT /api/queues/%2F/queue", `{"durable": true}`)
	for conditions, field := range map[string]string{
		`"dry_run": false`: "at least one", `"key": ""`: "key", `"key": " "`: "key", `"key": "*"`: "key", `"id": ""`: "id", `"tags": "*"`: "tags",
		`"tags": " * "`: "tags", `"sql": "n >"`: "sql", `"sql": "TRUE"`: "sql", `"sql": "1 = 1"`: "sql", `"sql": "n = 1 OR 2 > 1"`: "sql",
		`"sql": "n IS NULL OR n IS NOT NULL"`: "sql", `"before": 2, "key": null`: "key", `"before": 2, "key": "*"`: "key", `"before": 2, "key": 7`: "key",
		`"sql": "p.subject LIKE '%'"`: "sql", `"sql": "p.subject STARTSWITH ''"`: "sql", `"sql": "p.subject IS NOT NULL"`: "sql",
		`"offsets": []`: "offsets", `"offsets": [0, -1]`: "offsets", `"offsets": [null]`: "offsets", `"offsets": [0.5]`: "offsets", `"offsets": 0`: "offsets",
		`"before": -1`: "before", `"before": "2"`: "before", `"before": 2, "delayed": true`: "delayed", `"offsets": [0], "delayed": true`: "delayed",
		`"before": 2, "dryrun": true`: "dryrun", `"before": 2, "dry_run": "true"`: "dry_run", `"before": 2, "dry_run": null`: "dry_run",
		`"key": "u:eve", "pattern": "room"`: "pattern", `"key": "u:eve"} {`: "JSON",
	} {
		f.refused(400, field, eraseRoute, `{"stream": "room", `+conditions+`}`)
	}
	for body, field := range map[string]string{
		``: "stream", `{"key": "u:eve"}`: "stream", `{"stream": "", "key": "u:eve"}`: "stream", `{"pattern": "", "key": "u:eve"}`: "pattern",
		`{"pattern": "(", "key": "u:eve"}`: "pattern", `{"pattern": "room", "offsets": [0]}`: "offsets", `{"pattern": "room", "before": 2}`: "before",
	} {
		f.refused(400, field, eraseRoute, body)
	}
	f.refused(404, "rom", eraseRoute, `{"stream": "rom", "before": 2}`)
	f.refused(404, "not a stream", eraseRoute, `{"stream": "queue", "before": 2}`)
	f.refused(400, "stream", "POST /api/scrub", `{"stream": "room"}`)

	for _, narrow := range []string{"p.subject = ''", "p.subject STARTSWITH 'a'", "p.subject <> ''"} {
		f.want(200, eraseRoute, `{"stream": "room", "dry_run": true, "sql": "`+narrow+`"}`)
	}

	const byKey = `{"stream": "room", "key": "u:eve"`
	f.addUser("a", "management", "^room$", "", ".*").refused(401, "room.dead.g", eraseRoute, byKey+`}`)
	f.addUser("b", "management", ".*", "", "^room$").refused(401, "room.dead.g", eraseRoute, byKey+`, "dry_run": true}`)
	f.addUser("c", "monitoring", ".*", "", ".*").refused(401, "administrator", eraseRoute, byKey+`, "delayed": true}`)
	f.wantBodies("room", "0 1")
	f.wantBodies("room.dead.g", "0 1")
}

func TestAnErasureReachesDeadLettersByTheirOriginalOffsets(t *testing.T) {
	f := start(t)
	f.fillRoom("room", 6)
	f.fillRoom("room2", 2)
	f.wantErased(`"stream": "room", "offsets": [0]`, `{"erased":1,"streams":{"room":1},"delayed":0}`)
	f.rejectInto("room", 5)
	f.rejectInto("room.dead.g", 5)
	f.wantErased(`"stream": "room", "offsets": [2]`, `{"erased":3,"streams":{"room":1,"room.dead.g":1,"room.dead.g.dead.g":1},"delayed":0}`)
	f.wantBodies("room.dead.g.dead.g", "1 3 4 5")

	f.want(204, "DELETE /api/queues/%2F/room")
	f.wantErased(`"stream": "room", "before": 4`, `{"erased":4,"streams":{"room.dead.g":2,"room.dead.g.dead.g":2},"delayed":0}`)
	f.wantErased(`"pattern": "^room$", "key": "u:eve"`, `{"erased":2,"streams":{"room.dead.g":1,"room.dead.g.dead.g":1},"delayed":0}`)
	f.wantBodies("room.dead.g", "4")
	f.wantBodies("room.dead.g.dead.g", "4")
	f.wantBodies("room2", "0 1")
}

// twiceDead leaves the messages 1 to 3 of room in room.dead.g.dead.h, as the letters 0 to 2 of room.dead.g.
func twiceDead(t *testing.T) fixture {
	f := start(t)
	f.fillRoom("room", 4)
	f.want(200, eraseRoute, `{"stream": "room", "offsets": [0]}`)
	f.rejectInto("room", 3)
	f.rejectAs("room.dead.g", "h", 3, 3)
	return f
}

func TestAnOffsetReachesItsLetterWhateverBecameOfTheStreamBetween(t *testing.T) {
	f := twiceDead(t)
	f.want(200, "POST /api/streams/%2F/room.dead.g/groups/h/redrive")
	f.rejectAs("room.dead.g", "h", 3, 3)
	f.want(204, "DELETE /api/queues/%2F/room.dead.g")
	f.wantErased(`"stream": "room", "offsets": [1]`, `{"erased":2,"streams":{"room":1,"room.dead.g.dead.h":1},"delayed":0}`)
	f.wantBodies("room.dead.g.dead.h", "2 3")

	// The dead stream is made again, and gives its offsets out again.
	publish(t, f.channel(), "room", byTwoAuthors(2, nil)...)
	f.rejectInto("room", 2)
	f.wantErased(`"stream": "room", "offsets": [5]`, `{"erased":2,"streams":{"room":1,"room.dead.g":1},"delayed":0}`)
	f.wantErased(`"stream": "room.dead.g", "offsets": [2]`, `{"erased":1,"streams":{"room.dead.g.dead.h":1},"delayed":0}`)
	f.wantBodies("room.dead.g.dead.h", "2")
}

func TestTwoGroupsWithOneDeadStreamKeepTheirLettersApart(t *testing.T) {
	f := twiceDead(t)
	f.rejectAs("room", "g.dead.h", 3, 6)
	f.wantErased(`"stream": "room.dead.g", "offsets": [1]`, `{"erased":2,"streams":{"room.dead.g":1,"room.dead.g.dead.h":1},"delayed":0}`)
	f.wantErased(`"stream": "room", "offsets": [1]`, `{"erased":4,"streams":{"room":1,"room.dead.g":1,"room.dead.g.dead.h":2},"delayed":0}`)
	f.wantBodies("room.dead.g.dead.h", "3 2 3")
	equal(t, f.want(200, "POST /api/streams/%2F/room.dead.g/groups/h/redrive", `{"dry_run": true}`).body, `{"redriven":1}`)
	equal(t, f.want(200, "POST /api/streams/%2F/room/groups/g.dead.h/redrive").body, `{"redriven":2}`)
}

func TestAPublisherCannotSayWhereALetterComesFrom(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/room", streamBody)
	publish(t, f.channel(), "room", byTwoAuthors(2, client.Table{"x-dead-origins": client.Table{"room": 0}})...)
	f.rejectInto("room", 2)
	f.wantErased(`"stream": "room", "offsets": [1]`, `{"erased":2,"streams":{"room":1,"room.dead.g":1},"delayed":0}`)
}

func TestAnErasureReachesWhatWasRedriven(t *testing.T) {
	f := start(t)
	f.fillRoom("room", 4)
	f.rejectInto("room", 4)
	f.want(200, "POST /api/streams/%2F/room/groups/g/redrive")
	channel, deliveries := f.joinGroup("room", nil)
	check(t, receive(t, deliveries).Ack(false))
	check(t, channel.Close())
	f.wantErased(`"stream": "room", "before": 3`, `{"erased":5,"streams":{"room":3,"room.dead.g":2},"delayed":0}`)
	f.restart()
	_, deliveries = f.joinGroup("room", nil)
	equal(t, string(receive(t, deliveries).Body), "3")
}

func TestAGroupTakesAnErasedMessageForAcked(t *testing.T) {
	f := start(t)
	f.fillRoom("room", 6)
	channel, deliveries := f.joinGroup("room", client.Table{"x-stream-order-by": "x-stream-keys", "x-stream-retry-delays": "1h"})
	retried, held := receive(t, deliveries), receive(t, deliveries)
	check(t, retried.Nack(false, true))
	f.want(200, eraseRoute, `{"stream": "room", "before": 3}`)
	// The first two no longer hold the others back.
	next := []client.Delivery{receive(t, deliveries), receive(t, deliveries)}
	equal(t, string(next[0].Body)+string(next[1].Body), "34")
	check(t, held.Reject(false))
	check(t, next[1].Reject(false))
	check(t, next[0].Ack(false))
	check(t, receive(t, deliveries).Ack(false))
	check(t, channel.Close())
	f.awaitLetters("room.dead.g", 1)
	f.wantBodies("room.dead.g", "4")
	f.shows("/api/streams/%2F/room/groups/g", `{"unread": 0, "waiting": 0, "unacked": 0, "trimmed": 0}`)
}

func TestAnErasureReachesDelayedMessagesOnlyIfAsked(t *testing.T) {
	f := start(t)
	f.fillRoom("room", 2)
	f.fillRoom("runnel.unroutable", 2)
	f.want(201, "PUT /api/vhosts/other")
	publish(t, f.channel(), "room", byTwoAuthors(4, client.Table{"x-deliver-at": epoch.Add(time.Hour).UnixMilli()})...)
	f.wantErased(`"stream": "room", "key": "u:ada"`, `{"erased":1,"streams":{"room":1},"delayed":0}`)
	f.send(f.request("PUT /api/permissions/other/guest", `{"configure": ".*", "write": ".*", "read": ".*"}`))
	contains(t, f.want(200, "POST /api/erase/other", `{"pattern": ".*", "key": "u:ada", "delayed": true}`).body, `"delayed":0`)
	f.wantErased(`"stream": "room", "key": "u:ada", "delayed": true`, `{"erased":1,"streams":{"runnel.unroutable":1},"delayed":2}`)
	f.advance(3 * time.Hour)
	f.restart()
	f.awaitLetters("room", 3)
	f.wantBodies("room", "1 1 3")
}

// Messages die and are redriven without pause, so that some are on their way during each erasure.
func TestNoMessageEscapesAnErasureByMoving(t *testing.T) {
	const count = 40
	f := start(t)
	f.fillRoom("room", count)
	channel, deliveries := f.joinGroup("room", nil)
	var moving sync.WaitGroup
	stop := make(chan struct{})
	moving.Go(func() {
		for delivery := range deliveries {
			_ = delivery.Reject(false) // it fails once the channel is closed
		}
	})
	moving.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
				if response, err := f.web.Client().Do(f.request("POST /api/streams/%2F/room/groups/g/redrive", "")); err == nil {
					response.Body.Close()
				}
			}
		}
	})
	for offset := range count {
		f.want(200, eraseRoute, fmt.Sprintf(`{"stream": "room", "offsets": [%d]}`, offset))
		contains(t, f.want(200, eraseRoute, fmt.Sprintf(`{"stream": "room", "id": "m%d"}`, offset)).body, `"erased":0`)
	}
	close(stop)
	check(t, channel.Close())
	moving.Wait()
}
