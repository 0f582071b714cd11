// Package commit is the boundary between evaluating a write and applying it.
//
// A store evaluates each write to an [Entry], and appends that to a [Journal].
// The journal decides when the entry is committed, applies it to the engine,
// and tells the store's [Listener]. Nothing enters the engine before it is
// committed, since Pebble cannot roll back.
//
// [Local] is a single server's journal. Package replica has a cluster's.
package commit

import (
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// Entry is one evaluated write.
type Entry struct {
	// Number is one more than that of the entry before. The batch's counters hold it too.
	Number uint64
	// Batch is valid only during Append. A journal that applies it later copies its Repr.
	Batch *engine.Batch
	// Compact lists ranges that the store compacts in its own engine to give disk
	// back. Other engines that apply the entry should then do the same.
	Compact []format.KeyRange
	// Urgent is set if someone will wait for the entry to be durable.
	Urgent bool
}

// Journal commits one store's entries, in order, and applies them to its engine.
type Journal interface {
	// Start is called once, before any Append.
	Start(Listener)
	// Append takes the next entry. The store holds its write lock meanwhile, and
	// bounds the bytes that are appended and not yet applied. An error ends the store.
	Append(Entry) error
}

// Listener is a store, as its journal sees it. Applied and Durable cover every
// entry up to the number, may be called from within Append, and never wait for
// a write. Neither may be called by two goroutines at once.
type Listener interface {
	// Applied says that the entries are in the engine.
	Applied(number uint64)
	// Durable says that the entries, which are applied, will survive a crash.
	Durable(number uint64)
	// Abandon ends the store without writing: whoever waits for an entry gets the
	// cause, and reads and writes are refused. Once it returns, the store no longer
	// touches the engine, so call it before applying an entry from elsewhere. It
	// waits for an Append that is under way, and may be called more than once.
	Abandon(cause error)
}
