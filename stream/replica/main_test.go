package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/filetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	secret  = "0123456789abcdef0123456789abcdef"
	dataDir = "/data"
	// volumeBytes makes the engine's unit, and so a segment of the log, 1 MiB.
	volumeBytes = 64 << 20
	// patience is simulated time.
	patience = time.Minute
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value comparable](t testing.TB, what string, got, want Value) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("the error is %v, want %v", err, want)
	}
}

func mentions(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("the error is %q, want one line with %q", err, want)
	}
}

// cluster is whole nodes on simulated disks, network and clock.
type cluster struct {
	t        *testing.T
	network  *network
	machines []*machine
	// killed waits for the processes that were cut off.
	killed sync.WaitGroup
	// confirmed is the bodies that the stream must hold.
	confirmed []string
}

// machine is a place where a node runs, and its disk.
type machine struct {
	cluster      *cluster
	name, secret string
	disk         *disk
	// mayHeal is set by a test that damages the disk. Otherwise healing would hide a fault.
	mayHeal bool
	*process
}

type process struct {
	*Node
	host  *host
	store atomic.Pointer[stream.Store]
	logs  logBuffer
}

// disk is a volume whose free space the test sets, and whose raft log it can hold up.
type disk struct {
	*vfs.MemFS
	free atomic.Int64
	// capacity, once set, makes the free space follow the files instead.
	capacity atomic.Int64
	// hung, while set, holds back the log's fsyncs until it is closed.
	hung atomic.Pointer[chan struct{}]
}

func newDisk(files *vfs.MemFS) *disk {
	d := &disk{MemFS: files}
	d.free.Store(16 << 30)
	return d
}

func (d *disk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	free := d.free.Load()
	if capacity := d.capacity.Load(); capacity > 0 {
		free = max(0, capacity-d.usedBytes(dataDir))
	}
	return vfs.DiskUsage{AvailBytes: uint64(free), TotalBytes: volumeBytes}, nil
}

// usedBytes passes over files that go meanwhile, and counts each link to a file.
func (d *disk) usedBytes(path string) (total int64) {
	info, err := d.Stat(path)
	if err != nil {
		return 0
	}
	if !info.IsDir() {
		return info.Size()
	}
	names, _ := d.List(path)
	for _, name := range names {
		total += d.usedBytes(d.PathJoin(path, name))
	}
	return total
}

func (d *disk) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.MemFS.Create(path, category)
	if err == nil && strings.HasSuffix(path, ".raft") {
		file = logFile{file, d}
	}
	return file, err
}

type logFile struct {
	vfs.File
	disk *disk
}

func (f logFile) SyncData() error {
	if hung := f.disk.hung.Load(); hung != nil {
		<-*hung
	}
	return f.File.SyncData()
}

func (d *disk) hang() (release func()) {
	hung := make(chan struct{})
	d.hung.Store(&hung)
	return sync.OnceFunc(func() { close(hung) })
}

// files returns the contents of every file below a folder.
func (d *disk) files(t testing.TB, folder string) map[string]string {
	t.Helper()
	return filetest.Contents(t, d, folder)
}

// damage flips a bit of the first file, in order of name, that has the suffix and holds the text.
func (d *disk) damage(t testing.TB, suffix, text string) {
	t.Helper()
	files := d.files(t, dataDir)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if at := strings.Index(files[path], text); at >= 0 && strings.HasSuffix(path, suffix) {
			file, err := d.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
			check(t, err)
			_, err = file.WriteAt([]byte{text[0] ^ 1}, int64(at))
			check(t, errors.Join(err, file.Sync(), file.Close()))
			return
		}
	}
	t.Fatalf("no %s file holds %q", suffix, text)
}

type logBuffer struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.Write(line)
}

func (b *logBuffer) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return bytes.Contains(b.lines.Bytes(), []byte(text))
}

// simulate runs a test with machines that are not started.
func simulate(t *testing.T, size int, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, network: newNetwork()}
		for range size {
			c.add()
		}
		defer c.close()
		test(t, c)
	})
}

// withCluster runs a test on a founded cluster that has one stream.
func withCluster(t *testing.T, size int, test func(*testing.T, *cluster)) {
	simulate(t, size, func(t *testing.T, c *cluster) {
		c.launch()
		c.publish("first")
		test(t, c)
	})
}

// forSizes runs withCluster for three nodes and, unless tests are short, for five.
func forSizes(t *testing.T, test func(*testing.T, *cluster)) {
	t.Run("3", func(t *testing.T) { withCluster(t, 3, test) })
	if !testing.Short() {
		t.Run("5", func(t *testing.T) { withCluster(t, 5, test) })
	}
}

func (c *cluster) add() *machine {
	m := &machine{cluster: c, name: string(rune('a' + len(c.machines))), secret: secret, disk: newDisk(vfs.NewCrashableMem())}
	c.machines = append(c.machines, m)
	return m
}

func (c *cluster) close() {
	for _, m := range c.machines {
		c.network.isolate(m.name, false)
		m.kill()
	}
	c.killed.Wait()
	c.network.relays.Wait()
}

func (c *cluster) others(except ...*machine) []*machine {
	return slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return slices.Contains(except, m) })
}

