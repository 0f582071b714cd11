package amqp_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/stream"
)

var (
	powerSeeds = flag.Int("seeds", 60, "how many seeds TestPowerLoss runs; with -short, a third of that")
	firstSeed  = flag.Int("first-seed", 0, "the first of them")
)

// TestPowerLoss runs clients against a whole server, cuts the power at a random
// file operation, and holds what is left to all that the clients were promised.
// A seed fixes the clients' choices and the cut, but not the scheduler's.
func TestPowerLoss(t *testing.T) {
	prepared := preparedFiles(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that a disk which yields lets all else run
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	var total powerRun
	seeds := *powerSeeds
	if testing.Short() {
		seeds = max(1, seeds/3)
	}
	for seed := *firstSeed; seed < *firstSeed+seeds && !t.Failed(); seed++ {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		var actors []actor
		for _, kind := range random.Perm(len(actorKinds))[:3] {
			actors = append(actors, actorKinds[kind].create())
		}
		run := &powerRun{random: random, actors: actors}
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Logf("repeat with -first-seed %d -seeds 1", seed)
				}
			}()
			run.simulate(t, prepared)
			for _, broken := range run.broken {
				t.Error(broken)
			}
		})
		total.cuts, total.cutsInRecovery, total.promises = total.cuts+run.cuts, total.cutsInRecovery+run.cutsInRecovery, total.promises+run.promises
	}
	t.Logf("%d cuts, %d of them during recovery; %d promises", total.cuts, total.cutsInRecovery, total.promises)
}

// Each model must notice a disk that only pretends to sync.
func TestIgnoredFsyncBreaksEveryPromise(t *testing.T) {
	prepared := preparedFiles(t)
	for _, kind := range actorKinds {
		run := &powerRun{random: rand.New(rand.NewPCG(1, 0)), ignoreSyncs: true}
		for attempt := 0; attempt < 20 && len(run.broken) == 0; attempt++ {
			run.actors = []actor{kind.create()}
			synctest.Test(t, func(t *testing.T) { run.simulate(t, prepared) })
		}
		if len(run.broken) == 0 {
			t.Errorf("the model of %s noticed no loss", kind.name)
		}
	}
}

// preparedFiles returns a new data directory that is all on disk.
func preparedFiles(t testing.TB) *vfs.MemFS {
	files := vfs.NewCrashableMem()
	amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: files}, Pipes: true}).Stop()
	return files
}

// powerRun is one data directory through several power cuts.
type powerRun struct {
	random      *rand.Rand
	actors      []actor
	ignoreSyncs bool

	mu                             sync.Mutex
	broken                         []string
	cuts, cutsInRecovery, promises int
}

func (r *powerRun) simulate(t *testing.T, prepared *vfs.MemFS) {
	files := prepared.CrashClone(vfs.CrashCloneCfg{})
	for life := range 2 + r.random.IntN(2) {
		// The short fuse mostly ends in recovery.
		operations := r.random.IntN(oneOf(r.random, 70, 250, 250))
		if life == 0 {
			operations = 60 + r.random.IntN(200)
		}
		files = r.live(t, files, operations)
		if !r.unbroken() || t.Failed() {
			return
		}
		time.Sleep(oneOf(r.random, 0, time.Second, longestDelay))
	}
	time.Sleep(longestDelay)
	r.live(t, files, never)
}

func (r *powerRun) unbroken() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.broken) == 0
}

// never is the fuse of the last life, which only checks.
const never = -1

// live starts a server, checks it, and works it until the power goes. It returns what is then on the disk.
func (r *powerRun) live(t *testing.T, files *vfs.MemFS, operations int) *vfs.MemFS {
	power := &powerSupply{run: r, files: files, remaining: operations, random: fork(r.random)}
	var disk vfs.FS = errorfs.Wrap(files, errorfs.InjectorFunc(power.before))
	if r.ignoreSyncs {
		disk = neverSyncing{disk}
	} else {
		power.survival = oneOf(r.random, 0, 0, 50, 100)
	}
	server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: disk}, Pipes: true})
	defer server.Stop()
	if !power.on() {
		r.cutsInRecovery++
		return power.left
	}
	synctest.Wait() // for what fell due during the outage
	var working sync.WaitGroup
	for _, each := range r.actors {
		l := &life{referee: power, t: t, random: fork(r.random), server: singleServer{server}}
		working.Go(func() {
			l.channel = server.Channel()
			defer l.channel.Connection.Close()
			for each.check(l); operations != never && power.on() && r.unbroken() && !t.Failed(); {
				each.step(l)
				time.Sleep(oneOf(l.random, 0, 0, 0, 0, 30*time.Millisecond, 250*time.Millisecond, 1100*time.Millisecond))
			}
		})
	}
	working.Wait()
	return power.left
}

// powerSupply copies the disk as a cut would leave it. The server goes on with
// the original, so that it can be closed, but nothing that it says counts any more.
type powerSupply struct {
	run      *powerRun
	files    *vfs.MemFS
	survival int // the percentage of unsynced blocks and names

	// These are guarded by the run's lock.
	random    *rand.Rand
	remaining int
	left      *vfs.MemFS
}

func (p *powerSupply) before(op errorfs.Op) error {
	// The zeros ahead of the log go a page at a time, and would draw most cuts to themselves.
	if op.Kind.ReadOrWrite() != errorfs.OpIsWrite || op.Kind == errorfs.OpFileWriteAt && op.Offset%(64<<10) != 0 {
		return nil
	}
	p.run.mu.Lock()
	cut, yields := p.remaining == 0, oneOf(p.random, 0, 0, 1, 8)
	p.remaining--
	p.run.mu.Unlock()
	if cut {
		yields = 100 // a promise that does not wait for this operation has time to arrive
	}
	for range yields {
		runtime.Gosched()
	}
	if cut {
		p.run.mu.Lock()
		defer p.run.mu.Unlock()
		p.left = p.files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: p.survival, RNG: p.random})
		p.run.cuts++
	}
	return nil
}

func (p *powerSupply) on() bool {
	p.run.mu.Lock()
	defer p.run.mu.Unlock()
	return p.left == nil
}

func (*powerSupply) calmSince(time.Time) bool { return true }

func (p *powerSupply) promised() bool {
	p.run.mu.Lock()
	defer p.run.mu.Unlock()
	if p.left == nil {
		p.run.promises++
	}
	return p.left == nil
}

func (p *powerSupply) expect(happened bool, format string, arguments ...any) bool {
	return p.require(happened, format, arguments...)
}

func (p *powerSupply) require(kept bool, format string, arguments ...any) bool {
	if !kept {
		p.run.mu.Lock()
		defer p.run.mu.Unlock()
		p.run.broken = append(p.run.broken, fmt.Sprintf(format, arguments...))
	}
	return kept
}

// neverSyncing is a file system that ignores fsync.
type neverSyncing struct{ vfs.FS }

type neverSyncedFile struct{ vfs.File }

func (neverSyncedFile) Sync() error     { return nil }
func (neverSyncedFile) SyncData() error { return nil }

func (n neverSyncing) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := n.FS.Create(path, category)
	return neverSyncedFile{file}, err
}

func (n neverSyncing) ReuseForWrite(oldPath, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := n.FS.ReuseForWrite(oldPath, path, category)
	return neverSyncedFile{file}, err
}

func (n neverSyncing) OpenDir(path string) (vfs.File, error) {
	folder, err := n.FS.OpenDir(path)
	return neverSyncedFile{folder}, err
}

func oneOf[Value any](random *rand.Rand, values ...Value) Value {
	return values[random.IntN(len(values))]
}

func fork(random *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }
