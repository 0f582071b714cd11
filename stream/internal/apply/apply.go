// Package apply turns a store's commits into raft entries, and applies those
// to an engine. Every node applies the same bytes, and so has the same keys.
//
// With each batch go the keys of replication: which entry it ends with, the
// cluster's members, and the ranges that await compaction.
package apply

import (
	"errors"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/journal"
)

// ErrRefused reports a write that was evaluated in another term, or against
// another state, than it was committed in. Every node passes over it.
var ErrRefused = errors.New("a write was evaluated against another state than the cluster's")

// Applier applies committed entries, in order. It is not safe for concurrent use.
type Applier struct {
	engine *engine.Engine
	batch  *engine.Batch
	// staged is set while the batch awaits Finish, and position and commit include it.
	staged    bool
	position  journal.Position
	commit    uint64
	assembler assembler
	// compactions counts the ranges that have been listed.
	compactions uint64
}

// New returns an applier that goes on from what the engine has.
func New(e *engine.Engine) (*Applier, error) {
	position, err := Position(e)
	if err != nil {
		return nil, err
	}
	counters, err := e.Counters()
	return &Applier{engine: e, batch: e.NewBatch(), position: position, commit: counters.Commit}, err
}

// Position is the last entry whose write was added whole.
func (a *Applier) Position() journal.Position { return a.position }

// Commit is the number of the last commit that was added.
func (a *Applier) Commit() uint64 { return a.commit }

// Compactions counts the ranges that were added for NextCompaction.
func (a *Applier) Compactions() uint64 { return a.compactions }

// Add takes the next entry, which Finish makes readable if Add has not. After
// any error but ErrRefused the applier must not be used.
func (a *Applier) Add(entry *raftpb.Entry) error {
	w, whole, err := a.assembler.add(entry)
	switch {
	case err != nil || !whole:
		return err
	case entry.GetType() == raftpb.EntryConfChange:
		var change raftpb.ConfChange
		if proto.Unmarshal(entry.GetData(), &change) != nil {
			return errMalformed
		}
		a.batch.Set(membersKey(), change.GetContext())
	case w.parts == nil: // a leader's first entry
	case w.term != entry.GetTerm() || w.first != a.commit+1:
		err = ErrRefused
	case w.owned:
		return a.applyLong(entry, w)
	default:
		err = a.addParts(entry, w)
	}
	a.reach(entry)
	return err
}

func (a *Applier) reach(entry *raftpb.Entry) {
	a.position, a.staged = journal.Position{Index: entry.GetIndex(), Term: entry.GetTerm()}, true
}

// applyLong applies a write by itself, so that the batch can take over its memory.
func (a *Applier) applyLong(entry *raftpb.Entry, w write) error {
	if err := a.Finish(); err != nil {
		return err
	}
	if err := a.addParts(entry, w); err != nil {
		return err
	}
	a.reach(entry)
	return a.Finish()
}

func (a *Applier) addParts(entry *raftpb.Entry, w write) error {
	for place := uint64(0); len(w.parts) > 0; place++ {
		kind, part, err := w.cutPart()
		switch {
		case err != nil:
			return err
		case kind == partCompaction:
			a.batch.Set(kindCompaction.Key(entry.GetIndex(), place), part)
			a.compactions++
		case w.owned && place == 0 && len(w.parts) == 0:
			a.batch.Adopt(part)
			a.commit++
		default:
			a.batch.Add(part)
			a.commit++
		}
	}
	if a.batch.Err() != nil {
		return errMalformed
	}
	return nil
}

// Finish makes all that was added readable, at once. It does not wait for the disk.
func (a *Applier) Finish() error {
	if !a.staged {
		return nil
	}
	setPosition(a.batch, a.position)
	err := a.engine.Apply(a.batch)
	a.batch.Reset()
	a.staged = false
	return err
}

// Replay applies every entry of the log that the engine lacks, committed or not.
func (a *Applier) Replay(log *journal.Journal) error {
	return eachEntry(log, a.position.Index, func(entry *raftpb.Entry) error {
		if err := a.Add(entry); err != nil && !errors.Is(err, ErrRefused) {
			return err
		}
		return a.Finish()
	})
}

// EachBatch shows the Pebble batch of each commit that follows an entry. The visitor may change it.
func EachBatch(log *journal.Journal, after uint64, visit func(batch []byte) error) error {
	var joiner assembler
	return eachEntry(log, after, func(entry *raftpb.Entry) error {
		w, _, err := joiner.add(entry)
		if errors.Is(err, ErrRefused) {
			return nil // the log starts within a write
		}
		for err == nil && len(w.parts) > 0 {
			kind, part, cutErr := w.cutPart()
			err = cutErr
			if err == nil && kind == partBatch {
				err = visit(part)
			}
		}
		return err
	})
}

func eachEntry(log *journal.Journal, after uint64, visit func(*raftpb.Entry) error) error {
	for next, end := after+1, log.Last().Index+1; next < end; {
		entries, err := log.Entries(next, end, PieceBytes)
		if err == nil {
			entries, err = log.Load(entries)
		}
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := visit(entry); err != nil {
				return err
			}
		}
		next += uint64(len(entries))
	}
	return nil
}
