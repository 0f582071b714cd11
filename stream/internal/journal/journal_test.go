package journal

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	folder       = "/raft"
	segmentBytes = 20 << 10
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T) *vfs.MemFS {
	files := vfs.NewCrashableMem()
	check(t, Create(Options{files, folder}, Position{1, 1}))
	root, err := files.OpenDir("/")
	check(t, err)
	check(t, errors.Join(root.Sync(), root.Close()))
	return files
}

func resume(t *testing.T, files vfs.FS) *Journal {
	t.Helper()
	j, err := Open(Options{files, folder})
	check(t, err)
	check(t, j.Resume(segmentBytes))
	return j
}

// entryAt makes the one entry that a position may hold.
func entryAt(p Position) *raftpb.Entry {
	size := []int{0, 10, 600, 10, 5000, 200, 40 << 10}[(p.Index+p.Term)%7]
	return &raftpb.Entry{Index: &p.Index, Term: &p.Term, Data: bytes.Repeat([]byte{byte(p.Index*7+p.Term) | 1}, size)}
}

// positions reads the log back, and checks each entry's data.
func positions(t *testing.T, j *Journal) (all []Position) {
	t.Helper()
	entries, err := j.Entries(j.Base().Index+1, j.Last().Index+1, math.MaxUint64)
	check(t, err)
	entries, err = j.Load(entries)
	check(t, err)
	for _, entry := range entries {
		p := Position{entry.GetIndex(), entry.GetTerm()}
		if !bytes.Equal(entry.GetData(), entryAt(p).GetData()) {
			t.Fatalf("entry %v has the wrong data", p)
		}
		all = append(all, p)
	}
	return all
}

// promises are what a power cut must leave.
type promises struct {
	state State
	// entries were synced, and no append has begun to replace them.
	entries []Position
	// cut is the last entry that may have been given up.
	cut uint64
}

func (p promises) check(t *testing.T, j *Journal) {
	t.Helper()
	state := j.State()
	if state.Term < p.state.Term || state.Term == p.state.Term && state.Vote != p.state.Vote {
		t.Fatalf("the hard state is %+v, but %+v was synced", state, p.state)
	}
	if state.Commit > j.Last().Index || state.Term < j.Last().Term || j.Base().Index > p.cut {
		t.Fatalf("the log goes from %v to %v with %+v, and was cut at %d", j.Base(), j.Last(), state, p.cut)
	}
	held := positions(t, j)
	for _, entry := range p.entries {
		if entry.Index > p.cut && !slices.Contains(held, entry) {
			t.Fatalf("entry %v was synced, and is not in %v", entry, held)
		}
	}
}

func TestPowerLossKeepsWhatWasSynced(t *testing.T) {
	seeds := uint64(300)
	if testing.Short() {
		seeds = 25
	}
	for seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		files, promised := create(t), promises{cut: 1}
		for range 6 {
			files, promised = runUntilPowerCut(t, random, files, promised)
		}
		promised.check(t, resume(t, files))
	}
}

// runUntilPowerCut returns what a cut before some write leaves, and what was promised by then.
func runUntilPowerCut(t *testing.T, random *rand.Rand, files *vfs.MemFS, now promises) (left *vfs.MemFS, then promises) {
	countdown := random.IntN(80)
	j := resume(t, errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			countdown--
		}
		if countdown < 0 && left == nil {
			left, then = files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random}), now
		}
		return nil
	})))
	now.check(t, j)
	state := j.State()
	state.Commit = max(state.Commit, min(now.cut, j.Last().Index))
	for left == nil {
		last := j.Last().Index
		switch random.IntN(12) {
		case 0: // a new leader, which replaces some of what is not committed
			state.Term, state.Vote = state.Term+1, random.Uint64N(3)
			last -= random.Uint64N(last - state.Commit + 1)
			now.entries = slices.DeleteFunc(slices.Clone(now.entries), func(p Position) bool { return p.Index > last })
		case 1:
			state.Commit += random.Uint64N(last - state.Commit + 1)
		case 2:
			now.cut = max(now.cut, j.State().Commit)
			check(t, errors.Join(j.Cut(now.cut), j.SyncMark()))
		case 3:
			if random.IntN(4) == 0 {
				now.cut = last + 5
				check(t, j.Restart(Position{now.cut, state.Term}))
				last, state.Commit = now.cut, now.cut
			}
		}
		var entries []*raftpb.Entry
		for i := range random.Uint64N(4) {
			entries = append(entries, entryAt(Position{last + 1 + i, state.Term}))
		}
		check(t, j.Append(state, entries))
		if random.IntN(3) > 0 {
			check(t, j.Sync())
			now.state, now.entries = state, positions(t, j)
		}
	}
	return left, then
}