// minority returns as many machines as may fail, the given one first.
func (c *cluster) minority(first *machine) []*machine {
	return append([]*machine{first}, c.others(first)[:len(c.machines)/2-1]...)
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			c.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// launch starts the machines that are stopped, and waits until all vote and have a leader.
func (c *cluster) launch() {
	c.t.Helper()
	for _, m := range c.machines {
		if m.process == nil {
			m.start()
		}
	}
	for _, m := range c.machines {
		m.awaitVote()
	}
}

// leader waits for a machine that serves, other than the given ones.
func (c *cluster) leader(except ...*machine) (leader *machine) {
	c.t.Helper()
	c.await("a leader", func() bool {
		for _, leader = range c.others(except...) {
			if leader.process != nil && leader.store.Load() != nil {
				return true
			}
		}
		return false
	})
	return leader
}

func (c *cluster) follower() *machine { return c.others(c.leader())[0] }

// publish has the leader confirm messages.
func (c *cluster) publish(bodies ...string) {
	c.t.Helper()
	c.leader().publish(bodies...)
}

// publishBulk publishes so many MiB.
func (c *cluster) publishBulk(mebibytes int) {
	c.t.Helper()
	for range mebibytes * 4 {
		c.publish(fmt.Sprint("bulk ", len(c.confirmed), randomText(256<<10)))
	}
}

// verify has each of the machines lead, and hold what was confirmed and nothing else.
func (c *cluster) verify(machines ...*machine) {
	c.t.Helper()
	for _, m := range machines {
		c.await(m.name+" to take the lead", func() bool { return m.Transfer(c.t.Context(), m.name) == nil })
		c.await(m.name+" to serve", func() bool { return m.store.Load() != nil })
		holds(c.t, m.store.Load(), c.confirmed)
	}
}

func (m *machine) storeOptions() stream.Options {
	return stream.Options{Dir: dataDir, FS: m.disk, CacheBytes: 4 << 20}
}

func (m *machine) options(p *process) Options {
	options := Options{
		Name: m.name, Members: map[string]string{}, Secret: m.secret, Version: "v-" + m.name,
		Store: m.storeOptions(), Listener: p.host, Dial: p.host.dial,
		Lead: func(ctx context.Context, store *stream.Store) {
			p.store.Store(store)
			<-ctx.Done()
			p.store.Store(nil)
		},
	}
	options.Store.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(&p.logs, m.cluster.t.Output()), nil)).With("node", m.name)
	for _, each := range m.cluster.machines {
		options.Members[each.name] = each.name
	}
	return options
}

func (m *machine) open(change func(*Options)) (err error) {
	p := &process{host: m.cluster.network.listen(m.name)}
	options := m.options(p)
	change(&options)
	p.Node, err = Open(options)
	if err == nil {
		m.process = p
	}
	return err
}

func (m *machine) start() {
	m.cluster.t.Helper()
	check(m.cluster.t, m.open(func(*Options) {}))
}

func (m *machine) stop() {
	m.cluster.t.Helper()
	check(m.cluster.t, m.Close())
	m.checkSound()
	m.process = nil
}

// kill cuts the power: the sockets close, and only what was synced is left.
func (m *machine) kill() {
	p := m.process
	if p == nil {
		return
	}
	m.checkSound()
	p.host.kill()
	m.process, m.disk = nil, newDisk(m.disk.CrashClone(vfs.CrashCloneCfg{}))
	p.stop()
	m.cluster.killed.Go(func() { _ = p.Close() })
}

func (m *machine) checkSound() {
	if !m.mayHeal && m.logs.has(stream.ErrDamaged.Error()) {
		m.cluster.t.Errorf("node %s took a sound disk for a damaged one", m.name)
	}
}

func (m *machine) wipe() {
	m.kill()
	m.disk = newDisk(vfs.NewCrashableMem())
}

func (m *machine) awaitVote() {
	m.cluster.t.Helper()
	m.cluster.await(m.name+" to vote", func() bool {
		status := m.Status()
		return status.Votes && status.Leader != ""
	})
}

func (m *machine) awaitLog(text string) {
	m.cluster.t.Helper()
	m.cluster.await(fmt.Sprintf("%s to log %q", m.name, text), func() bool { return m.logs.has(text) })
}

// roles describes the members as the machine sees them.
func (m *machine) roles() string {
	var roles []string
	for _, each := range m.Status().Members {
		roles = append(roles, each.Name+":"+string(each.Role))
	}
	return strings.Join(roles, " ")
}

func (m *machine) publish(bodies ...string) {
	t := m.cluster.t
	t.Helper()
	store := m.store.Load()
	check(t, store.Await(offer(t, store, bodies...)))
	m.cluster.confirmed = append(m.cluster.confirmed, bodies...)
}

// offer commits each message to the store's one stream, and waits for none.
func offer(t testing.TB, store *stream.Store, bodies ...string) (ticket stream.Ticket) {
	t.Helper()
	var batch stream.Batch
	logs := store.Logs()
	if len(logs) == 0 {
		logs = append(logs, store.CreateLog(&batch, stream.LogOptions{}))
	}
	for _, body := range bodies {
		batch.Append(logs[0], &stream.Entry{Body: []byte(body), Size: int64(len(body))})
		var err error
		ticket, err = store.Commit(&batch)
		check(t, err)
	}
	return ticket
}

func read(store *stream.Store) (bodies []string, _ error) {
	cursor, err := store.Logs()[0].NewCursor(stream.CursorOptions{})
	for progress := stream.Yielded; err == nil && progress != stream.CaughtUp; {
		var large []*stream.Body
		var places []int
		progress, err = cursor.Read(func(m *stream.Message) bool {
			if m.Large() {
				large, places = append(large, m.OpenBody()), append(places, len(bodies))
			}
			bodies = append(bodies, string(m.Body))
			return true
		})
		for i, body := range large {
			whole, readErr := body.ReadAll()
			body.Close()
			bodies[places[i]], err = string(whole), errors.Join(err, readErr)
		}
	}
	return bodies, err
}

func holds(t testing.TB, store *stream.Store, want []string) {
	t.Helper()
	got, err := read(store)
	check(t, err)
	if !slices.Equal(got, want) {
		t.Fatalf("the stream holds %.20q, want %.20q", got, want)
	}
}
