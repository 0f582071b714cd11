package stream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

// saveInterval is how often changed groups are saved. A message that is offered
// and acked between two saves costs no write at all.
const saveInterval = 200 * time.Millisecond

// groupSaving is how a group differs from what is stored: one format.Group, and
// a format.Word for each 64 offsets in which something is unsettled.
type groupSaving struct {
	queued bool
	// changed are the words that differ from storage, and stored those that it has.
	changed, stored map[int64]struct{}
	// lastChanged saves a map write for each message of a word.
	lastChanged int64
}

func newGroup(log *Log, id uint64, name string) *Group {
	cursor, _ := log.NewCursor(CursorOptions{}) // only Last can fail
	return &Group{
		log: log, id: id, name: name, cursor: cursor,
		unsettled: offsetSet{}, unsent: offsetSet{}, givenBack: offsetSet{}, attempts: map[int64]attempt{},
		saving: groupSaving{changed: map[int64]struct{}{}, stored: map[int64]struct{}{}, lastChanged: -1},
	}
}

// CreateGroup adds the creation of a group, which starts at an offset, to a
// batch. That fails if the log has a group of that name. The group may be used once
// the batch is committed.
func (l *Log) CreateGroup(b *Batch, name string, from int64) *Group {
	_, _ = l.retainedView() // so that earlier trims do not count against it; Health reports a failure
	g := newGroup(l, l.store.nextID.Add(1), name)
	b.changes = append(b.changes, func(w *write) error {
		if err := w.checkOwner(l); err != nil {
			return err
		}
		if l.deleting {
			return ErrDeleted
		}
		if err := w.claimName(g); err != nil {
			return err
		}
		g.place(from)
		g.save(w)
		w.urgent = w.urgent || !l.options.Transient
		w.then(func() {
			l.addGroup(g)
			l.groupsChanged()
		})
		return nil
	})
	return g
}

func (g *Group) place(offset int64) {
	v := g.log.view()
	g.cursor.position = max(v.front.Floor, v.settledBelow, min(offset, g.log.End()))
}

func (l *Log) addGroup(g *Group) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.groups == nil {
		l.groups = map[string]*Group{}
	}
	l.groups[g.name] = g
}

// Groups returns the log's groups, by name.
func (l *Log) Groups() []*Group {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.groups) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Values(l.groups), func(x, y *Group) int { return strings.Compare(x.name, y.name) })
}

