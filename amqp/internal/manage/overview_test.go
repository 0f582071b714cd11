package manage_test

import "testing"

func TestAMessageToAFanoutIsPublishedOnceForEveryUser(t *testing.T) {
	f := start(t)
	for _, name := range []string{"a", "b", "c"} {
		f.want(201, "PUT /api/queues/%2F/"+name, streamBody)
		f.want(201, "POST /api/bindings/%2F/e/amq.fanout/q/"+name, `{}`)
	}
	f.want(201, "PUT /api/vhosts/other")
	f.want(200, "POST /api/exchanges/%2F/amq.fanout/publish", `{"payload": ""}`)
	f.send(f.request("PUT /api/permissions/other/guest", `{"configure": "", "write": ".*", "read": ""}`))
	f.want(200, "POST /api/exchanges/other/amq.fanout/publish", `{"payload": ""}`)
	f.addUser("ada", "management", "", "", "").shows("/api/overview", `{"message_stats": {"publish": 1}, "queue_totals": {"messages": 3}}`)
	f.shows("/api/overview", `{"message_stats": {"publish": 2}}`)
}
