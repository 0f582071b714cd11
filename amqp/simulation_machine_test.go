package amqp_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/cluster"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/replica"
)

const (
	nodeDir = "data"
	// nodeVolumeBytes makes a memtable, and a segment of the raft log, 1 MiB.
	nodeVolumeBytes = 64 << 20
)

// machine is a disk, a clock and an address, on which a node may run.
type machine struct {
	sim   *simulation
	name  string
	clock amqptest.Clock
	// running is nil while the machine is down. files change only before it becomes nil.
	running atomic.Pointer[process]
	files   *vfs.MemFS
	// emptied is set from the loss of the data until the node votes again, and
	// damaged until it has set the damaged data aside.
	emptied, damaged atomic.Bool
}

// process is one run of a node.
type process struct {
	machine       *machine
	node          *cluster.Node
	host          *host
	amqp, streams *listener
	// removed is set once it has said that it serves nothing until it is emptied.
	removed atomic.Bool
	// ending is done by whatever ends the process first.
	ending sync.Once

	mu     sync.Mutex
	random *rand.Rand
	// fuse counts down the file operations to a power cut, unless it is never.
	fuse int
	// syncTime is the longest that an fsync of the raft log takes.
	syncTime time.Duration
	// thawed holds back those fsyncs until it ends.
	thawed context.Context
}

// start runs a node, unless one runs. A power cut ends it after that many file operations.
func (m *machine) start(fuse int) {
	s := m.sim
	if m.running.Load() != nil {
		return
	}
	s.note("%s starts", m.name)
	p := &process{machine: m, host: s.network.newHost(m.name), amqp: newListener(), streams: newListener(), random: fork(s.random), fuse: fuse}
	options := replica.Options{
		Name: m.name, Members: map[string]string{}, Secret: clusterSecret, Listener: p.host.peers, Dial: p.host.dial,
		Store: stream.Options{
			Dir: nodeDir, FS: smallVolume{errorfs.Wrap(m.files, errorfs.InjectorFunc(p.before))}, CacheBytes: 1 << 20, Now: m.clock.Now,
			Logger: slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{ReplaceAttr: withoutTime})),
			Fatal:  func(err error) { panic(fmt.Sprintf("node %s gave up: %v\n%s", m.name, err, s.story())) },
		},
	}
	if s.relayed {
		options.Dial = p.host.dialRelayed
	}
	for _, each := range s.members() {
		options.Members[each.name] = each.name
	}
	var err error
	p.node, err = cluster.Open(cluster.Options{Replica: options, Server: amqp.Options{Logger: problemsOnly(p)}})
	if err != nil {
		s.fail("node %s does not start: %v", m.name, err)
		_ = p.host.peers.Close()
		return
	}
	s.background.Go(func() { _ = p.node.Serve(p.amqp) }) // each fails only by being closed
	s.background.Go(func() { _ = p.node.ServeStream(p.streams, "") })
	m.running.Store(p)
	if !p.alive() {
		m.running.Store(nil)
		p.close()
	}
}

func withoutTime(_ []string, attribute slog.Attr) slog.Attr {
	if attribute.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attribute
}

func problemsOnly(to io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: withoutTime}))
}

// Write takes a line of the node's log, and acts on it as an operator would.
func (p *process) Write(line []byte) (int, error) {
	if !p.alive() {
		return len(line), nil
	}
	m, text := p.machine, strings.TrimSpace(string(line))
	m.sim.note("    %s: %s", m.name, text)
	switch {
	case strings.Contains(text, "the cluster has a leader"):
		_, named, _ := strings.Cut(text, "leader=")
		m.sim.noteLeader(named[:1])
	case strings.Contains(text, "this node has left the cluster"):
		m.sim.disturb()
		if !m.damaged.Load() && !m.emptied.Load() {
			m.sim.fail("node %s, whose disk is sound, says: %s", m.name, text)
		}
	case strings.Contains(text, "damaged data") && m.damaged.Load():
		m.sim.disturb() // A reader that meets damage loses its connection just before the node gives up the lead.
	case strings.Contains(text, "joining the cluster as a learner"):
		m.emptied.Store(true)
	case strings.Contains(text, "installing a snapshot") && m.emptied.Load():
		m.damaged.Store(false)
	case strings.Contains(text, "stop it and empty its data directory"):
		p.removed.Store(true)
	case strings.Contains(text, "panic"):
		m.sim.fail("node %s says: %s", m.name, text)
	}
	return len(line), nil
}

