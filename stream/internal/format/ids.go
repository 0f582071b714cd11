package format

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"time"
)

const (
	// IDBuckets is how many buckets the IDs of messages are spread over, by their digests.
	IDBuckets = 1 << 14
	// IDBytes is the size of an ID.
	IDBytes = 36
)

// Digest stands for one log's use of one ID. It is the first half of a SHA-256,
// so no two are ever equal by chance, and an erased message leaves no text in it.
type Digest [16]byte

// NewDigest digests the log's number, as 8 bytes, and then the ID.
func NewDigest(log uint64, id []byte) Digest {
	var buffer [128]byte // most IDs fit, and then nothing is allocated
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(buffer[:0], log), id...))
	return Digest(sum[:len(Digest{})])
}

// Bucket is the bucket that the digest belongs to.
func (d *Digest) Bucket() int { return int(binary.BigEndian.Uint16(d[:]) % IDBuckets) }

// ID records that a log has stored a message with some ID. Its numbers are big-endian.
//
//	+-------------+---------+-------------+-------------------------+
//	| digest (16) | log (8) | arrival (8) | window, in seconds (4)  |
//	+-------------+---------+-------------+-------------------------+
//
// The window is the log's at the time of the arrival, rounded up.
type ID [IDBytes]byte

// NewID encodes an ID.
func NewID(digest Digest, log uint64, arrival int64, window time.Duration) (id ID) {
	copy(id[:], digest[:])
	binary.BigEndian.PutUint64(id[16:], log)
	binary.BigEndian.PutUint64(id[24:], uint64(arrival))
	binary.BigEndian.PutUint32(id[32:], uint32(min((window-1)/time.Second+1, math.MaxUint32)))
	return id
}

// Digest is the ID's digest.
func (id *ID) Digest() *Digest { return (*Digest)(id[:16]) }

// Log is the log that stored the message.
func (id *ID) Log() uint64 { return binary.BigEndian.Uint64(id[16:]) }

// Arrival is the stamp of when the message was stored.
func (id *ID) Arrival() int64 { return int64(binary.BigEndian.Uint64(id[24:])) }

// Expiry is the end of the window that the message was stored under.
func (id *ID) Expiry() int64 {
	return id.Arrival() + int64(binary.BigEndian.Uint32(id[32:]))*time.Second.Microseconds()
}

// IDs is the value of every key of KindID: IDs, one after another.
type IDs []byte

// DecodeIDs checks a value, which the result shares.
func DecodeIDs(value []byte) (IDs, error) {
	if len(value)%IDBytes != 0 {
		return nil, fmt.Errorf("%w: a list of message IDs has %d bytes", ErrDamaged, len(value))
	}
	return value, nil
}

// Len is the number of IDs.
func (ids IDs) Len() int { return len(ids) / IDBytes }

// At returns one of the IDs, in place.
func (ids IDs) At(index int) *ID { return (*ID)(ids[index*IDBytes:]) }

// All yields each ID, in place.
func (ids IDs) All() iter.Seq[*ID] {
	return func(yield func(*ID) bool) {
		for index := range ids.Len() {
			if !yield(ids.At(index)) {
				return
			}
		}
	}
}

// The keys of KindID are
//
//	+---+------------+------------+
//	| y | bucket (8) | commit (8) |
//	+---+------------+------------+
//
// One that names a bucket is a page, with IDs of that bucket only. With
// IDBuckets in place of a bucket, it has the recent IDs of one commit.

// AppendIDPageKey appends the key of the page that a commit adds to a bucket.
func AppendIDPageKey(out []byte, bucket int, commit uint64) []byte {
	return KindID.AppendKey(out, uint64(bucket), commit)
}

// AppendRecentIDsKey appends the key of a commit's IDs, while they are in no page.
func AppendRecentIDsKey(out []byte, commit uint64) []byte {
	return KindID.AppendKey(out, IDBuckets, commit)
}

// IDPages covers the pages of the buckets from first up to, but not including, end.
func IDPages(first, end int) KeyRange {
	return Between(KindID.Key(uint64(first)), KindID.Key(uint64(end)))
}

// RecentIDs covers the IDs that are in no page.
func RecentIDs() KeyRange { return KindID.Of(IDBuckets) }
