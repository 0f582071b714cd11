package manage_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestQueuesExchangesAndBindings(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/a%2Fb", `{"durable": "true", "arguments": []}`)
	f.want(204, "PUT /api/queues/%2F/a%2Fb", `{"durable": true}`)
	f.refused(400, "inequivalent arg 'durable'", "PUT /api/queues/%2F/a%2Fb")
	f.refused(400, "x-max-age", "PUT /api/queues/%2F/log", `{"durable": true, "arguments": {"x-queue-type": "stream", "x-max-age": 7}}`)
	f.refused(404, "vhost", "PUT /api/queues/none/log")
	f.want(201, "PUT /api/queues/%2F/..")
	f.want(201, "PUT /api/exchanges/%2F/orders", `{"type": "topic", "durable": true}`)
	f.shows("/api/exchanges/%2F/amq.default", `{"name": "", "type": "direct"}`)

	const between = "/api/bindings/%2F/e/orders/q/"
	f.want(201, "POST "+between+"a%2Fb", `{"routing_key": "eu.*/a ~_%"}`)
	location := f.want(201, "POST "+between+"a%2Fb", `{"routing_key": "#", "arguments": {"n": 1}}`).header.Get("Location")
	f.shows(between+location, `{"routing_key": "#", "arguments": {"n": 1}}`)
	f.want(204, "DELETE "+between+location)
	f.want(404, "DELETE "+between+location)
	f.restart()
	f.shows("/api/queues/%2F/a%2Fb/bindings", `[
		{"source": "", "routing_key": "a/b"},
		{"source": "orders", "vhost": "/", "destination": "a/b", "destination_type": "queue", "properties_key": "eu.%2A%2Fa+%7E_%25"}]`)
	f.shows("/api/queues/", `[{"name": "a/b", "vhost": "/", "type": "classic", "durable": true, "state": "running", "policy": null, "messages": 0}]`)

	publish(t, f.channel(), "a/b", filler(1, 1)...)
	for _, query := range []string{"if-empty=true;if-unused=true", "if-empty=true%"} {
		f.refused(400, "invalid query", "DELETE /api/queues/%2F/a%2Fb?"+query)
	}
	for _, truth := range []string{"true", "True", "1", ""} {
		f.refused(400, "in use", "DELETE /api/exchanges/%2F/orders?if-unused="+truth)
		f.refused(400, "not empty", "DELETE /api/queues/%2F/a%2Fb?if-empty="+truth)
	}
	f.refused(400, "true or false", "DELETE /api/queues/%2F/a%2Fb?if-empty=yes")
	f.want(204, "DELETE /api/exchanges/%2F/orders")
	f.want(404, "DELETE /api/exchanges/%2F/orders")
	f.want(204, "DELETE /api/queues/%2F/a%2Fb")
	f.want(404, "DELETE /api/queues/%2F/a%2Fb")
}

func TestVHostKeepsWhatAnUpdateLeavesOut(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/vhosts/v", `{"default_queue_type": "stream", "tags": "a,b"}`)
	f.want(204, "PUT /api/vhosts/v", `{"description": "Logs"}`)
	f.shows("/api/vhosts/v", `{"description": "Logs", "tags": ["a", "b"], "default_queue_type": "stream"}`)
	f.want(201, "PUT /api/queues/v/log", `{"durable": true}`)
	f.shows("/api/queues/v/log", `{"type": "stream"}`)
}