func (p *process) alive() bool {
	p.host.network.mu.Lock()
	defer p.host.network.mu.Unlock()
	return !p.host.dead
}

func (p *process) ready() bool {
	return askAsGuest(p.node.Handler(), http.MethodGet, "/readyz", "").Code == http.StatusOK
}

// set alters the process's disk.
func (p *process) set(alter func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	alter()
}

// before precedes each file operation. Only the raft log's fsyncs take time, since
// Pebble holds mutexes over its own, and a wait for one would stop the simulated clock.
func (p *process) before(op errorfs.Op) error {
	if op.Kind.ReadOrWrite() != errorfs.OpIsWrite || op.Kind == errorfs.OpFileWriteAt && op.Offset > 0 && op.Offset%(4<<10) == 0 {
		return nil
	}
	p.mu.Lock()
	cut, survival, yields := p.fuse == 0, oneOf(p.random, 0, 0, 50), p.random.IntN(4) == 0
	p.fuse = max(never, p.fuse-1)
	wait, thawed := time.Duration(p.random.Int64N(int64(p.syncTime)+1)), p.thawed
	p.mu.Unlock()
	if cut {
		p.machine.sim.note("%s loses power while it writes %s", p.machine.name, op.Path)
		p.end(survival)
	}
	if op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, ".raft") {
		time.Sleep(wait)
		if thawed != nil {
			<-thawed.Done()
		}
	}
	if yields {
		runtime.Gosched()
	}
	return nil
}

// killed is the survival of a kill -9, which loses no write, and closes the sockets.
const killed = 100

// end cuts a process off, and leaves the machine that percentage of its unsynced blocks and names.
// The node goes on with the original files, so that it can be closed, but nobody hears it.
func (p *process) end(survival int) {
	p.ending.Do(func() {
		m := p.machine
		m.sim.disturb()
		m.sim.network.change(func() { p.host.dead, p.host.unplugged = true, survival != killed })
		p.set(func() { m.files = m.files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: survival, RNG: p.random}) })
		if m.running.CompareAndSwap(p, nil) {
			p.close()
		}
	})
}

func (p *process) close() {
	p.set(func() { p.syncTime = 0 })
	_ = p.host.peers.Close()
	p.machine.sim.background.Go(func() { _ = p.node.Close() })
}

func (m *machine) crash(survival int) {
	if p := m.running.Load(); p != nil {
		p.end(survival)
	}
}

// stop closes the node in good order.
func (m *machine) stop() {
	p := m.running.Load()
	if p == nil {
		return
	}
	if err := p.node.Close(); err != nil && p.alive() && !m.damaged.Load() {
		m.sim.fail("node %s stops with: %v", m.name, err)
	}
	p.end(killed)
}

func (m *machine) wipe() {
	m.sim.note("%s is wiped", m.name)
	m.crash(killed)
	m.files = vfs.NewCrashableMem()
	m.emptied.Store(true)
	m.damaged.Store(false)
}

// damage flips a bit in one of a stopped node's files, within what has been written.
func (m *machine) damage(random *rand.Rand) error {
	paths := []string{nodeDir + "/NODE"}
	for _, folder := range []string{nodeDir + "/pebble", nodeDir + "/raft"} {
		names, _ := m.files.List(folder) // a node may have been stopped before it had one
		slices.Sort(names)
		for _, name := range names {
			paths = append(paths, folder+"/"+name)
		}
	}
	for _, index := range random.Perm(len(paths)) {
		contents := bytes.TrimRight(readWhole(m.files, paths[index]), "\x00")
		if len(contents) == 0 {
			continue
		}
		at := oneOf(random, random.IntN(len(contents)), len(contents)-1-random.IntN(min(len(contents), 200)))
		m.sim.note("%s has byte %d of %d damaged in %s", m.name, at, len(contents), paths[index])
		m.damaged.Store(true)
		file, err := m.files.OpenReadWrite(paths[index], vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		_, err = file.WriteAt([]byte{contents[at] ^ 1<<random.IntN(8)}, int64(at))
		return errors.Join(err, file.Sync(), file.Close())
	}
	return nil
}

// readWhole returns nothing for a file that is missing.
func readWhole(files vfs.FS, path string) []byte {
	file, err := files.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	contents, _ := io.ReadAll(file) // memory does not fail
	return contents
}

type smallVolume struct{ vfs.FS }

func (smallVolume) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: 16 << 30, TotalBytes: nodeVolumeBytes}, nil
}
