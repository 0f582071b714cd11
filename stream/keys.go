package stream

import (
	"bytes"
	"encoding/binary"
)

// keyKind is the first byte of every key. The numbers that follow it are eight
// bytes, big-endian. Kinds from 0x01 to 0x1F are reserved for replication.
type keyKind byte

const (
	kindCounters  keyKind = '#' // the store's counters
	kindFront     keyKind = 'f' // log: what has been removed from it
	kindGroup     keyKind = 'g' // group: its name, settings and position
	kindHead      keyKind = 'h' // log: its options, and what has been appended
	kindMetadata  keyKind = 'm' // the caller's key: the caller's value
	kindProducer  keyKind = 'p' // log, producer's name: its highest sequence
	kindRun       keyKind = 'r' // log, kind of term, end offset: a run's summary
	kindSummary   keyKind = 's' // log, end offset: a chunk's summary
	kindTail      keyKind = 't' // log, first offset: a burst not yet in a chunk
	kindUnsettled keyKind = 'u' // group, offset/64: its unsettled messages
	kindSegment   keyKind = 'v' // segment: its live and garbage bytes
	kindGarbage   keyKind = 'w' // address: the size of a payload that is not wanted
	// kindScheduled holds whole messages, so it lies beyond the keys that all other traffic spans.
	kindScheduled keyKind = 'x' // due time, ID: a scheduled entry
	// kindPayload sorts last and its addresses only grow, so new payloads overlap
	// no older table and are never compacted because of newer writes.
	kindPayload keyKind = 'z' // address: a chunk, or part of a large body
)

// key builds a key.
func (k keyKind) key(numbers ...uint64) []byte {
	return k.appendKey(make([]byte, 0, 1+8*len(numbers)), numbers...)
}

func (k keyKind) appendKey(out []byte, numbers ...uint64) []byte {
	out = append(out, byte(k))
	for _, number := range numbers {
		out = binary.BigEndian.AppendUint64(out, number)
	}
	return out
}

// keyRange is the keys from lower up to, but not including, upper.
type keyRange struct{ lower, upper []byte }

// all covers every key of the kind.
func (k keyKind) all() keyRange { return keyRange{k.key(), (k + 1).key()} }

// of covers the keys of the kind that belong to one log or group.
func (k keyKind) of(id uint64) keyRange { return keyRange{k.key(id), k.key(id + 1)} }

// smallKeys covers all but the payloads.
func smallKeys() keyRange { return keyRange{[]byte{0}, kindPayload.key()} }

func allKeys() keyRange { return keyRange{[]byte{0}, kindPayload.all().upper} }

// only covers one key.
func only(key []byte) keyRange { return keyRange{key, successor(key)} }

// successor returns the least key that is greater.
func successor(key []byte) []byte { return append(bytes.Clone(key), 0) }

func (r keyRange) overlaps(other keyRange) bool {
	return bytes.Compare(r.lower, other.upper) < 0 && bytes.Compare(other.lower, r.upper) < 0
}

// lastNumber returns the number that ends a key.
func lastNumber(key []byte) uint64 { return binary.BigEndian.Uint64(key[len(key)-8:]) }

// firstNumber returns the number that follows a key's kind.
func firstNumber(key []byte) uint64 { return binary.BigEndian.Uint64(key[1:]) }