// Reset moves the group to an offset, and forgets all that is unsettled.
// Nothing that was out may be settled afterwards, and the log may not be a consumed one.
func (g *Group) Reset(offset int64) (Ticket, error) {
	if g.log.options.Consumed {
		return 0, errors.New("the group of a consumed log cannot be reset, as what it has settled is gone")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := g.retainedView(); err != nil {
		return 0, err
	}
	g.forgetUnsettled()
	if err := g.reorder(); err != nil {
		return 0, err
	}
	return g.log.store.write(func(w *write) error {
		w.urgent = true
		g.place(offset)
		g.save(w)
		g.log.groupsChanged()
		return nil
	})
}

// Delete deletes the group.
func (g *Group) Delete() (Ticket, error) {
	var b Batch
	b.DeleteGroup(g)
	return g.log.store.Commit(&b)
}

// DeleteGroup deletes a group, together with the rest of the batch. The commit
// fails with ErrDeleted if the group or its log has gone.
func (b *Batch) DeleteGroup(group *Group) {
	b.settlements = append(b.settlements, settlement{group: group, deletes: true})
	b.changes = append(b.changes, func(w *write) error {
		if group.deleted || group.log.deleting {
			return ErrDeleted
		}
		w.urgent = true
		return nil
	})
}

// remove deletes the group from memory at once, and from storage with the write.
func (g *Group) remove(w *write) {
	g.forgetUnsettled()
	g.save(w)
	w.remove(w.keyOf(format.KindGroup, g.id), 0)
	g.deleted = true
	g.log.mu.Lock()
	delete(g.log.groups, g.name)
	g.log.mu.Unlock()
	g.log.groupsChanged()
}

func (g *Group) forgetUnsettled() {
	for word := range g.unsettled {
		g.touch(word)
	}
	clear(g.unsettled)
	clear(g.unsent)
	clear(g.givenBack)
	clear(g.attempts)
	g.unsettledCount, g.ready, g.waiting, g.requeued, g.ordering = 0, nil, nil, nil, nil
	g.suspectBelow, g.unselectedBelow = 0, 0
}

func (g *Group) touch(word int64) {
	if word != g.saving.lastChanged && !g.log.options.Transient {
		g.saving.changed[word], g.saving.lastChanged = struct{}{}, word
	}
	g.markUnsaved()
}

func (g *Group) markUnsaved() {
	if !g.saving.queued {
		g.saving.queued = true
		g.log.store.unsaved.add(g)
	}
}

func (s *Store) saveGroups(context.Context) (err error) {
	for _, g := range s.unsaved.drain() {
		g.mu.Lock()
		g.saving.queued = false
		err = errors.Join(err, g.saveAlone())
		g.mu.Unlock()
		if g.log.options.Consumed || g.log.view().policy.UntilSettled {
			g.log.markUntidy()
		}
	}
	return err
}

func (g *Group) saveAlone() error {
	if g.log.options.Transient {
		return nil
	}
	_, err := g.log.store.write(func(w *write) error {
		g.save(w)
		return nil
	})
	return err
}

func (g *Group) save(w *write) {
	if g.deleted || g.log.deleting || g.log.options.Transient {
		return
	}
	var record format.Word
	for word := range g.saving.changed {
		key := w.keyOf(format.KindUnsettled, g.id, uint64(word))
		if unsettled := g.unsettled[word]; unsettled != 0 {
			record = format.Word{Unsettled: unsettled, Unsent: g.unsent[word], Failed: record.Failed[:0]}
			for offset := range wordMembers(word, unsettled) {
				if failed, found := g.attempts[offset]; found {
					record.Failed = append(record.Failed, format.Failure{Bit: offset % wordOffsets, Count: failed.failures, Due: failed.due})
				}
			}
			w.value = record.Append(w.value[:0])
			w.set(key, w.value)
			g.saving.stored[word] = struct{}{}
		} else if _, stored := g.saving.stored[word]; stored {
			w.remove(key, 0)
			delete(g.saving.stored, word)
		}
	}
	clear(g.saving.changed)
	g.saving.lastChanged = -1
	stored := format.Group{
		Log: g.log.id, Position: g.cursor.position, SuspectBelow: g.suspectBelow, PassedBytes: g.passedBytes,
		Trimmed: g.trimmed, Name: g.name, Settings: g.options.Settings,
	}
	w.value = stored.Append(w.value[:0])
	w.set(w.keyOf(format.KindGroup, g.id), w.value)
}

// settled says what a consumed log may drop. The group is saved first, so that
// no crash can leave it expecting a message that is gone.
func (g *Group) settled() (removal, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	position := g.cursor.position
	r := removal{floor: g.unsettled.lowest(position), below: position, wanted: maps.Clone(g.unsettled), count: position - g.unsettledCount}
	if !g.saving.queued {
		return r, nil
	}
	return r, g.saveAlone()
}

func (s *Store) loadGroup(key, value []byte) error {
	var stored format.Group
	err := stored.Decode(value)
	log := s.logs[stored.Log]
	if log == nil {
		return fmt.Errorf("%w: group %d has lost its log", ErrDamaged, format.FirstNumber(key))
	}
	g := newGroup(log, format.FirstNumber(key), stored.Name)
	g.cursor.position, g.suspectBelow, g.passedBytes = stored.Position, stored.SuspectBelow, stored.PassedBytes
	g.trimmed, g.trimmedLogged = stored.Trimmed, stored.Trimmed
	g.options.Settings = bytes.Clone(stored.Settings)
	// Consumers rely on the flag to spot repeats, and deliveries are not synced.
	if !s.counters.Clean && g.suspectBelow < log.applied.Next {
		g.suspectBelow = log.applied.Next
		g.markUnsaved()
	}
	log.addGroup(g)
	return err
}

// loadUnsettled makes all that was out ready again.
func (g *Group) loadUnsettled() error {
	if g.log.deleted.Load() {
		return nil
	}
	err := g.log.store.scan(format.KindUnsettled.Of(g.id), g.loadWord)
	for _, offset := range g.unsettled.sorted() {
		g.givenBack.add(offset)
		if due := g.attempts[offset].due; due > 0 {
			g.waiting.push(ranked{due, offset})
		} else {
			g.makeReady(offset, 1)
		}
	}
	// A failure to read is damage, which Health reports, and which stops the start.
	_ = g.measureReturned(g.log.view())
	return err
}

func (g *Group) loadWord(key, value []byte) error {
	var record format.Word
	err := record.Decode(value)
	word := int64(format.LastNumber(key))
	g.unsettled[word] = record.Unsettled
	if record.Unsent != 0 {
		g.unsent[word] = record.Unsent
	}
	g.unsettledCount += int64(bits.OnesCount64(record.Unsettled))
	g.saving.stored[word] = struct{}{}
	for _, failed := range record.Failed {
		g.attempts[word*wordOffsets+failed.Bit] = attempt{failures: failed.Count, due: failed.Due}
	}
	return err
}
