package cluster_test

import (
	"net/http"
	"testing"

	"github.com/runnel/runnel/amqp"
)

func TestAScrubThroughAFollowerNamesANodeThatIsDown(t *testing.T) {
	if testing.Short() {
		t.Skip("a node counts as down only after five seconds")
	}
	t.Parallel()
	nodes := startNodes(t, amqp.Options{})
	followers := nodes.without(nodes.awaitLeader())
	c := followers[0].channel()
	c.DeclareStream("log", nil)
	c.SendText("log", "gone", "kept")
	_, erased := followers[0].send(followers[0].request("POST", "/api/erase/%2F", `{"stream": "log", "before": 1}`))
	contains(t, erased, `"erased":1`)
	equal(t, followers[0].status("POST", "/api/scrub", ""), http.StatusNoContent)

	followers[1].stop()
	status, refusal := followers[0].send(followers[0].request("POST", "/api/scrub", ""))
	equal(t, status, http.StatusServiceUnavailable)
	contains(t, refusal, "node "+followers[1].name+" is down")
}
