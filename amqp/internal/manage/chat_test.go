package manage_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

const chatOrigin = "https://chat.example"

func trusting(issuer *amqptest.Issuer) func(*site) {
	return func(s *site) { s.options.Tokens, s.options.AllowedOrigins = issuer.Tokens, chatOrigin }
}

// fromPage sends a request as a script on another site would, with a bearer token unless that is empty.
func (f fixture) fromPage(origin, token, line, body string) answer {
	request := f.request(line, body)
	request.Header.Set("Origin", origin)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return f.send(request)
}

func withValues(values ...string) (messages []client.Publishing) {
	for _, value := range values {
		messages = append(messages, client.Publishing{Body: []byte(value), Headers: client.Table{"x-stream-filter-value": value}})
	}
	return messages
}

func TestCursorRoutes(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/room", streamBody)
	publish(t, f.channel(), "room", filler(5, 1)...)
	const cursor = "/api/streams/%2F/room/cursors/ada%2Fphone"
	f.want(404, "GET "+cursor)
	f.want(201, "PUT "+cursor, `{"offset": -1}`)
	for _, step := range [][2]string{{`{"offset": 3}`, "3"}, {`{"offset": 1}`, "3"}, {`{"offset": 1, "force": true}`, "1"}} {
		f.want(204, "PUT "+cursor, step[0])
		f.shows(cursor, `{"offset": `+step[1]+`}`)
	}
	for body, field := range map[string]string{
		`{}`: "offset", `{"offset": 5}`: "offset", `{"offset": -2}`: "offset", `{"offset": "last"}`: "offset",
		`{"offset": 0, "force": 1}`: "force", `{"offset": 0, "froce": true}`: "froce",
	} {
		f.refused(400, field, "PUT "+cursor, body)
	}
	f.restart()
	f.shows(cursor, `{"offset": 1}`)
	f.want(204, "DELETE "+cursor)
	f.want(404, "DELETE "+cursor)

	f.want(201, "PUT "+cursor, `{"offset": 0}`)
	f.advance(31 * 24 * time.Hour)
	f.want(404, "GET "+cursor)
}

func TestSummaries(t *testing.T) {
	f := start(t)
	for _, name := range []string{"short", "long", "empty", "private"} {
		f.want(201, "PUT /api/queues/%2F/"+name, streamBody)
	}
	channel := f.channel()
	publish(t, channel, "short", withValues("say", "say", "edit", "say", "edit")...)
	publish(t, channel, "long", withValues(slices.Concat([]string{"old", "edit"}, slices.Repeat([]string{"say"}, 9999), []string{"edit"})...)...)
	f.want(201, "PUT /api/streams/%2F/short/cursors/ada", `{"offset": 0}`)
	f.want(201, "PUT /api/streams/%2F/long/cursors/ada", `{"offset": 1}`)
	ada := f.addUser("ada", management, "", "", "^[^p]")
	const none = `"last": null, "cursor": null, "unread": 0`
	for query, want := range map[string]string{
		`["short", "empty"]`: `{"name": "short", "next_offset": 5, "last": {"offset": 4, "payload": "edit"}, "cursor": null, "unread": 5}, {"next_offset": 0, ` + none + `}`,
		`["short", "long"], "cursor": "ada", "truncate": 1`: `{"last": {"payload": "e", "payload_bytes": 4}, "cursor": 0, "unread": 4}, {"unread": 1000}`,
		`["short", "long"], "cursor": "ada", "tags": "say"`: `{"last": {"offset": 3}, "unread": 2}, {"last": {"offset": 10000}, "unread": 1000}`,
		`["short"], "sql": "absent = 1"`:                    `{` + none + `}`,
		`["long"], "tags": "edit", "cursor": "ada"`:         `{"last": {"offset": 10001}, "unread": 1}`,
		`["long"], "tags": "edit"`:                          `{"last": {"offset": 10001}, "unread": 1, "partial": true}`,
		`["long"], "tags": "old"`:                           `{` + none + `, "partial": true}`,
		`["private", "missing"]`:                            `{"name": "private", "error": "not found, or access refused"}, {"name": "missing", "error": "not found, or access refused"}`,
	} {
		got := ada.want(200, "POST /api/summaries/%2F", `{"streams": `+query+`}`).body
		wantJSON(t, got, `{"streams": [`+want+`]}`)
		equal(t, strings.Count(got, "partial"), strings.Count(want, "partial"))
	}
	for body, field := range map[string]string{
		`{}`: "streams", `{"streams": [` + strings.Repeat(`"a",`, 1000) + `"a"]}`: "streams", `{"streams": [], "sql": "a >"}`: "sql",
		`{"streams": [], "tags": "||"}`: "tags", `{"streams": [], "truncate": 0}`: "truncate", `{"streams": [], "tag": "say"}`: "tag",
	} {
		f.refused(400, field, "POST /api/summaries/%2F", body)
	}
}

