package manage_test

import (
	"strings"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"
)

func TestRightsAreThoseOfTheCaller(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/vhosts/other")
	ada := f.addUser("ada", "management", "^$", `^(?!amq\.)`, "^log")
	ada.shows("/api/rights", `[{"vhost": "/", "configure": false, "write": true, "read": true}]`)
	ada.shows("/api/rights/%2F?name=log&name=amq.default", `[
		{"configure": false, "write": true, "read": true}, {"configure": false, "write": false, "read": false}]`)
	ada.want(401, "GET /api/rights/other?name=log")
	ada.refused(400, "at most 100", "GET /api/rights/%2F?"+strings.Repeat("name=a&", 101))
	f.addUser("chief", "administrator").shows("/api/rights", `[{"vhost": "/", "read": false}, {"vhost": "other", "read": false}]`)
}

func TestListsAreNarrowedByTypeAndBySearch(t *testing.T) {
	f, _ := startWithStream(t)
	f.want(201, "PUT /api/queues/%2F/jobs", `{"durable": true, "type": "quorum"}`)
	f.want(201, "PUT /api/queues/%2F/mail", `{}`)
	f.shows("/api/queues?type=classic,quorum", `[{"name": "jobs"}, {"name": "mail"}]`)
	f.shows("/api/queues/%2F?type=stream&page=1", `{"filtered_count": 1, "items": [{"name": "log"}]}`)
	f.refused(400, "'type'", "GET /api/queues?type=lazy")

	f.want(201, "PUT /api/streams/%2F/log/groups/billing", `{"offset": 0}`)
	f.addUser("ada", "", "", "", "").channel()
	for path, want := range map[string]string{
		"groups?search=LOG": `[{"name": "billing"}]`, "groups?search=bill": `[{"name": "billing"}]`, "groups?search=mail": `[]`, "groups?name=log": `[]`,
		"connections?search=%3Cb%3Eada": `[{"user": "ada"}]`, "connections?search=127.0.0.1": `[{}, {}]`, "connections?search=bob": `[]`,
	} {
		f.shows("/api/"+path, want)
	}
}

func TestPaddedDotsNameWhatABrowserCannot(t *testing.T) {
	f := start(t)
	for _, name := range []string{".", "..", "...", "a..."} {
		f.want(201, "PUT /api/queues/%2F/"+name, streamBody)
	}
	for segment, name := range map[string]string{"...": ".", "....": "..", ".....": "...", "a...": "a..."} {
		request := f.request("GET /api/streams/%2F/"+segment, "")
		request.Header.Set("Runnel-Dots", "padded")
		wantJSON(t, f.send(request).body, `{"name": "`+name+`"}`)
	}
	f.shows("/api/streams/%2F/...", `{"name": "..."}`)
}

func TestALookupNamesTheTypesOfHeaders(t *testing.T) {
	f, channel := startWithStream(t)
	publish(t, channel, "log", client.Publishing{Headers: client.Table{
		"a": "120", "b": int16(120), "c": float32(120), "d": []byte("120"), "e": time.Unix(120, 0),
		"f": client.Decimal{Value: 120}, "g": true, "h": []any{}, "i": client.Table{}, "j": nil,
	}}, client.Publishing{})
	f.shows(messagesPath+"header_types=true", `{"messages": [{"header_types": {
		"a": "text", "b": "integer", "c": "float", "d": "bytes", "e": "timestamp", "f": "decimal", "g": "boolean", "h": "array", "i": "table", "j": "void"}}, {}]}`)
	equal(t, strings.Contains(f.want(200, "GET "+messagesPath).body, "header_types"), false)
	f.refused(400, "true or false", "GET "+messagesPath+"header_types=some")
}
