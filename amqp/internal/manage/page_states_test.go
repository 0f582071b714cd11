//go:build browser

package manage_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	client "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/cluster"
	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/replica"
)

const (
	dimmed    = `all('.live').every(each => getComputedStyle(each).opacity < 1) && all('.rate').length === 0`
	notDimmed = `all('.live').every(each => getComputedStyle(each).opacity == 1) && all('.rate').length === 3`
)

func testOutage(t *testing.T, browser context.Context) {
	f, _ := startWithOrders(t)
	b := f.page(t, browser, "#/streams/%2F/log")
	b.sees("Offsets 30 to 49", "No group reads this stream.", "The default exchange")
	b.obstruct(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "<h1>Bad Gateway</h1>", http.StatusBadGateway)
	})
	b.press("Older")
	b.sees("gave the status 502. Trying again…", "The figures below are not live.")
	b.lacks("No messages")
	b.until(dimmed)
	b.fits("outage")
	b.press("Delete")
	b.until(`all('.error')[0]?.textContent.endsWith('Trying again…') && !control('Delete')`)
	b.obstruct(nil)
	b.sees("with 50 messages")
	b.press("Cancel")
	b.sees("Offsets 10 to 29")
	b.until(notDimmed)

	thawed, thaw := context.WithCancel(t.Context())
	defer thaw()
	b.obstruct(func(w http.ResponseWriter, r *http.Request) {
		<-thawed.Done()
		f.server.Handler().ServeHTTP(w, r)
	})
	b.sees("The server does not answer. The figures below are not live.")
	b.until(dimmed)
	thaw()
	b.until(notDimmed)
	b.isSound()
}

// fullVolume has no free space to speak of.
type fullVolume struct{ vfs.FS }

func (fullVolume) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{TotalBytes: 1 << 40, AvailBytes: 512 << 20}, nil
}

func testLowDisk(t *testing.T, browser context.Context) {
	f := start(t, func(s *site) { s.storeOptions.FS, s.storeOptions.DiskFreeLimit = fullVolume{vfs.NewMem()}, 1<<30 })
	b := f.page(t, browser, "")
	b.sees("Publishing is blocked: free disk space is below the limit.", "low: only 512 MiB free")
	b.fits("low-disk")
	b.visit("#/exchanges/%2F/amq.fanout")
	b.press("Publish", "Publish")
	b.until(`all('.error')[0]?.textContent.startsWith('Publishing is blocked')`)
}

func testDamage(t *testing.T, browser context.Context) {
	f, channel := startWithStream(t, onDisk(t))
	body := make([]byte, 10_000)
	_, _ = rand.Read(body)
	publish(t, channel, "log", client.Publishing{Body: body})
	publish(t, channel, "log", filler(200, 1000)...)
	f.stop()
	tables, err := filepath.Glob(filepath.Join(f.storeOptions.Dir, "*", "*.sst"))
	check(t, err)
	for _, table := range tables {
		data, err := os.ReadFile(table)
		if at := bytes.Index(data, body[5000:5032]); at >= 0 {
			data[at] ^= 1
		}
		check(t, cmp.Or(err, os.WriteFile(table, data, 0o600)))
	}
	f.open()
	b := f.page(t, browser, "#/streams/%2F/log?start=oldest")
	b.sees("Publishing is blocked: stored data is damaged.", "runnel verify --repair")
	b.until(`all('main :is(.error, .alarm)').some(each => /damaged/.test(each.textContent))`)
	b.lacks("No messages")
	b.fits("damage")
}

// pageNode is a cluster's node that can start again with its files.
type pageNode struct {
	*cluster.Node
	options replica.Options
	stop    func()
}

func (n *pageNode) start(t *testing.T) {
	var err error
	options := n.options
	if n.Node != nil {
		options.Listener, err = net.Listen("tcp", options.Members[options.Name])
		check(t, err)
	}
	n.Node, err = cluster.Open(cluster.Options{Replica: options})
	check(t, err)
	node := n.Node
	n.stop = sync.OnceFunc(func() { check(t, node.Close()) })
	t.Cleanup(n.stop)
}

// keepPort holds a connection open, so that no other socket gets the port while the listener is closed.
func keepPort(t *testing.T, listener net.Listener) {
	dialled, err := net.Dial("tcp", listener.Addr().String())
	check(t, err)
	t.Cleanup(func() { _ = dialled.Close() })
	accepted, err := listener.Accept()
	check(t, err)
	t.Cleanup(func() { _ = accepted.Close() })
}

func testCluster(t *testing.T, browser context.Context) {
	members, nodes := map[string]string{}, map[string]*pageNode{}
	for _, name := range []string{"a", "b", "c"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		keepPort(t, listener)
		members[name] = listener.Addr().String()
		nodes[name] = &pageNode{options: replica.Options{
			Name: name, Members: members, Secret: strings.Repeat("secret", 6), Listener: listener, Version: "test",
			Store: stream.Options{Dir: "data", FS: vfs.NewMem()},
		}}
	}
	for _, n := range nodes {
		n.start(t)
	}
	// This request waits for the founding, before which no user exists.
	b := openTab(t, browser, nodes["a"].Handler(), "#/cluster")
	b.evaluate(`(async () => {
		while ((await fetch('api/whoami', {headers: {Authorization: 'Basic ' + btoa('guest:guest')}, credentials: 'omit'})).status !== 200);
		while (!(await fetch('readyz')).ok) await new Promise(end => setTimeout(end, 100));
	})()`)
	b.logIn("guest", "guest")
	b.sees("3 of 3")
	b.until(`all('button').filter(each => each.textContent === 'Make leader').length === 2`)
	b.fits("cluster")
	b.press("Make leader")
	b.sees("every connection closes")
	chosen := b.evaluate(`all('.name')[0].textContent`)
	b.confirm("Hand over", "Node "+chosen+" now leads.")
	b.sees("Leader " + chosen)

	nodes["b"].stop()
	nodes["c"].stop()
	b.sees("The cluster has no leader.", "Leader None")
	equal(t, b.buttons(), "")
	b.press("Log out")
	b.visit("#/exchanges")
	b.logIn("guest", "guest")
	b.sees("The cluster has no leader.", "Leader None")
	b.fits("leaderless")

	nodes["b"].start(t)
	b.sees("amq.fanout", "Node c is down.")
	b.visit("#/cluster")
	b.until(`control('Remove')`)
	b.evaluate(`all('tr').at(-1).querySelector('.danger').click()`)
	b.sees("This removes the node c from the cluster for good, which leaves 2.")
	b.confirm("Remove", "Removed the node c.")
	b.sees("2 of 2")
	b.isSound()
}
