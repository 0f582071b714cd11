package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
)

var fromFirst = amqp091.Table{"x-stream-offset": "first"}

func TestEveryNodeServesAsTheLeaderDoes(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, amqp.Options{})
	large := bytes.Repeat([]byte("0123456789"), 300_000)
	for index, n := range nodes {
		c := n.channel()
		c.DeclareStream("log", nil)
		c.Send("", "log", amqp091.Publishing{Body: large})
		delivery := amqptest.Await(t, c.Subscribe("log", 1, amqp091.Table{"x-stream-offset": index}))
		equal(t, bytes.Equal(delivery.Body, large), true)

		type peer struct {
			Port int `json:"peer_port"`
		}
		for _, other := range nodes {
			var stream struct{ Messages int }
			other.get("/api/streams/%2F/log", &stream)
			equal(t, stream.Messages, index+1)
			var peers []peer
			other.get("/api/connections", &peers)
			equal(t, slices.Contains(peers, peer{c.Connection.LocalAddr().(*net.TCPAddr).Port}), true)
		}
		amqptest.Check(t, c.Connection.Close())

		var listed []struct {
			Name       string
			Running    bool
			Processors int
		}
		n.get("/api/nodes", &listed)
		equal(t, len(listed), 3)
		for index, node := range listed {
			equal(t, node.Name, nodes[index].name)
			equal(t, node.Running && node.Processors > 0, true)
		}
		// A query that cannot be read may guard a deletion, so it must reach the leader as it is.
		equal(t, n.status("DELETE", "/api/queues/%2F/log?if-empty=true;x", ""), http.StatusBadRequest)
	}
}

// distantListener makes its clients seem to be on another machine.
type distantListener struct{ net.Listener }

type distantConn struct{ net.Conn }

var distantAddress = &net.TCPAddr{IP: net.ParseIP("192.0.2.1"), Port: 1234}

func (l distantListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return distantConn{conn}, err
}

func (distantConn) RemoteAddr() net.Addr { return distantAddress }

func TestAFollowerDoesNotMakeGuestLocal(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, amqp.Options{})
	follower := nodes.without(nodes.awaitLeader())[0]
	listener := listen(t)
	follower.serve(distantListener{listener})
	if _, err := amqp091.Dial("amqp://guest:guest@" + listener.Addr().String()); !errors.Is(err, amqp091.ErrCredentials) {
		t.Errorf("a distant guest got %v", err)
	}
	for _, path := range []string{"/api/overview", "/metrics"} {
		request := follower.request("GET", path, "")
		request.RemoteAddr = distantAddress.String()
		request.Header.Set("Runnel-Client", "127.0.0.1:1")
		response := httptest.NewRecorder()
		follower.Handler().ServeHTTP(response, request)
		equal(t, response.Code, http.StatusUnauthorized)
	}
}

func TestAChangeOfLeaderIsARestart(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, amqp.Options{})
	old := nodes.awaitLeader()
	next, third := nodes.without(old)[0], nodes.without(old)[1]
	channels := []*amqptest.Channel{old.channel(), next.channel(), third.channel()}
	channels[0].DeclareStream("log", nil)
	channels[1].SendText("log", "before")

	equal(t, third.status("POST", "/api/cluster/leader", `{"node": "z"}`), http.StatusNotFound)
	equal(t, third.status("POST", "/api/cluster/leader", `{"name": "a"}`), http.StatusBadRequest)
	equal(t, third.status("POST", "/api/cluster/leader", fmt.Sprintf(`{"node": %q}`, next.name)), http.StatusNoContent)
	for _, c := range channels {
		equal(t, amqptest.Await(t, c.Closed).Code, amqp091.ConnectionForced)
	}
	equal(t, nodes.awaitLeader(), next)

	// A follower that stops tells its own clients, and disturbs nobody else's.
	leaving, staying := third.channel(), old.channel()
	third.stop()
	equal(t, amqptest.Await(t, leaving.Closed).Code, amqp091.ConnectionForced)
	staying.SendText("log", "after")
	deliveries := staying.Subscribe("log", 2, fromFirst)
	equal(t, string(amqptest.Await(t, deliveries).Body), "before")
	equal(t, string(amqptest.Await(t, deliveries).Body), "after")
	equal(t, old.status("DELETE", "/api/cluster/nodes/"+third.name, ""), http.StatusNoContent)
}

