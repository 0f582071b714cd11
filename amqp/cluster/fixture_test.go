package cluster_test

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/cluster"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/replica"
)

// testNode is a node on loopback, with its files in memory.
type testNode struct {
	*cluster.Node
	t       *testing.T
	name    string
	clients net.Listener
	web     *httptest.Server
	stopped bool
}

type testNodes []*testNode

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	amqptest.Check(t, err)
	return listener
}

// startNodes returns three nodes, once all are ready.
func startNodes(t *testing.T, server amqp.Options) testNodes {
	t.Helper()
	names := []string{"a", "b", "c"}
	members, listeners := map[string]string{}, map[string]net.Listener{}
	for _, name := range names {
		listeners[name] = listen(t)
		members[name] = listeners[name].Addr().String()
	}
	var nodes testNodes
	for _, name := range names {
		node, err := cluster.Open(cluster.Options{
			Server: server,
			Replica: replica.Options{
				Name: name, Members: members, Secret: strings.Repeat("secret", 6), Listener: listeners[name], Version: "test",
				Store: stream.Options{Dir: "data", FS: vfs.NewMem()},
			},
		})
		amqptest.Check(t, err)
		n := &testNode{Node: node, t: t, name: name, clients: listen(t), web: httptest.NewServer(node.Handler())}
		n.serve(n.clients)
		t.Cleanup(n.stop)
		nodes = append(nodes, n)
	}
	nodes.awaitLeader()
	return nodes
}

func (n *testNode) serve(listener net.Listener) {
	served := make(chan error, 1)
	go func() { served <- n.Serve(listener) }()
	n.t.Cleanup(func() {
		n.stop()
		amqptest.Check(n.t, <-served)
	})
}

func (n *testNode) stop() {
	if !n.stopped {
		n.stopped = true
		amqptest.Check(n.t, n.Close())
		n.web.Close()
	}
}

func (nodes testNodes) without(unwanted ...*testNode) testNodes {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *testNode) bool { return slices.Contains(unwanted, n) })
}

// eventually polls, since a node's readiness is no event that a client can wait for.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(amqptest.Patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// awaitLeader returns the leader, once all the nodes are ready and name it.
func (nodes testNodes) awaitLeader() (leader *testNode) {
	eventually(nodes[0].t, "a leader", func() bool {
		var names []string
		for _, n := range nodes {
			var view struct{ Leader string }
			if n.status("GET", "/readyz", "") != http.StatusOK || !n.get("/api/cluster", &view) {
				return false
			}
			names = append(names, view.Leader)
		}
		index := slices.IndexFunc(nodes, func(n *testNode) bool { return n.name == names[0] })
		if index < 0 || len(slices.Compact(names)) > 1 {
			return false
		}
		leader = nodes[index]
		return true
	})
	return leader
}

func (n *testNode) request(method, path, body string) *http.Request {
	request, err := http.NewRequest(method, n.web.URL+path, strings.NewReader(body))
	amqptest.Check(n.t, err)
	request.SetBasicAuth("guest", "guest")
	return request
}

func (n *testNode) send(request *http.Request) (status int, body string) {
	n.t.Helper()
	response, err := n.web.Client().Do(request)
	amqptest.Check(n.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	amqptest.Check(n.t, err)
	return response.StatusCode, string(text)
}

func (n *testNode) status(method, path, body string) int {
	n.t.Helper()
	status, _ := n.send(n.request(method, path, body))
	return status
}

func (n *testNode) get(path string, into any) bool {
	n.t.Helper()
	status, body := n.send(n.request("GET", path, ""))
	return status == http.StatusOK && json.Unmarshal([]byte(body), into) == nil
}

func (n *testNode) channel() *amqptest.Channel {
	n.t.Helper()
	connection, err := amqp091.Dial("amqp://guest:guest@" + n.clients.Addr().String())
	amqptest.Check(n.t, err)
	n.t.Cleanup(func() { connection.Close() })
	return amqptest.OpenChannel(n.t, connection)
}

func equal[Value comparable](t *testing.T, got, want Value) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