func TestBadBodies(t *testing.T) {
	f := start(t)
	for body, phrase := range map[string]string{
		"{\n\n\"durable\" true}":      "line 3",
		"{\"type\": \"caf\xe9\"}":     "not UTF-8",
		`[1]`:                         "must be a JSON object",
		`{"durable": 1}`:              "true or false",
		`{"type": 1}`:                 "field 'type'",
		`{"arguments": "none"}`:       "JSON object",
		`{"arguments": {"a": 1e999}}`: "too large",
		`{"arguments": {"` + strings.Repeat("a", 256) + `": 1}}`:                          "255 bytes",
		`{"arguments": {"a": ` + strings.Repeat("[", 64) + strings.Repeat("]", 64) + `}}`: "64 deep",
	} {
		f.refused(400, phrase, "PUT /api/queues/%2F/work", body)
	}
	f.refused(413, "at most", "PUT /api/queues/%2F/work", strings.Repeat(" ", 256<<10+1))
	f.refused(400, "255 bytes", "PUT /api/queues/%2F/"+strings.Repeat("a", 256))
	f.refused(400, "UTF-8", "PUT /api/queues/%2F/%FF")
	f.shows("/api/queues", `[]`)
}

// brokenSocket takes a short answer into its buffer, as net/http does, and cannot send it.
type brokenSocket struct{ http.ResponseWriter }

func (brokenSocket) FlushError() error { return http.ErrHandlerTimeout }

func TestPublishAndGet(t *testing.T) {
	const send, take = "POST /api/exchanges/%2F/amq.default/publish", "POST /api/queues/%2F/work/get"
	const properties = `{"delivery_mode": 2, "timestamp": 5, "type": "", "headers": {"a": 9007199254740993, "b": {"c": [2.5, null]}}}`
	f := start(t, func(s *site) { s.options.MaxMessageBytes = 10 })
	wantJSON(t, f.want(200, send, `{"routing_key": "work", "payload": ""}`).body, `{"routed": false}`)
	f.want(201, "PUT /api/queues/%2F/work", `{"durable": true, "arguments": {"x-max-length": 2, "x-overflow": "reject-publish"}}`)
	wantJSON(t, f.want(200, send, `{"routing_key": "work", "payload": "one", "properties": `+properties+`}`).body, `{"routed": true}`)
	f.want(200, "POST /api/exchanges/%2F//publish", `{"routing_key": "work", "payload": "/w==", "payload_encoding": "base64", "properties": []}`)
	for body, phrase := range map[string]string{
		`{"routing_key": "work", "payload": ""}`:              "full",
		`{"payload": "eleven long"}`:                          "larger than",
		`{"payload": "?", "payload_encoding": "base64"}`:      "base64",
		`{"payload": "", "properties": {"priority": 256}}`:    "'priority'",
		`{"payload": "", "properties": {"user_id": "other"}}`: "user_id",
	} {
		f.refused(400, phrase, send, body)
	}

	wantJSON(t, f.want(200, take, `{"count": 5, "ackmode": "ack_requeue_true", "encoding": "auto"}`).body, `[
		{"payload": "one", "payload_bytes": 3, "redelivered": false, "message_count": 1, "routing_key": "work", "properties": `+properties+`},
		{"payload": "/w==", "payload_encoding": "base64", "message_count": 0}]`)
	for _, gone := range []http.ResponseWriter{&heapWatcher{ResponseWriter: httptest.NewRecorder()}, brokenSocket{httptest.NewRecorder()}} {
		func() {
			defer func() { equal[any](t, recover(), http.ErrAbortHandler) }()
			f.web.Config.Handler.ServeHTTP(gone, f.request(take, `{"count": 5, "ackmode": "ack_requeue_false"}`))
		}()
	}
	f.shows("/api/queues/%2F/work", `{"messages_ready": 2, "messages_unacknowledged": 0}`)
	wantJSON(t, f.want(200, take, `{"count": "1", "ackmode": "ack_requeue_false", "encoding": "base64"}`).body, `[{"payload": "b25l", "redelivered": true}]`)
	f.refused(400, "ackmode", take, `{"count": 1}`)
	f.refused(400, "not empty", "DELETE /api/queues/%2F/work?if-empty=true")
	f.want(204, "DELETE /api/queues/%2F/work/contents")
	wantJSON(t, f.want(200, take, takeBody).body, `[]`)
}

