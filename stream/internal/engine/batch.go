package engine

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// maxRetainedBatchBytes keeps the buffer of an ordinary write, but not that of a huge one.
const maxRetainedBatchBytes = 2 << 20

// Batch is changes that Apply makes together. It remembers a failure, which
// Apply then returns. It is not safe for concurrent use.
type Batch struct {
	batch *pebble.Batch
	err   error
}

// NewBatch returns an empty batch, which may be used again after Reset.
func (e *Engine) NewBatch() *Batch {
	return &Batch{batch: e.db.NewBatch(pebble.WithMaxRetainedSizeBytes(maxRetainedBatchBytes))}
}

// Set gives a key a value. It copies both.
func (b *Batch) Set(key, value []byte) { b.note(b.batch.Set(key, value, nil)) }

// SetJoined sets a key to the parts, copying each only once. It returns the
// value, which is valid until the batch next grows.
func (b *Batch) SetJoined(key []byte, parts ...[]byte) []byte {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	operation := b.batch.SetDeferred(len(key), size)
	copy(operation.Key, key)
	value := operation.Value[:0]
	for _, part := range parts {
		value = append(value, part...)
	}
	b.note(operation.Finish())
	return value
}

// Delete deletes a key. There are no range deletions, which would slow every
// reader of the memtable.
func (b *Batch) Delete(key []byte) { b.note(b.batch.Delete(key, nil)) }

// Add copies in the changes of another batch, given as its Repr.
func (b *Batch) Add(repr []byte) {
	var other pebble.Batch
	b.note(other.SetRepr(repr))
	b.note(b.batch.Apply(&other, nil))
}

// Adopt is Add without the copy, for an empty batch. From then on repr is the
// batch's, which writes to it.
func (b *Batch) Adopt(repr []byte) { b.note(b.batch.SetRepr(repr)) }

// Repr returns the batch's encoding, which is valid until the batch changes.
func (b *Batch) Repr() []byte { return b.batch.Repr() }

// Len is the length of Repr.
func (b *Batch) Len() int { return b.batch.Len() }

// Err returns the failures so far.
func (b *Batch) Err() error { return b.err }

// Reset empties the batch.
func (b *Batch) Reset() {
	b.batch.Reset()
	b.err = nil
}

func (b *Batch) note(err error) {
	if err != nil {
		b.err = errors.Join(b.err, err)
	}
}

// Apply makes the batch's changes readable, all at once. It does not wait for
// the disk. The batch must be reset before it is used again.
func (e *Engine) Apply(b *Batch) error {
	if b.err != nil {
		return b.err
	}
	e.room.noteApplied(int64(b.Len()))
	e.compressor.sample(b.batch)
	return withoutStack(e.db.Apply(b.batch, pebble.NoSync))
}

// Sync returns once the write-ahead log has all that was applied on disk.
func (e *Engine) Sync() error { return withoutStack(e.db.LogData(nil, pebble.Sync)) }

// Flush returns once all that was applied is in tables, and on disk.
func (e *Engine) Flush() error { return withoutStack(e.db.Flush()) }
