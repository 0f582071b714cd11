package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/cmd/internal/porttest"
)

const testSecret = secretVariable + "=0123456789abcdef0123456789abcdef"

// testCluster is three `runnel serve` processes, with a shell whose commands know them all.
type testCluster struct {
	shell
	members string
	nodes   map[string]*testServer
}

func startCluster(t *testing.T) *testCluster {
	c := &testCluster{shell: newShell(t).with(testSecret), nodes: map[string]*testServer{}}
	c.members = fmt.Sprintf("a=%s,b=%s,c=%s", porttest.Reserve(t), porttest.Reserve(t), porttest.Reserve(t))
	for _, name := range []string{"a", "b", "c"} {
		c.nodes[name] = c.serve("--node", name, "--cluster", c.members, "--data-dir", name)
	}
	c.shell = c.with("RUNNEL_URL=amqp://"+strings.Join(c.addresses("amqp", "a"), ","), "RUNNEL_HTTP_URL="+strings.Join(c.addresses("http", "a"), ","))
	return c
}

// addresses lists the nodes' addresses of a scheme, beginning with the named node's.
func (c *testCluster) addresses(scheme, first string) []string {
	addresses := []string{c.nodes[first].addresses[scheme]}
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		if name != first {
			addresses = append(addresses, c.nodes[name].addresses[scheme])
		}
	}
	return addresses
}

// awaitLeader returns the leader's name once every running node follows it.
func (c *testCluster) awaitLeader() string {
	c.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		stdout, _, code := c.try("cluster", "status", "--json")
		if code != 0 {
			continue
		}
		status := decode[clusterFields](c.t, stdout)
		working := 0
		for _, node := range status.Nodes {
			if c.nodes[node.Name] != nil && (node.Role == "leader" || node.Role == "follower") {
				working++
			}
		}
		if c.nodes[status.Leader] != nil && working == len(c.nodes) {
			return status.Leader
		}
	}
	c.t.Fatal("no leader was elected")
	return ""
}

func (c *testCluster) kill(name string) {
	c.nodes[name].kill()
	delete(c.nodes, name)
}

func TestCommandsCarryOnAcrossTheDeathOfALeader(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	leader := c.awaitLeader()
	c.fill("log", "old\n")
	contains(t, c.run("cluster", "status"), "ROLE", "leader", "follower")
	c.refuses("no node 'z'", "cluster", "transfer", "z")

	// One address is enough if its node lives, since the server says that it is in a cluster.
	follower := c.with("RUNNEL_URL=amqp://" + c.addresses("amqp", leader)[1])
	reader := follower.start("tail", "log", "--last", "1", "--limit", "2001")
	writer := c.with("RUNNEL_URL=amqp://"+strings.Join(c.addresses("amqp", leader), ",")).start("publish", "log")
	reader.expect("old")
	_, err := io.WriteString(writer.stdin, numbers(0, 1000))
	must(t, err)
	reader.expect("0")
	c.kill(leader)
	_, err = io.WriteString(writer.stdin, numbers(1000, 2000))
	must(t, err)
	writer.stdin.Close()
	reader.expect(strings.Fields(numbers(1, 2000))...)
	writer.exits(0)
	reader.exits(0)
	equal(t, c.bodies("log"), "old\n"+numbers(0, 2000))

	// The way back to one server.
	last := c.awaitLeader()
	c.run("cluster", "remove", leader)
	for name := range c.nodes {
		if name != last {
			c.run("cluster", "remove", name)
			c.kill(name)
		}
	}
	c.nodes[last].stop(syscall.SIGTERM)
	c.refuses("--node", "serve", "--data-dir", last)
	c.refuses("--accept-loss", "cluster", "detach", "--data-dir", leader)
	c.run("cluster", "detach", "--data-dir", last)
	equal(t, c.serve("--data-dir", last).bodies("log"), "old\n"+numbers(0, 2000))
}

func TestAMistakeInTheClustersFlagsChangesNothing(t *testing.T) {
	t.Parallel()
	const members = "a=127.0.0.1:1,b=127.0.0.1:2,c=127.0.0.1:3"
	s := newShell(t).with("RUNNEL_CLUSTER_ADDR=127.0.0.1:0")
	s.refuses("needs a secret", "serve", "--node", "a", "--cluster", members)
	s.with(secretVariable+"=short").refuses("at least 32", "serve", "--node", "a", "--cluster", members)
	s = s.with(testSecret)
	s.refuses("needs both --node", "serve", "--node", "a")
	s.refuses("needs both --node", "serve", "--cluster", members)
	s.refuses("not both", "serve", "--node", "a", "--cluster", members, "--cluster-secret-file", "secret")
	s.refuses(`--node "d" is not one`, "serve", "--node", "d", "--cluster", members)
	for list, want := range map[string]string{
		"a=127.0.0.1:1,b=127.0.0.1:2": "3 or 5",
		"a=127.0.0.1,b,c":             "is not NAME=HOST:PORT",
		"a=0.0.0.0:1":                 "no other node can reach a",
		members + ",a=127.0.0.1:4":    "a is listed twice",
		members + ",d=127.0.0.1:3":    "c and d both have",
		members + ",d/e=127.0.0.1:4":  "must be letters",
	} {
		s.refuses(want, "serve", "--node", "a", "--cluster", list)
	}
	equal(t, s.files(), "")
}

func TestMembersMayBeTypedWithSpaces(t *testing.T) {
	members, err := parseMembers(" a = one:1, b=[::1]:2\n c=three:3,")
	must(t, err)
	equal(t, fmt.Sprint(members), "map[a:one:1 b:[::1]:2 c:three:3]")
}