func TestPoliciesChangeALiveStream(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", `{"durable": true, "arguments": {"x-queue-type": "stream", "x-max-age": "1h"}}`)
	f.want(201, "PUT /api/queues/%2F/work", `{"durable": true}`)
	channel := f.channel()
	publish(t, channel, "log", filler(10, 98)...)
	publish(t, channel, "work", filler(10, 98)...)

	f.want(201, "PUT /api/policies/%2F/long", `{"pattern": "^(?!amq\\.).*", "definition": {"max-age": "1D", "max-length": 3, "ha-mode": "all"}}`)
	f.advance(2 * time.Hour)
	f.shows("/api/streams/%2F/log", `{"messages": 10, "policy": "long", "retention": {"max_age_ms": 86400000, "max_messages": 0}}`)
	work, err := channel.QueueDeclarePassive("work", true, false, false, false, nil)
	check(t, err)
	equal(t, work.Messages, 3)

	f.want(201, "PUT /api/policies/%2F/small", `{"pattern": "log", "apply-to": "streams", "priority": 1, "definition": {"max-age": "1D", "max-length": 8}}`)
	f.shows("/api/streams/%2F/log", `{"messages": 8, "first_offset": 2, "policy": "small"}`)
	f.want(204, "PUT /api/policies/%2F/small", `{"pattern": "log", "priority": "1", "definition": {"max-age": "1D", "max-length-bytes": 500}}`)
	f.restart()
	f.shows("/api/queues/%2F/log", `{"messages": 5, "effective_policy_definition": {"max-length-bytes": 500}}`)
	f.want(204, "DELETE /api/policies/%2F/small")
	f.shows("/api/streams/%2F/log", `{"messages": 5, "policy": "long"}`)
	f.want(204, "DELETE /api/policies/%2F/long")
	f.shows("/api/streams/%2F/log", `{"messages": 0, "policy": null, "first_timestamp": null}`)

	for body, phrase := range map[string]string{
		`{"pattern": "", "definition": {"max_age": "1h"}}`:                  "unknown policy key 'max_age'",
		`{"pattern": "", "definition": {"max-age": 7}}`:                     "'max-age'",
		`{"pattern": "(", "definition": {"max-age": "1h"}}`:                 "invalid pattern",
		`{"pattern": "", "apply-to": "x", "definition": {"max-age": "1h"}}`: "apply-to",
		`{"definition": {"max-age": "1h"}}`:                                 "needs a pattern",
	} {
		f.refused(400, phrase, "PUT /api/policies/%2F/bad", body)
	}
}

func TestAPolicyTrimsNoMoreThanWasMeant(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", `{"durable": true, "arguments": {"x-queue-type": "stream", "x-max-length": 5, "x-max-length-bytes": 500}}`)
	for _, spelling := range []string{"apply-to", "apply_to", "applyTo"} {
		f.want(201, "PUT /api/policies/%2F/"+spelling, `{"pattern": "", "`+spelling+`": "classic_queues", "definition": {"max-length-bytes": 1}}`)
	}
	f.shows("/api/streams/%2F/log", `{"policy": null}`)
	f.want(201, "PUT /api/policies/%2F/lift", `{"pattern": "", "apply-to": "streams", "definition": {"max-length": 0, "max-length-bytes": 0}}`)
	f.shows("/api/streams/%2F/log", `{"retention": {"max_bytes": 0, "max_messages": 0}}`)
}

// addStreams makes room-00000 and so on.
func (f fixture) addStreams(count int) {
	queues := make([]string, count)
	for index := range queues {
		queues[index] = fmt.Sprintf(`{"name": "room-%05d", "durable": true, "arguments": {"x-queue-type": "stream", "x-max-age": "7D"}}`, index)
	}
	f.want(200, "POST /api/definitions", `{"queues": [`+strings.Join(queues, ",")+`]}`)
}

