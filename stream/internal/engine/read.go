package engine

import (
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/runnel/runnel/stream/internal/format"
)

// ErrStop is what a visitor returns to end a scan early without failing it.
var ErrStop = errors.New("stop scanning")

// Iterator moves over a range of keys as they were when it was made. Pass its
// errors through Inspect.
type Iterator = pebble.Iterator

// Get shows a key's value to use, if it has one. The value is valid only during the call.
func (e *Engine) Get(key []byte, use func(value []byte) error) (found bool, err error) {
	value, closer, err := e.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, e.Inspect(err)
	}
	defer func() { err = e.Inspect(errors.Join(err, closer.Close())) }()
	return true, use(value)
}

// GetFlushed is Get for what is in tables, which is all that a crash leaves of
// an engine with no write-ahead log.
func (e *Engine) GetFlushed(key []byte, use func(value []byte) error) (found bool, err error) {
	options := bounds(format.Only(key))
	options.OnlyReadGuaranteedDurable = true
	iterator, err := e.db.NewIter(options)
	if err != nil {
		return false, e.Inspect(err)
	}
	err = ScanAndClose(iterator, func(_, value []byte) error {
		found = true
		return use(value)
	})
	return found, e.Inspect(err)
}

// Counters returns the counters of the last commit that was applied.
func (e *Engine) Counters() (counters format.Counters, err error) {
	_, err = e.Get(format.KindCounters.Key(), counters.Decode)
	return counters, err
}

// ReadPayload shows a payload to use, in place. One that is missing is damage.
func (e *Engine) ReadPayload(payload format.Extent, use func([]byte) error) error {
	if payload.Length == 0 {
		return use(nil)
	}
	found, err := e.Get(format.KindPayload.Key(payload.Address), func(value []byte) error {
		if int64(len(value)) != payload.Length {
			return fmt.Errorf("%w: the payload at %d has %d bytes, not %d", format.ErrDamaged, payload.Address, len(value), payload.Length)
		}
		return use(value)
	})
	if err == nil && !found {
		err = e.Inspect(fmt.Errorf("%w: the payload at %d is missing", format.ErrDamaged, payload.Address))
	}
	return err
}

// NewIterator returns an iterator over a range. It may pin files until it is closed.
func (e *Engine) NewIterator(keys format.KeyRange) (*Iterator, error) {
	return e.db.NewIter(bounds(keys))
}

// CloneIterator returns an iterator over another range, as it was when the first was made.
func CloneIterator(iterator *Iterator, keys format.KeyRange) (*Iterator, error) {
	return iterator.Clone(pebble.CloneOptions{IterOptions: bounds(keys)})
}

func bounds(keys format.KeyRange) *pebble.IterOptions {
	return &pebble.IterOptions{LowerBound: keys.Lower, UpperBound: keys.Upper}
}

// Scan visits the keys of a range in order. What it shows is valid only during the visit.
func (e *Engine) Scan(keys format.KeyRange, visit func(key, value []byte) error) error {
	iterator, err := e.NewIterator(keys)
	if err != nil {
		return e.Inspect(err)
	}
	return e.Inspect(ScanAndClose(iterator, visit))
}

// ScanAndClose visits the keys that an iterator covers, and closes it.
func ScanAndClose(iterator *Iterator, visit func(key, value []byte) error) (err error) {
	defer func() { err = errors.Join(err, iterator.Close()) }()
	for valid := iterator.First(); valid; valid = iterator.Next() {
		value, err := iterator.ValueAndErr()
		if err == nil {
			err = visit(iterator.Key(), value)
		}
		if errors.Is(err, ErrStop) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
