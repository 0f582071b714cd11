package apply

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/runnel/runnel/stream/internal/commit"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/journal"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value any](t *testing.T, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.200s, want %.200s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// fixture is an applier on an empty engine, in term 1.
type fixture struct {
	*Applier
	t     *testing.T
	index uint64
}

func newFixture(t *testing.T) *fixture {
	e, err := engine.Open(engine.Options{FS: vfs.NewMem(), Dir: "/data", NoWAL: true})
	check(t, err)
	t.Cleanup(func() { check(t, e.Close()) })
	applier, err := New(e)
	check(t, err)
	return &fixture{Applier: applier, t: t}
}

// commitOf makes a commit that sets one piece of metadata.
func (f *fixture) commitOf(number uint64, name string, value []byte) commit.Entry {
	batch := f.engine.NewBatch()
	batch.Set(format.MetadataKey(name), value)
	batch.Set(format.KindCounters.Key(), (&format.Counters{Commit: number}).Append(nil))
	return commit.Entry{Number: number, Batch: batch}
}

func propose(term uint64, commits ...commit.Entry) []byte {
	var proposal Proposal
	for _, each := range commits {
		proposal.Add(term, each)
	}
	return proposal.Take()
}

// longWrite returns the three pieces of a first commit, and the value that it sets.
func (f *fixture) longWrite() (pieces [][]byte, value []byte) {
	value = bytes.Repeat([]byte("0123456789"), PieceBytes/4)
	long := f.commitOf(1, "long", value)
	equal(f.t, new(Proposal).Fits(long), false)
	for piece := range Pieces(1, long) {
		pieces = append(pieces, bytes.Clone(piece))
	}
	equal(f.t, len(pieces), 3)
	return pieces, value
}

func (f *fixture) add(data []byte) error {
	f.index++
	return f.Add(&raftpb.Entry{Index: new(f.index), Term: new(uint64(1)), Data: data})
}

// want requires all the metadata that is readable, and the entry that the engine says it ends with.
func (f *fixture) want(index uint64, metadata map[string]string) {
	f.t.Helper()
	got := map[string]string{}
	check(f.t, f.engine.Scan(format.KindMetadata.All(), func(key, value []byte) error {
		got[string(key[1:])] = string(value)
		return nil
	}))
	equal(f.t, got, metadata)
	position, err := Position(f.engine)
	check(f.t, err)
	equal(f.t, position.Index, index)
}

func TestEntriesBecomeReadableTogetherWithTheirPosition(t *testing.T) {
	f := newFixture(t)
	check(t, f.add(nil))
	check(t, f.add(propose(1, f.commitOf(1, "a", []byte("old")), f.commitOf(2, "b", []byte("kept")))))
	check(t, f.add(propose(1, f.commitOf(3, "a", []byte("new")))))
	f.want(0, map[string]string{})
	check(t, f.Finish())
	f.want(3, map[string]string{"a": "new", "b": "kept"})

	next, err := New(f.engine)
	check(t, err)
	equal(t, next.Position(), journal.Position{Index: 3, Term: 1})
	equal(t, next.Commit(), 3)
}

func TestAWriteOfAnotherTermOrStateIsPassedOver(t *testing.T) {
	f := newFixture(t)
	check(t, f.add(propose(1, f.commitOf(1, "first", nil))))
	equal(t, f.add(propose(2, f.commitOf(2, "another term", nil))), ErrRefused)
	equal(t, f.add(propose(1, f.commitOf(1, "a repeat", nil))), ErrRefused)
	equal(t, f.add(propose(1, f.commitOf(3, "after a gap", nil))), ErrRefused)
	check(t, f.add(propose(1, f.commitOf(2, "second", nil))))
	check(t, f.Finish())
	f.want(5, map[string]string{"first": "", "second": ""})
}

func TestALongWriteIsAppliedOnlyWithItsLastPiece(t *testing.T) {
	f := newFixture(t)
	pieces, value := f.longWrite()
	for _, piece := range pieces {
		check(t, f.Finish())
		f.want(0, map[string]string{})
		check(t, f.add(piece))
	}
	f.want(3, map[string]string{"long": string(value)})
}

func TestAnEntryBetweenPiecesDropsTheirWrite(t *testing.T) {
	f := newFixture(t)
	pieces, _ := f.longWrite()
	check(t, f.add(pieces[0]))
	check(t, f.add(nil))
	equal(t, f.add(pieces[1]), ErrRefused)
	equal(t, f.add(pieces[2]), ErrRefused)
	check(t, f.add(propose(1, f.commitOf(1, "short", nil))))
	check(t, f.Finish())
	f.want(5, map[string]string{"short": ""})
}

func TestAMalformedEntryIsDamage(t *testing.T) {
	whole := propose(1, newFixture(t).commitOf(1, "a", nil))
	const partStart = 1 + writeHeaderBytes
	for name, data := range map[string][]byte{
		"an unknown kind of entry": {entryNextPiece + 1},
		"no part":                  whole[:partStart],
		"a part that is cut short": whole[:len(whole)-1],
		"an unknown kind of part":  slices.Concat(whole[:partStart], []byte{partCompaction + 1}, whole[partStart+1:]),
		"a write that is too long": append([]byte{entryFirstPiece}, bytes.Repeat([]byte{0xFF}, 8)...),
	} {
		if err := newFixture(t).add(data); !errors.Is(err, format.ErrDamaged) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestCompactionsAreListedInOrderUntilDone(t *testing.T) {
	f := newFixture(t)
	entry := f.commitOf(1, "a", nil)
	entry.Compact = []format.KeyRange{format.KindTail.Of(7), format.KindSummary.All()}
	check(t, f.add(propose(1, entry)))
	check(t, f.Finish())
	equal(t, f.Compactions(), 2)
	for _, want := range entry.Compact {
		next, err := NextCompaction(f.engine)
		check(t, err)
		equal(t, next.Keys, want)
		check(t, next.Done(f.engine))
	}
	next, err := NextCompaction(f.engine)
	check(t, err)
	equal(t, next, nil)
}

func TestFoundingAndForgettingAreDurableAndKeepTheData(t *testing.T) {
	f := newFixture(t)
	check(t, f.add(propose(1, f.commitOf(1, "a", nil))))
	check(t, f.Finish())
	wantCluster := func(position journal.Position, members string) {
		t.Helper()
		flushed, err := FlushedPosition(f.engine)
		check(t, err)
		equal(t, flushed, position)
		got, err := Members(f.engine)
		check(t, err)
		equal(t, string(got), members)
		f.want(position.Index, map[string]string{"a": ""})
	}
	founding := journal.Position{Index: 10, Term: 2}
	check(t, Found(f.engine, founding, []byte("a b c")))
	wantCluster(founding, "a b c")
	check(t, Forget(f.engine))
	wantCluster(journal.Position{}, "")
}
