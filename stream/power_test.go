package stream

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/engine"
)

// powerCut copies a file system as a power cut would leave it, just before a
// chosen operation, with how many rounds had been confirmed by then.
type powerCut struct {
	files *vfs.MemFS
	how   vfs.CrashCloneCfg

	mu        sync.Mutex
	countdown int
	confirmed int64
	left      *vfs.MemFS
}

func newPowerCut(files *vfs.MemFS, random *rand.Rand, confirmed int64) *powerCut {
	how := vfs.CrashCloneCfg{UnsyncedDataPercent: pick(random, 0, 50, 100), RNG: rand.New(rand.NewPCG(random.Uint64(), 0))}
	return &powerCut{files: files, how: how, countdown: random.IntN(pick(random, 70, 300)), confirmed: confirmed}
}

func (p *powerCut) before(op errorfs.Op) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.left == nil && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
		p.countdown--
		if p.countdown < 0 {
			p.left = p.files.CrashClone(p.how)
		}
	}
	return nil
}

// confirm records a promise, unless the power is off already.
func (p *powerCut) confirm(rounds int64) (powered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.left == nil {
		p.confirmed = max(p.confirmed, rounds)
	}
	return p.left == nil
}

// The logs of a power-loss run, by ID. Each round is one batch that appends a
// message to the first three, schedules an entry, and may move a message from
// the queue to the fourth.
const (
	wholeLog = iota + 1
	trimmedLog
	queueLog
	movedLog
)

func roundBytes(round int64) int { return []int{10, 3000, 200, 9000, 10, 200, LargeBody + 1}[round%7] }

func TestPowerLossKeepsEveryPromise(t *testing.T) {
	forSeeds(t, 10, func(t *testing.T, random *rand.Rand) {
		files, confirmed := vfs.NewCrashableMem(), int64(0)
		for range 5 {
			cut := newPowerCut(files, random, confirmed)
			f := newFixture(t, Options{FS: errorfs.Wrap(files, errorfs.InjectorFunc(cut.before))})
			f.runRounds(random, cut, f.checkRounds(confirmed))
			check(t, f.Close())
			files, confirmed = cut.left, cut.confirmed
		}
		f := newFixture(t, Options{FS: files})
		f.checkRounds(confirmed)
		f.reopenVerified()
	})
}

// checkRounds checks that the store holds whole rounds, at least those confirmed, and counts them.
func (f *fixture) checkRounds(confirmed int64) (rounds int64) {
	if f.Log(wholeLog) == nil {
		equal(f.t, "rounds confirmed in an empty store", confirmed, 0)
		var b Batch
		logs := []*Log{f.CreateLog(&b, LogOptions{}), f.CreateLog(&b, LogOptions{}), f.CreateLog(&b, LogOptions{Consumed: true}), f.CreateLog(&b, LogOptions{})}
		logs[2].CreateGroup(&b, "", 0)
		f.commit(&b)
	}
	rounds = f.Log(wholeLog).End()
	if rounds < confirmed {
		f.t.Fatalf("%d rounds were confirmed, and %d are left", confirmed, rounds)
	}
	// Each round saves the bookmark of the rounds before it, and then commits.
	if mark := f.mark(f.Log(wholeLog), "reader"); rounds > 0 && (!mark.Exists || mark.Offset < rounds-2 || mark.Offset >= rounds) {
		f.t.Fatalf("after %d rounds the bookmark is %+v", rounds, mark)
	}
	equal(f.t, "scheduled", f.Metrics().Scheduled, rounds)
	for id := uint64(wholeLog); id <= movedLog; id++ {
		log := f.Log(id)
		messages, end := f.read(log, CursorOptions{}), rounds
		if id == movedLog {
			end -= groupStats(f.t, f.Log(queueLog).Groups()[0]).Unread
		}
		equalSlices(f.t, fmt.Sprint("offsets of log ", id), offsetsOf(messages), offsetRange(f.stats(log).First, end))
		for _, m := range messages {
			equal(f.t, "a body is whole", m.body == string(bodyFor(0, m.offset, roundBytes(m.offset))), true)
		}
	}
	f.Log(trimmedLog).SetRetention(retention.Policy{MaxMessages: 5})
	return rounds
}

func (f *fixture) runRounds(random *rand.Rand, cut *powerCut, round int64) {
	group := f.Log(queueLog).Groups()[0]
	bookmark := f.openBookmark(f.Log(wholeLog), "reader")
	defer bookmark.Close()
	// What a reader can see is as much a promise as a confirm.
	for ; cut.confirm(f.stats(f.Log(wholeLog)).Next); round++ {
		bookmark.Update(func(Mark) Mark { return Mark{Exists: true, Offset: round - 1} })
		_, err := bookmark.Save()
		check(f.t, err)
		var b Batch
		entry := func(round int64) *Entry { return newEntry("", bodyFor(0, round, roundBytes(round))) }
		for id := uint64(wholeLog); id <= queueLog; id++ {
			b.Append(f.Log(id), entry(round))
		}
		b.Schedule(f.Now())
		moves := random.IntN(3)
		_, err = group.Offer(func(m *Message, _ Delivery) bool {
			moves--
			if moves >= 0 {
				b.Append(f.Log(movedLog), entry(m.Offset))
				b.Settle(group, m.Offset)
			}
			return moves >= 0
		})
		check(f.t, err)
		ticket, err := f.Commit(&b)
		check(f.t, err)
		switch random.IntN(8) {
		case 0:
			f.settle()
		case 1:
			check(f.t, f.watchDisk(f.t.Context()))
		case 2, 3, 4, 5:
			f.Wait(ticket)
			cut.confirm(round + 1)
		}
	}
}

// forgetful is a file system whose write-ahead logs ignore fsync.
type forgetful struct{ vfs.FS }

type forgetfulFile struct{ vfs.File }

func (forgetfulFile) Sync() error     { return nil }
func (forgetfulFile) SyncData() error { return nil }

func (f forgetful) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(path, category)
	if err == nil && strings.HasSuffix(path, ".log") {
		file = forgetfulFile{file}
	}
	return file, err
}

// This also shows that the simulated cut does lose what was not synced.
func TestIgnoredFsyncIsNoticed(t *testing.T) {
	files := vfs.NewCrashableMem()
	f := newFixture(t, Options{FS: forgetful{files}})
	f.fill(f.createLog(LogOptions{}), 1, 1)
	wantRefusal(t, Options{FS: cloneFiles(files), Dir: "/data"}, "was synced")
}

func TestCrashDuringRecoveryFromATornManifest(t *testing.T) {
	files := vfs.NewCrashableMem()
	f := newFixture(t, Options{FS: files})
	f.fill(f.createLog(LogOptions{}), 3, 1)
	torn := cloneFiles(files)
	paths := listFiles(t, torn, "/data")
	path := paths[slices.IndexFunc(paths, func(path string) bool { return strings.Contains(path, "/MANIFEST") })]
	overwrite(t, torn, path, append(readFile(t, torn, path), 1, 2, 3, 4, 200, 0, 1, 9))
	check(t, engine.SyncFolder(torn, "/data/pebble"))

	var again *vfs.MemFS
	newFixture(t, Options{FS: errorfs.Wrap(torn, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.Contains(op.Path, "marker.manifest") && again == nil {
			again = cloneFiles(torn)
		}
		return nil
	}))})
	equal(t, "messages", newFixture(t, Options{FS: again}).Log(1).End(), 3)
}
