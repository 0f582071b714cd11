package broker

import (
	"sync"

	"github.com/google/btree"
)

// indexDegree gives nodes of up to 63 items, which are cheap to copy after a snapshot.
const indexDegree = 32

// named is a queue or an exchange.
type named interface{ name() string }

func (q *Queue) name() string    { return q.Name }
func (e *Exchange) name() string { return e.Name }

// nameIndex keeps items in order of name. Its lock is the last to be taken. The zero value is empty.
type nameIndex[Item named] struct {
	mu   sync.Mutex
	tree *btree.BTreeG[Item]
}

// lockedTree is for a caller that holds the lock.
func (x *nameIndex[Item]) lockedTree() *btree.BTreeG[Item] {
	if x.tree == nil {
		x.tree = btree.NewG(indexDegree, func(a, b Item) bool { return a.name() < b.name() })
	}
	return x.tree
}

func (x *nameIndex[Item]) add(item Item) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.lockedTree().ReplaceOrInsert(item)
}

func (x *nameIndex[Item]) remove(item Item) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.lockedTree().Delete(item)
}

// snapshot takes constant time, since the tree is copied only as it changes.
func (x *nameIndex[Item]) snapshot() Snapshot[Item] {
	x.mu.Lock()
	defer x.mu.Unlock()
	return Snapshot[Item]{x.lockedTree().Clone()}
}

// Snapshot is the queues or the exchanges that existed at one moment. Reading it holds up nobody.
type Snapshot[Item any] struct{ tree *btree.BTreeG[Item] }

// Len is how many they are.
func (s Snapshot[Item]) Len() int { return s.tree.Len() }

// All yields them by name.
func (s Snapshot[Item]) All(yield func(Item) bool) { s.tree.Ascend(yield) }
