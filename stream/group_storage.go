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
)

// saveInterval is how often changed groups are saved. A message that is offered
// and acked between two saves costs no write at all.
const saveInterval = 200 * time.Millisecond

// A group is stored as one record,
//
//	log, position, suspect below, passed bytes, trimmed, name, settings
//
// and one for each word of 64 offsets in which something is unsettled:
//
//	unsettled bits, unsent bits, then for each failed message: bit, failures, due.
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
		unsettled: offsetSet{}, unsent: offsetSet{}, attempts: map[int64]attempt{},
		saving: groupSaving{changed: map[int64]struct{}{}, stored: map[int64]struct{}{}, lastChanged: -1},
	}
}

// CreateGroup adds the creation of a group, which starts at an offset, to a
// batch. The log must have no group of that name. The group may be used once
// the batch is committed.
func (l *Log) CreateGroup(b *Batch, name string, from int64) *Group {
	_, _ = l.retainedView() // so that earlier trims do not count against it; Health reports a failure
	g := newGroup(l, l.store.nextID.Add(1), name)
	b.changes = append(b.changes, func(w *write) error {
		if l.deleted.Load() {
			return ErrDeleted
		}
		g.place(from)
		g.save(w)
		w.urgent = w.urgent || !l.options.Transient
		w.then(func() { l.addGroup(g) })
		return nil
	})
	return g
}

func (g *Group) place(offset int64) {
	v := g.log.view()
	g.cursor.position = max(v.front.floor, min(offset, v.applied.next))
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
	return slices.SortedFunc(maps.Values(l.groups), func(x, y *Group) int { return strings.Compare(x.name, y.name) })
}

// Reset moves the group to an offset, and forgets all that is unsettled.
// Nothing may be out, and the log may not be a consumed one.
func (g *Group) Reset(offset int64) (Ticket, error) {
	return g.forgetAnd(func(w *write) {
		g.place(offset)
		g.save(w)
	})
}

// Delete deletes the group.
func (g *Group) Delete() (Ticket, error) {
	return g.forgetAnd(func(w *write) {
		g.save(w)
		w.remove(w.keyOf(kindGroup, g.id), 0)
		g.deleted = true
		g.log.mu.Lock()
		defer g.log.mu.Unlock()
		delete(g.log.groups, g.name)
	})
}

func (g *Group) forgetAnd(change func(*write)) (Ticket, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := g.retainedView(); err != nil {
		return 0, err
	}
	for word := range g.unsettled {
		g.touch(word)
	}
	clear(g.unsettled)
	clear(g.unsent)
	clear(g.attempts)
	g.unsettledCount, g.ready, g.waiting, g.ordering = 0, nil, nil, nil
	if err := g.reorder(); err != nil {
		return 0, err
	}
	return g.log.store.write(func(w *write) error {
		w.urgent = true
		change(w)
		return nil
	})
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
		if g.log.options.Consumed {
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
	if g.deleted || g.log.deleted.Load() || g.log.options.Transient {
		return
	}
	for word := range g.saving.changed {
		key := w.keyOf(kindUnsettled, g.id, uint64(word))
		if unsettled := g.unsettled[word]; unsettled != 0 {
			w.value = appendNumbers(w.value[:0], int64(unsettled), int64(g.unsent[word]))
			for offset := range wordMembers(word, unsettled) {
				if failed, found := g.attempts[offset]; found {
					w.value = appendNumbers(w.value, offset%wordOffsets, failed.failures, failed.due)
				}
			}
			w.set(key, w.value)
			g.saving.stored[word] = struct{}{}
		} else if _, stored := g.saving.stored[word]; stored {
			w.remove(key, 0)
			delete(g.saving.stored, word)
		}
	}
	clear(g.saving.changed)
	g.saving.lastChanged = -1
	w.value = appendNumbers(w.value[:0], int64(g.log.id), g.cursor.position, g.suspectBelow, g.passedBytes, g.trimmed)
	w.value = appendBytes(appendBytes(w.value, g.name), g.options.Settings)
	w.set(w.keyOf(kindGroup, g.id), w.value)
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
	d := decoder{data: value}
	log := s.logs[uint64(d.number())]
	if log == nil {
		return fmt.Errorf("%w: group %d has lost its log", ErrDamaged, firstNumber(key))
	}
	g := newGroup(log, firstNumber(key), "")
	d.numbers(&g.cursor.position, &g.suspectBelow, &g.passedBytes, &g.trimmed)
	g.name, g.options.Settings, g.trimmedLogged = string(d.bytes()), bytes.Clone(d.bytes()), g.trimmed
	// A queue's consumers rely on the flag to spot repeats, and deliveries are not synced.
	if !s.counters.clean && log.options.Consumed && g.suspectBelow < log.applied.next {
		g.suspectBelow = log.applied.next
		g.markUnsaved()
	}
	log.addGroup(g)
	return d.err()
}

// loadUnsettled makes all that was out ready again.
func (g *Group) loadUnsettled() error {
	if g.log.deleted.Load() {
		return nil
	}
	err := g.log.store.scan(kindUnsettled.of(g.id), g.loadWord)
	var first, end int64
	for _, offset := range g.unsettled.sorted() {
		if due := g.attempts[offset].due; due > 0 {
			g.waiting.push(ranked{due, offset})
			continue
		}
		if offset != end {
			g.makeReady(first, end-first)
			first = offset
		}
		end = offset + 1
	}
	g.makeReady(first, end-first)
	return err
}

func (g *Group) loadWord(key, value []byte) error {
	d, word := decoder{data: value}, int64(lastNumber(key))
	g.unsettled[word] = uint64(d.number())
	if unsent := uint64(d.number()); unsent != 0 {
		g.unsent[word] = unsent
	}
	g.unsettledCount += int64(bits.OnesCount64(g.unsettled[word]))
	g.saving.stored[word] = struct{}{}
	for len(d.data) > 0 {
		offset := word*wordOffsets + d.number()
		g.attempts[offset] = attempt{failures: d.number(), due: d.number()}
	}
	return d.err()
}
