package format

import (
	"encoding/binary"
	"fmt"

	"github.com/runnel/runnel/stream/internal/clock"
)

// Clock is the value of the clock's key, which a store has once its clock has been set back:
//
//	flags (delays are stale), then for each correction: last stamp, time.
type Clock struct {
	// StaleDelays is set until every delay in the schedule is counted by these corrections.
	StaleDelays bool
	Corrections []clock.Correction
}

// Append encodes the record.
func (c *Clock) Append(out []byte) []byte {
	out = appendNumbers(out, flagBits(c.StaleDelays))
	for _, each := range c.Corrections {
		out = appendNumbers(out, each.Last, each.At)
	}
	return out
}

// Decode reads the record.
func (c *Clock) Decode(value []byte) error {
	d := decoder{data: value}
	d.flags(&c.StaleDelays)
	c.Corrections = nil
	for len(d.data) > 0 {
		c.Corrections = append(c.Corrections, clock.Correction{Last: d.number(), At: d.number()})
	}
	return d.err()
}

// ScheduledKey is the key of a scheduled entry. One that waits for a delay
// rather than for a time has the last two parts, from which Due is worked out
// again if the clock is corrected.
//
//	+---+----------+--------+-----------+-----------+
//	| x | due (8)  | ID (8) | start (8) | delay (8) |
//	+---+----------+--------+-----------+-----------+
type ScheduledKey struct {
	// Due is a time, Start a stamp, and all three are in microseconds.
	Due          int64
	ID           uint64
	Start, Delay int64
}

// Key encodes the key. A time before 1970 counts as 1970.
func (k ScheduledKey) Key() []byte {
	due := uint64(max(0, k.Due))
	if k.Delay == 0 {
		return KindScheduled.Key(due, k.ID)
	}
	return KindScheduled.Key(due, k.ID, uint64(k.Start), uint64(k.Delay))
}

// Decode reads the key.
func (k *ScheduledKey) Decode(key []byte) error {
	number := func(index int) uint64 { return binary.BigEndian.Uint64(key[1+8*index:]) }
	switch len(key) {
	case 1 + 2*8:
		*k = ScheduledKey{Due: int64(number(0)), ID: number(1)}
	case 1 + 4*8:
		*k = ScheduledKey{Due: int64(number(0)), ID: number(1), Start: int64(number(2)), Delay: int64(number(3))}
	default:
		return fmt.Errorf("%w: the key of a scheduled entry has %d bytes", ErrDamaged, len(key))
	}
	return nil
}
