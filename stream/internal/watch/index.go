package watch

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"github.com/runnel/runnel/filter"
)

// Key is something that a message can have: a term, or the lack of any term of a kind.
type Key uint64

func lacking(kind filter.Kind) Key { return 1<<32 | Key(kind) }

// Keys gathers those of the messages that one commit adds to a log.
type Keys struct {
	terms []filter.Term
	// lacked has a bit for each kind that some message has no term of.
	lacked uint8
}

// Add records one message's terms.
func (k *Keys) Add(terms []filter.Term) {
	var present uint8
	for _, term := range terms {
		present |= 1 << term.Kind()
	}
	k.terms, k.lacked = append(k.terms, terms...), k.lacked|^present
}

// Index is a log's watchers. Those of its List hear of every new message, and
// the rest only of messages that meet a requirement. The zero value is empty.
type Index struct {
	List
	// selective is nil while there are no such watchers. It changes under the list's lock, which guards it.
	selective atomic.Pointer[selective]
}

type selective struct {
	all   *watcherSet
	byKey map[Key]*watcherSet
	// bounded are those that wait for an offset, the lowest last.
	bounded []*Watcher
	// first and end bound the offsets that have been announced. End is 0 until some have.
	first, end int64
}

type watcherSet struct {
	members map[*Watcher]struct{}
	// hitEnd is the end of the last commit that concerned them.
	hitEnd int64
}

func newWatcherSet() *watcherSet { return &watcherSet{members: map[*Watcher]struct{}{}} }

// Watcher is woken by messages that have one of its keys, and remembers where those were.
type Watcher struct {
	index *Index
	wake  func()
	keys  []Key
	// home is nil once the watcher has stopped.
	home *selective
	// From the offset known on, every announced message with one of the keys lies
	// from hitFirst up to hitEnd. Those two are equal if there is none.
	known, hitFirst, hitEnd int64
	// bound is the offset that it waits for, or 0.
	bound int64
}

// Selective reports whether Announce has a use for keys.
func (x *Index) Selective() bool { return x.selective.Load() != nil }

// Select adds a watcher of the messages that meet all the requirements, of which
// there must be one. It is also woken by some that do not.
func (x *Index) Select(requirements []filter.Requirement, wake func()) *Watcher {
	choices := make([][]Key, len(requirements))
	for index, requirement := range requirements {
		choices[index] = keysOf(requirement)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.selective.Load()
	if s == nil {
		s = &selective{all: newWatcherSet(), byKey: map[Key]*watcherSet{}}
		x.selective.Store(s)
	}
	keys := slices.MinFunc(choices, func(a, b []Key) int { return cmp.Compare(s.crowd(a), s.crowd(b)) })
	w := &Watcher{index: x, wake: wake, keys: keys, home: s, known: s.end}
	s.all.members[w] = struct{}{}
	for _, key := range keys {
		if s.byKey[key] == nil {
			s.byKey[key] = newWatcherSet()
		}
		s.byKey[key].members[w] = struct{}{}
	}
	return w
}

func keysOf(requirement filter.Requirement) (keys []Key) {
	for _, value := range requirement.Values {
		keys = append(keys, Key(filter.NewTerm(requirement.Kind, []byte(value))))
	}
	if requirement.OrNone {
		keys = append(keys, lacking(requirement.Kind))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// crowd counts the watchers that would share the keys. Any one requirement is
// enough to watch by, and the least shared is the one that tells readers apart.
func (s *selective) crowd(keys []Key) (count int) {
	for _, key := range keys {
		count++
		if sharing := s.byKey[key]; sharing != nil {
			count += len(sharing.members)
		}
	}
	return count
}

// Announce wakes those whom the messages from first up to end may concern. Each
// call must begin where the last ended. With nil keys, they may concern anyone.
func (x *Index) Announce(first, end int64, keys *Keys) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.wakeLocked()
	s := x.selective.Load()
	if s == nil {
		return
	}
	if s.end == 0 {
		s.first = first
	}
	s.end = end
	s.wakeBounded()
	if keys == nil {
		s.all.hit(first, end)
		return
	}
	for _, term := range keys.terms {
		s.byKey[Key(term)].hit(first, end)
	}
	for kind := range filter.Kind(filter.Kinds) {
		if keys.lacked&(1<<kind) != 0 {
			s.byKey[lacking(kind)].hit(first, end)
		}
	}
}

// hit wakes each member once for a commit, however many of its messages have their keys.
func (t *watcherSet) hit(first, end int64) {
	if t == nil || t.hitEnd == end {
		return
	}
	t.hitEnd = end
	for w := range t.members {
		if w.hitEnd == end {
			continue
		}
		if w.hitFirst == w.hitEnd {
			w.hitFirst = first
		}
		w.hitEnd = end
		w.wake()
	}
}

func (s *selective) wakeBounded() {
	for last := len(s.bounded) - 1; last >= 0 && s.bounded[last].bound <= s.end; last-- {
		w := s.bounded[last]
		s.bounded = slices.Delete(s.bounded, last, last+1)
		w.bound = 0
		w.wake()
	}
}

// WakeAll calls every watcher, whatever it selects.
func (x *Index) WakeAll() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.wakeLocked()
	if s := x.selective.Load(); s != nil {
		for w := range s.all.members {
			w.wake()
		}
	}
}

// Peek returns the first offset, from the position on, that may have a message for the watcher.
func (w *Watcher) Peek(position int64) int64 {
	w.index.mu.Lock()
	defer w.index.mu.Unlock()
	return w.next(position)
}

func (w *Watcher) next(position int64) int64 {
	switch s := w.home; {
	case s == nil || position < max(w.known, s.first):
		return position
	case position < w.hitEnd && w.hitFirst < w.hitEnd:
		return max(position, w.hitFirst)
	default:
		return max(position, s.end)
	}
}

// Skip is Peek for a reader that moves there and reads on. The watcher then forgets
// all up to its last hit, so that the next does not stretch back over what lies between.
// Unless the bound is math.MaxInt64, the announcement that reaches it will wake the watcher.
func (w *Watcher) Skip(position, bound int64) int64 {
	w.index.mu.Lock()
	defer w.index.mu.Unlock()
	next := w.next(position)
	w.known, w.hitFirst = max(w.known, w.hitEnd), w.hitEnd
	if s := w.home; s != nil && bound != math.MaxInt64 && bound != w.bound && bound > s.end {
		s.unbind(w)
		w.bound = bound
		s.bounded = slices.Insert(s.bounded, s.firstBoundAt(bound), w)
	}
	return next
}

func (s *selective) firstBoundAt(bound int64) int {
	index, _ := slices.BinarySearchFunc(s.bounded, bound, func(w *Watcher, bound int64) int { return cmp.Compare(bound, w.bound) })
	return index
}

func (s *selective) unbind(w *Watcher) {
	if w.bound != 0 {
		index := s.firstBoundAt(w.bound)
		index += slices.Index(s.bounded[index:], w)
		s.bounded = slices.Delete(s.bounded, index, index+1)
	}
}

// Stop ends the calls of wake, and all skipping. It may be called again.
func (w *Watcher) Stop() {
	w.index.mu.Lock()
	defer w.index.mu.Unlock()
	s := w.home
	if s == nil {
		return
	}
	w.home = nil
	s.unbind(w)
	delete(s.all.members, w)
	for _, key := range w.keys {
		delete(s.byKey[key].members, w)
		if len(s.byKey[key].members) == 0 {
			delete(s.byKey, key)
		}
	}
	if len(s.all.members) == 0 {
		w.index.selective.Store(nil)
	}
}
