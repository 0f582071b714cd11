package format

import (
	"bytes"
	"encoding/binary"

	"github.com/runnel/runnel/filter"
)

// Kind is the first byte of every key. The numbers that follow it are eight
// bytes, big-endian. Kinds from 0x01 to 0x1F are reserved for replication.
type Kind byte

// The kinds of key, each with the rest of its key and its value.
const (
	KindCounters  Kind = '#' // the store's counters
	KindClock     Kind = 'c' // the corrections of the clock
	KindBookmark  Kind = 'b' // log, reader's name: its place
	KindFront     Kind = 'f' // log: what has been removed from it
	KindGroup     Kind = 'g' // group: its name, settings and position
	KindHead      Kind = 'h' // log: its options, and what has been appended
	KindMetadata  Kind = 'm' // the caller's key: the caller's value
	KindProducer  Kind = 'p' // log, producer's name: its highest sequence
	KindRun       Kind = 'r' // log, kind of term, end offset: a run's summary
	KindSummary   Kind = 's' // log, end offset: a chunk's summary
	KindTail      Kind = 't' // log, first offset: a burst not yet in a chunk
	KindUnsettled Kind = 'u' // group, offset/64: its unsettled messages
	KindSegment   Kind = 'v' // segment: its live and garbage bytes
	KindGarbage   Kind = 'w' // address: the size of a payload that is not wanted
	// KindScheduled holds whole messages, so it lies beyond the keys that all other traffic spans.
	KindScheduled Kind = 'x' // due time, ID, and any delay: a scheduled entry
	// KindID can be large and is spread evenly, so it lies beyond them too.
	KindID Kind = 'y' // bucket, commit: the IDs of messages that were stored lately
	// KindPayload sorts last and its addresses only grow, so new payloads overlap
	// no older table and are never compacted because of newer writes.
	KindPayload Kind = 'z' // address: a chunk, or part of a large body
)

// Key builds a key.
func (k Kind) Key(numbers ...uint64) []byte {
	return k.AppendKey(make([]byte, 0, 1+8*len(numbers)), numbers...)
}

// AppendKey appends a key to out.
func (k Kind) AppendKey(out []byte, numbers ...uint64) []byte {
	out = append(out, byte(k))
	for _, number := range numbers {
		out = binary.BigEndian.AppendUint64(out, number)
	}
	return out
}

// MetadataKey is the key under which the caller's key is stored.
func MetadataKey(name string) []byte { return append(KindMetadata.Key(), name...) }

// ProducerKey is the key of a producer's sequence in a log.
func ProducerKey(log uint64, name string) []byte { return append(KindProducer.Key(log), name...) }

// AppendRunKey appends the key of a run's summary for one kind of term.
func AppendRunKey(out []byte, log uint64, kind filter.Kind, end int64) []byte {
	return KindRun.AppendKey(out, log, uint64(kind), uint64(end))
}

// FirstNumber returns the number that follows a key's kind.
func FirstNumber(key []byte) uint64 { return binary.BigEndian.Uint64(key[1:]) }

// LastNumber returns the number that ends a key.
func LastNumber(key []byte) uint64 { return binary.BigEndian.Uint64(key[len(key)-8:]) }

// Successor returns the least key that is greater.
func Successor(key []byte) []byte { return append(bytes.Clone(key), 0) }

// KeyRange is the keys from Lower up to, but not including, Upper.
type KeyRange struct{ Lower, Upper []byte }

// Between covers the keys from lower up to, but not including, upper.
func Between(lower, upper []byte) KeyRange { return KeyRange{lower, upper} }

// Only covers one key.
func Only(key []byte) KeyRange { return KeyRange{key, Successor(key)} }

// All covers every key of the kind.
func (k Kind) All() KeyRange { return KeyRange{k.Key(), (k + 1).Key()} }

// Of covers the keys of the kind that belong to one log or group.
func (k Kind) Of(id uint64) KeyRange { return KeyRange{k.Key(id), k.Key(id + 1)} }

// InSegment covers a segment's keys of a kind that is keyed by address.
func (k Kind) InSegment(number uint64) KeyRange {
	return KeyRange{k.Key(number * SegmentBytes), k.Key((number + 1) * SegmentBytes)}
}

// SmallKeys covers all but the payloads.
func SmallKeys() KeyRange { return KeyRange{[]byte{0}, KindPayload.Key()} }

// AllKeys covers every key.
func AllKeys() KeyRange { return KeyRange{[]byte{0}, KindPayload.All().Upper} }

// Overlaps reports whether some key is in both ranges.
func (r KeyRange) Overlaps(other KeyRange) bool {
	return bytes.Compare(r.Lower, other.Upper) < 0 && bytes.Compare(other.Lower, r.Upper) < 0
}