func TestANodeWithNoMajorityStillAnswersForItself(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, amqp.Options{})
	leader := nodes.awaitLeader()
	last, other := nodes.without(leader)[0], nodes.without(leader)[1]
	_, metrics := leader.send(leader.request("GET", "/metrics", ""))
	contains(t, metrics, `runnel_cluster_role{role="leader"} 1`, "runnel_messages_published_total 0", "runnel_cluster_has_leader 1")

	const critical = "/api/health/checks/node-is-quorum-critical"
	eventually(t, "a node to spare", func() bool { return last.status("GET", critical, "") == http.StatusOK })
	other.stop()
	eventually(t, "no node to spare", func() bool { return last.status("GET", critical, "") == http.StatusServiceUnavailable })
	leader.stop()
	eventually(t, "the node not to be ready", func() bool { return last.status("GET", "/readyz", "") != http.StatusOK })

	equal(t, last.status("GET", "/livez", ""), http.StatusOK)
	equal(t, last.status("GET", "/", ""), http.StatusOK)
	eventually(t, "the node to give up on a leader", func() bool {
		_, metrics = last.send(last.request("GET", "/metrics", ""))
		return strings.Contains(metrics, "runnel_cluster_has_leader 0")
	})
	contains(t, metrics, "runnel_disk_free_bytes", "runnel_build_info")
	equal(t, last.status("GET", "/healthz", ""), http.StatusServiceUnavailable)
	stranger := last.request("GET", "/metrics", "")
	stranger.SetBasicAuth("guest", "wrong")
	status, _ := last.send(stranger)
	equal(t, status, http.StatusUnauthorized)
}

func TestAClientPastTheLimitIsToldWhyThroughAFollower(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, amqp.Options{MaxConnections: 1})
	follower := nodes.without(nodes.awaitLeader())[0]
	follower.channel()
	_, err := amqp091.Dial("amqp://guest:guest@" + follower.clients.Addr().String())
	contains(t, fmt.Sprint(err), "the limit of 1 connections is reached")
}

func TestALeaderWithNoMajorityAnswersNothingFromMemory(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, amqp.Options{})
	leader := nodes.awaitLeader()
	requests := map[string]func(*amqp091.Channel) error{
		"a passive declare of a queue": func(c *amqp091.Channel) error {
			_, err := c.QueueDeclarePassive("jobs", true, false, false, false, nil)
			return err
		},
		"a passive declare of an exchange": func(c *amqp091.Channel) error {
			return c.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil)
		},
		"a purge": func(c *amqp091.Channel) error {
			_, err := c.QueuePurge("jobs", false)
			return err
		},
		"an empty transaction": func(c *amqp091.Channel) error { return errors.Join(c.Tx(), c.TxCommit()) },
	}
	_, err := leader.channel().QueueDeclare("jobs", true, false, false, false, nil)
	amqptest.Check(t, err)
	channels := map[string]*amqp091.Channel{}
	for name, request := range requests {
		channels[name], err = leader.channel().Connection.Channel()
		amqptest.Check(t, err)
		amqptest.Check(t, request(channels[name]))
	}
	for _, follower := range nodes.without(leader) {
		follower.stop()
	}
	var asking sync.WaitGroup
	for name, request := range requests {
		asking.Go(func() {
			if request(channels[name]) == nil {
				t.Errorf("%s was answered", name)
			}
		})
	}
	asking.Wait()
}

func TestANodeWithNoCopyOfTheUsersDoesNotCallAPasswordWrong(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, amqp.Options{})
	leader := nodes.awaitLeader()
	removed := nodes.without(leader)[0]
	eventually(t, "the removal", func() bool {
		return leader.status("DELETE", "/api/cluster/nodes/"+removed.name, "") == http.StatusNoContent
	})
	eventually(t, "the node to say that it was removed", func() bool {
		status, body := removed.send(removed.request("GET", "/api/cluster", ""))
		return status == http.StatusServiceUnavailable && strings.Contains(body, "has been removed")
	})
}