func TestPaging(t *testing.T) {
	f := start(t)
	f.addStreams(12)
	channel := f.channel()
	publish(t, channel, "room-00003", filler(10, 1)...)
	publish(t, channel, "room-00007", filler(9, 1)...)
	for query, want := range map[string]string{
		"page=3&page_size=5": `{"total_count": 12, "filtered_count": 12, "item_count": 2, "page": 3, "page_size": 5, "page_count": 3,
			"items": [{"name": "room-00010"}, {"name": "room-00011"}]}`,
		"page=1&name=ROOM-0001":                                           `{"total_count": 12, "filtered_count": 2, "page_size": 100}`,
		"page=1&name=%5Eroom.*5$&use_regex=true":                          `{"items": [{"name": "room-00005"}]}`,
		"page=1&name=none":                                                `{"page_count": 0, "items": []}`,
		"page=1&page_size=2&sort=messages&sort_reverse=true":              `{"items": [{"messages": 10}, {"messages": 9}]}`,
		"page=1&page_size=1&sort=message_stats.publish&sort_reverse=true": `{"items": [{"name": "room-00003"}]}`,
		"page=1&page_size=1&sort=no.such.field":                           `{"items": [{"name": "room-00000"}]}`,
	} {
		f.shows("/api/queues/%2F?"+query, want)
	}
	equal(t, f.want(200, "GET /api/queues?name=00003&columns=name,durable,policy,arguments.x-max-age,message_stats.publish,none").body,
		`[{"arguments":{"x-max-age":"7D"},"durable":true,"message_stats":{"publish":10},"name":"room-00003","policy":null}]`)
	for query, phrase := range map[string]string{
		"page=0": "page from 1", "page=1&page_size=501": "1 to 500", "page=2": "past the last", "name=(&use_regex=true": "'name'",
	} {
		f.refused(400, phrase, "GET /api/queues?"+query)
	}
}

func BenchmarkListAPageOf10000Streams(b *testing.B) {
	f := start(b, onDisk(b))
	f.addStreams(10_000)
	channel := f.channel()
	for index := range 10_000 {
		check(b, channel.Publish("", fmt.Sprintf("room-%05d", index), false, false, filler(1, 128)[0]))
	}
	publish(b, channel, "room-00000", filler(1, 128)...)
	for _, c := range [][2]string{
		{"queues", "queues?page=50"}, {"queues sorted", "queues?page=50&sort=messages"},
		{"streams", "streams?page=50"}, {"streams sorted", "streams?page=50&sort=bytes"}, {"overview", "overview"},
	} {
		b.Run(c[0], func(b *testing.B) {
			for b.Loop() {
				response, err := f.web.Client().Do(f.request("GET /api/"+c[1], ""))
				check(b, err)
				_, err = io.Copy(io.Discard, response.Body)
				check(b, err)
				response.Body.Close()
				equal(b, response.StatusCode, 200)
			}
		})
	}
}

func TestWhatFrameworksCheckBeforeStarting(t *testing.T) {
	f := start(t)
	f.shows("/api/overview", `{"rabbitmq_version": "4.2.0", "disable_stats": false}`)
	f.shows("/api/feature-flags?name=stream_queue", `[{"name": "stream_queue", "state": "enabled"}]`)
}

func TestAPolicyCanMakeDeadLettersAtLeastOnce(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/policies/%2F/safe", `{"pattern": "^work", "definition": {"dead-letter-exchange": "amq.direct", "dead-letter-strategy": "at-least-once"}}`)
	for queue, arguments := range map[string]string{
		"work":          `{"x-queue-type": "quorum"}`,
		"work.declined": `{"x-queue-type": "quorum", "x-dead-letter-strategy": "at-most-once"}`,
		"work.classic":  `{}`,
	} {
		f.want(201, "PUT /api/queues/%2F/"+queue, `{"durable": true, "arguments": `+arguments+`}`)
		publish(t, f.channel(), queue, filler(1, 1)...)
		f.want(200, "POST /api/queues/%2F/"+queue+"/get", `{"count": 1, "ackmode": "reject_requeue_false", "encoding": "auto"}`)
	}
	f.shows("/api/streams/%2F/runnel.unroutable/messages", `{"messages": [{"routing_key": "work"}]}`)
}