func TestSummariesLeaveOutErasedMessages(t *testing.T) {
	f := start(t)
	f.fillRoom("room", 10)
	f.want(201, "PUT /api/streams/%2F/room/cursors/ada", `{"offset": 2}`)
	f.want(200, eraseRoute, `{"stream": "room", "offsets": [0, 2, 3, 6, 9]}`)
	summarize := func(fields, want string) {
		t.Helper()
		wantJSON(t, f.want(200, "POST /api/summaries/%2F", `{"streams": ["room"]`+fields+`}`).body, `{"streams": [`+want+`]}`)
	}
	summarize(``, `{"next_offset": 10, "last": {"offset": 8}, "unread": 5}`)
	summarize(`, "cursor": "ada"`, `{"last": {"offset": 8}, "cursor": 2, "unread": 4}`)
	summarize(`, "cursor": "ada", "tags": "b"`, `{"last": {"offset": 7}, "unread": 2}`)
	summarize(`, "tags": "a"`, `{"last": null, "unread": 0}`)
	f.want(200, eraseRoute, `{"stream": "room", "before": 10}`)
	summarize(`, "cursor": "ada"`, `{"next_offset": 10, "last": null, "cursor": 2, "unread": 0}`)
}

func TestAPublishedMessageCannotPassForTheEndOfAPage(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/room", streamBody)
	channel := f.channel()
	publish(t, channel, "room", client.Publishing{Headers: client.Table{"x-stream-end": true}}, client.Publishing{})
	page, err := channel.Consume("room", "", false, false, false, false, client.Table{"x-stream-last": 2, "x-stream-until": "now", "x-stream-end": "marker"})
	check(t, err)
	for _, want := range []any{false, nil, true} {
		equal(t, receive(t, page).Headers["x-stream-end"], want)
	}
}

func TestWhatAPageMayDoWithAToken(t *testing.T) {
	t.Parallel() // A refusal is slow.
	issuer := amqptest.NewIssuer(t)
	f := start(t, trusting(issuer))
	f.want(201, "PUT /api/queues/%2F/room", streamBody)
	ada := issuer.Sign("ada", "read:%2F/room")
	for _, c := range []struct {
		origin, token, line string
		status              int
		readable            bool
	}{
		{chatOrigin, ada, "PUT /api/streams/%2F/room/cursors/ada%2Fphone", 201, true},
		{chatOrigin, ada, "PUT /api/streams/%2F/room/cursors/bob", 401, true},
		{chatOrigin, ada, "GET /api/streams/%2F/room/cursors/bob", 401, true},
		{chatOrigin, ada, "GET /api/streams/%2F/missing", 401, true},
		{chatOrigin, ada, "GET /api/streams/missing/room", 401, true},
		{chatOrigin, ada, "GET /api/nothing", 403, false},
		{chatOrigin, issuer.SignUntil(time.Now(), "ada", "read:*/*"), "GET /api/streams/%2F/room", 401, true},
		{chatOrigin, "", "GET /api/streams/%2F/room", 403, true}, // It brings guest's password instead.
		{"https://other.example", ada, "GET /api/streams/%2F/room", 403, false},
	} {
		got := f.fromPage(c.origin, c.token, c.line, `{"offset": -1}`)
		readable := got.header.Get("Access-Control-Allow-Origin") == c.origin
		if got.status != c.status || readable != c.readable || c.status == 401 && strings.HasPrefix(got.header.Get("WWW-Authenticate"), "Basic") {
			t.Errorf("%s from %s: got %+v", c.line, c.origin, got)
		}
	}
	contains(t, f.fromPage(chatOrigin, ada, "POST /api/summaries/%2F", `{"streams": ["room"], "cursor": "bob"}`).body, `"error"`)

	preflight := func(origin, method, path string) answer {
		request := f.as("", "").request("OPTIONS "+path, "")
		request.Header = http.Header{"Origin": {origin}, "Access-Control-Request-Method": {method}}
		return f.send(request)
	}
	allowed := preflight(chatOrigin, "PUT", "/api/streams/%2F/room/cursors/ada")
	equal(t, allowed.status, 204)
	contains(t, fmt.Sprint(allowed.header), "Allow-Origin:["+chatOrigin, "Allow-Methods:[PUT]", "Allow-Headers:[Authorization")
	equal(t, preflight(chatOrigin, "DELETE", "/api/queues/%2F/room").status, 403)
	equal(t, preflight("https://other.example", "GET", "/api/streams/%2F/room").status, 403)
}

