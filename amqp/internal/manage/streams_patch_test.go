package manage_test

import (
	"strings"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"
)

const patchLog = "PATCH /api/streams/%2F/log"

func TestAStreamsOwnSettingsWin(t *testing.T) {
	const declared = `{"durable": true, "arguments": {"x-queue-type": "stream", "x-max-age": "1h", "x-max-length": 3}}`
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", declared)
	f.want(201, "PUT /api/policies/%2F/p", `{"pattern": "", "apply-to": "streams", "definition": {"max-length": 5, "dedupe-window": "1s"}}`)
	f.want(204, patchLog, `{"max-length": "7", "max-age": "None", "dedupe-window": "60m"}`)
	publish(t, f.channel(), "log", filler(10, 98)...)
	f.restart()
	f.advance(2 * time.Hour)
	f.shows("/api/streams/%2F/log", `{"messages": 7, "dedupe_window_ms": 3600000, "settings": {"max-length": 7, "max-age": "none", "dedupe-window": "1h"}}`)
	f.want(204, "PUT /api/queues/%2F/log", declared)

	for body, field := range map[string]string{
		`{"max-length": 1, "max-age": "soon"}`:  "'max-age'",
		`{"max-length": 1, "message-ttl": 5}`:   "'message-ttl'",
		`{"max-length": 1, "max_age": null}`:    "'max_age'",
		`{"max-length": 1, "dedupe-window": 5}`: "'dedupe-window'",
		`{"max-length": -1}`:                    "'max-length'",
		`{"max-length-bytes": 1.5}`:             "'max-length-bytes'",
		`"max-length"`:                          "JSON object",
	} {
		f.refused(400, field, patchLog, body)
	}
	f.shows("/api/streams/%2F/log", `{"messages": 7}`)
	f.want(204, patchLog, `{"max-length": null, "dedupe-window": null}`)
	f.shows("/api/streams/%2F/log", `{"messages": 5, "dedupe_window_ms": 1000, "retention": {"max_age_ms": 0}}`)
	f.want(204, patchLog, `{"max-length-bytes": 200}`)
	f.shows("/api/streams/%2F/log", `{"messages": 2}`)

	f.want(204, "DELETE /api/queues/%2F/log")
	f.want(404, patchLog, `{}`)
	f.want(201, "PUT /api/queues/%2F/log")
	f.refused(404, "not a stream", patchLog, `{"max-length": 1}`)
}

func TestDefinitionsCarryAStreamsOwnSettings(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", streamBody)
	f.want(204, patchLog, `{"max-length": "none", "max-age": "1h30m"}`)
	f.want(201, "PUT /api/policies/%2F/p", `{"pattern": "", "apply-to": "streams", "definition": {"max-length": 1}}`)
	exported := f.want(200, "GET /api/definitions").body

	fresh, filled := start(t), start(t)
	filled.want(201, "PUT /api/queues/%2F/log", streamBody)
	publish(t, filled.channel(), "log", filler(3, 1)...)
	for _, other := range []fixture{fresh, filled} {
		other.want(200, "POST /api/definitions", exported)
		other.restart()
		equal(t, other.want(200, "GET /api/definitions").body, exported)
	}
	filled.shows("/api/streams/%2F/log", `{"messages": 3, "retention": {"max_age_ms": 5400000}}`)
	f.refused(400, "queue 'log' in vhost '/': invalid field 'max-age'", "POST /api/definitions", strings.Replace(exported, `"90m"`, `"soon"`, 1))
	f.refused(400, "not a stream", "POST /api/definitions", `{"queues": [{"name": "q", "runnel_settings": {"max-length": 1}}]}`)
}

func TestAResentMessageIsStoredOnce(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", `{"durable": true, "arguments": {"x-queue-type": "stream", "x-stream-dedupe-window": "10m", "x-max-length": 1}}`)
	wantStored := func(next string, messages ...client.Publishing) {
		t.Helper()
		publish(t, f.channel(), "log", messages...)
		f.shows("/api/streams/%2F/log", `{"next_offset": `+next+`}`)
	}
	a, b := client.Publishing{MessageId: "a"}, client.Publishing{MessageId: "b"}
	wantStored("2", b, a, b, a)
	wantStored("4", client.Publishing{}, client.Publishing{})
	wantStored("6", client.Publishing{MessageId: "a", UserId: "guest"}, client.Publishing{MessageId: "guesta"})
	f.restart()
	f.advance(10*time.Minute - time.Millisecond)
	wantStored("6", a, b)

	f.want(201, "PUT /api/queues/%2F/work", `{"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "log"}}`)
	publish(t, f.channel(), "work", a, a)
	f.want(200, "POST /api/queues/%2F/work/get", `{"count": 2, "ackmode": "reject_requeue_false"}`)
	f.advance(time.Millisecond)
	wantStored("9", a, b) // the two dead letters, and b
	f.want(204, patchLog, `{"dedupe-window": "none"}`)
	wantStored("10", b)
}
