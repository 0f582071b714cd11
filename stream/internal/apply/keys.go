package apply

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/journal"
)

// The keys of replication, each with the rest of its key and its value.
const (
	kindPosition format.Kind = 0x01 // the last entry applied: index (8), term (8), little-endian
	kindMembers  format.Kind = 0x02 // the members as of that entry, as package replica encodes them
	// kindCompaction is each node's own to delete, once it has compacted the range.
	kindCompaction format.Kind = 0x03 // entry, part: a range of keys
)

func membersKey() []byte { return kindMembers.Key() }

func setPosition(batch *engine.Batch, p journal.Position) {
	var value [16]byte
	binary.LittleEndian.PutUint64(value[:], p.Index)
	binary.LittleEndian.PutUint64(value[8:], p.Term)
	batch.Set([]byte{byte(kindPosition)}, value[:])
}

func positionInto(p *journal.Position) func([]byte) error {
	return func(value []byte) error {
		if len(value) != 16 {
			return fmt.Errorf("%w: the record of what is applied is malformed", format.ErrDamaged)
		}
		p.Index, p.Term = binary.LittleEndian.Uint64(value), binary.LittleEndian.Uint64(value[8:])
		return nil
	}
}

// Position returns the last entry that the engine has applied, or zeros.
func Position(e *engine.Engine) (p journal.Position, err error) {
	_, err = e.Get(kindPosition.Key(), positionInto(&p))
	return p, err
}

// FlushedPosition returns the last entry that the engine would have after a crash.
func FlushedPosition(e *engine.Engine) (p journal.Position, err error) {
	_, err = e.GetFlushed(kindPosition.Key(), positionInto(&p))
	return p, err
}

// CheckLog makes sure that the log goes on from where the engine ends.
func CheckLog(e *engine.Engine, log *journal.Journal) error {
	p, err := Position(e)
	if err == nil && !log.Has(p) {
		return fmt.Errorf("%w: the database ends with entry %d, but the raft log goes from %d to %d",
			format.ErrDamaged, p.Index, log.Base().Index, log.Last().Index)
	}
	return err
}

// Members returns what the last change of membership carried, or nil.
func Members(e *engine.Engine) (members []byte, err error) {
	_, err = e.Get(membersKey(), func(value []byte) error {
		members = bytes.Clone(value)
		return nil
	})
	return members, err
}

// Found durably makes the engine's data a cluster's, as of an entry.
func Found(e *engine.Engine, p journal.Position, members []byte) error {
	return rewriteKeys(e, func(batch *engine.Batch) {
		setPosition(batch, p)
		batch.Set(membersKey(), members)
	})
}

// Forget durably removes the keys of replication.
func Forget(e *engine.Engine) error { return rewriteKeys(e, func(*engine.Batch) {}) }

// rewriteKeys replaces the keys of replication, which a restored backup has too.
func rewriteKeys(e *engine.Engine, write func(*engine.Batch)) error {
	batch := e.NewBatch()
	err := e.Scan(format.Between(kindPosition.Key(), kindCompaction.All().Upper), func(key, _ []byte) error {
		batch.Delete(key)
		return nil
	})
	if err != nil {
		return err
	}
	write(batch)
	if err := e.Apply(batch); err != nil {
		return err
	}
	return e.Flush()
}

// Compaction is a range that the leader has compacted, to give disk back.
type Compaction struct {
	Keys format.KeyRange
	key  []byte
}

// NextCompaction returns the oldest compaction that is not done, or nil.
func NextCompaction(e *engine.Engine) (next *Compaction, err error) {
	err = e.Scan(kindCompaction.All(), func(key, value []byte) error {
		lower, upper, err := cutSized(bytes.Clone(value))
		if err != nil {
			return err
		}
		next = &Compaction{Keys: format.Between(lower, upper), key: bytes.Clone(key)}
		return engine.ErrStop
	})
	return next, err
}

// Done takes the compaction off the list. After a crash it may be back.
func (c *Compaction) Done(e *engine.Engine) error {
	batch := e.NewBatch()
	batch.Delete(c.key)
	return e.Apply(batch)
}