func TestATokenIsNoStoredUser(t *testing.T) {
	issuer := amqptest.NewIssuer(t)
	f := start(t, trusting(issuer))
	f.want(201, "PUT /api/queues/%2F/room", streamBody)
	root := f.as("any", issuer.Sign("root", "tag:administrator", "read:*/*"))
	root.shows("/api/whoami", `{"name": "root", "tags": ["administrator"], "is_internal_user": false}`)
	root.want(201, "PUT /api/vhosts/new")
	root.refused(401, "groups", "PUT /api/streams/%2F/room/groups/g", `{"offset": 0}`)

	// A user who is made later gives the token's connection nothing, and takes nothing from it.
	channel := root.channel()
	f.addUser("root", "", ".*", ".*", ".*")
	f.want(204, "DELETE /api/users/root")
	f.addUser("root", "", ".*", ".*", ".*")
	_, err := channel.QueueDeclare("new", true, false, false, false, nil)
	contains(t, fmt.Sprint(err), "403", "configure access")
}

func TestTopicPermissionRoutes(t *testing.T) {
	f := start(t)
	f.addUser("ada", "")
	f.want(201, "PUT /api/vhosts/v")
	const route = "/api/topic-permissions/v/ada"
	f.want(404, "GET "+route)
	f.want(201, "PUT "+route, `{"exchange": "a", "write": "^{username}", "read": ""}`)
	f.want(204, "PUT "+route, `{"exchange": "b", "write": "", "read": ".*"}`)
	f.refused(400, "invalid read pattern", "PUT "+route, `{"exchange": "a", "write": "", "read": "("}`)
	f.refused(400, "exchange, write and read", "PUT "+route, `{"write": "", "read": ""}`)
	f.refused(400, "user 'bob'", "PUT /api/topic-permissions/v/bob", `{"exchange": "a", "write": "", "read": ""}`)
	f.want(204, "PUT /api/users/ada", `{"tags": "other"}`)
	f.restart()
	const both = `[{"user": "ada", "vhost": "v", "exchange": "a", "write": "^{username}", "read": ""}, {"exchange": "b"}]`
	for _, path := range []string{route, "/api/topic-permissions", "/api/users/ada/topic-permissions", "/api/vhosts/v/topic-permissions"} {
		f.shows(path, both)
	}
	exported := f.want(200, "GET /api/definitions").body
	f.want(204, "DELETE "+route+"/a")
	f.shows(route, `[{"exchange": "b"}]`)
	f.want(204, "DELETE "+route)
	f.want(404, "DELETE "+route)

	f.want(200, "POST /api/definitions", exported)
	f.want(200, "POST /api/definitions", `{"users": [{"name": "ada"}]}`)
	f.shows(route, both)
	f.want(204, "DELETE /api/vhosts/v")
	f.shows("/api/topic-permissions", `[]`)
}