// filled returns a log of a few segments, as a power cut leaves it, and its entries.
func filled(t *testing.T, syncMark bool) (*vfs.MemFS, []Position) {
	files := create(t)
	j := resume(t, files)
	for index := uint64(2); index < 16; index++ {
		check(t, j.Append(State{Term: 2, Vote: 0x0101010101010101, Commit: index - 1}, []*raftpb.Entry{entryAt(Position{index, 2})}))
		check(t, j.Sync())
	}
	if syncMark {
		check(t, j.SyncMark())
	}
	return files.CrashClone(vfs.CrashCloneCfg{}), positions(t, j)
}

// rewrite returns a copy of the log in which one file is changed, or is gone if the change gives nil.
func rewrite(t *testing.T, files *vfs.MemFS, name string, change func([]byte) []byte) *vfs.MemFS {
	files, path := files.CrashClone(vfs.CrashCloneCfg{}), folder+"/"+name
	file, err := files.Open(path)
	check(t, err)
	contents, err := io.ReadAll(file)
	check(t, errors.Join(err, file.Close(), files.Remove(path)))
	if changed := change(contents); changed != nil {
		file, err := files.Create(path, vfs.WriteCategoryUnspecified)
		check(t, err)
		_, err = file.WriteAt(changed, 0)
		check(t, errors.Join(err, file.Close()))
	}
	return files
}

// mustNotice fails if a damaged log opens as a shorter one.
func mustNotice(t *testing.T, what string, files vfs.FS, want []Position) {
	t.Helper()
	j, err := Open(Options{files, folder})
	if err == nil && !slices.Equal(positions(t, j), want) {
		t.Fatalf("after %s, the log opened and ends at %v", what, j.Last())
	} else if err != nil && !errors.Is(err, format.ErrDamaged) {
		t.Fatalf("after %s: %v", what, err)
	}
}

func TestDamageIsNeverTakenForATornWrite(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	files, want := filled(t, true)
	names, err := files.List(folder)
	check(t, err)
	slices.Sort(names)
	// The first holds no entry, and might have been cut.
	for _, name := range names[1:] {
		mustNotice(t, "losing "+name, rewrite(t, files, name, func([]byte) []byte { return nil }), want)
		for range 12 {
			for what, damage := range map[string]func(contents []byte, at int) []byte{
				"a flipped bit in ": func(contents []byte, at int) []byte { contents[at] ^= 1 << random.IntN(8); return contents },
				"truncating ":       func(contents []byte, at int) []byte { return contents[:at] },
				"zeroing ":          func(contents []byte, at int) []byte { clear(contents[at:]); return contents },
			} {
				mustNotice(t, what+name, rewrite(t, files, name, func(contents []byte) []byte {
					return damage(contents, random.IntN(len(bytes.TrimRight(contents, "\x00"))))
				}), want)
			}
		}
	}
}

func TestFlippedBitInTheTailIsDamageEvenIfThePowerCutTookTheMark(t *testing.T) {
	files, _ := filled(t, false)
	j, err := Open(Options{files, folder})
	check(t, err)
	for _, back := range []int{1, 300, 601, 640} {
		damaged := rewrite(t, files, segmentName(j.writer.number), func(contents []byte) []byte {
			contents[int(j.writer.end)-back] ^= 0x10
			return contents
		})
		if _, err := Open(Options{damaged, folder}); !errors.Is(err, format.ErrDamaged) {
			t.Fatalf("a flipped bit %d bytes from the end gave %v", back, err)
		}
	}
}

func TestLoadTellsDamageFromWhatHasGone(t *testing.T) {
	files, want := filled(t, true)
	j := resume(t, files)
	listed, err := j.Entries(2, j.Last().Index+1, math.MaxUint64)
	check(t, err)
	check(t, j.Cut(want[6].Index))
	if _, err := j.Load(listed[:1]); !errors.Is(err, ErrGone) {
		t.Fatalf("an entry that was cut gave %v", err)
	}
	file, err := files.OpenReadWrite(folder+"/"+segmentName(j.writer.number-1), vfs.WriteCategoryUnspecified)
	check(t, err)
	_, err = file.WriteAt([]byte("damage"), 2*headerBytes)
	check(t, errors.Join(err, file.Close()))
	if _, err := j.Load(listed[8:]); !errors.Is(err, format.ErrDamaged) {
		t.Fatalf("a damaged entry gave %v", err)
	}
}
