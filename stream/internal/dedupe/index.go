// Package dedupe remembers the IDs of the messages that logs have stored, so
// that one which is sent again can be dropped. Its answers are exact, its memory
// is bounded however many IDs there are, and it stores far fewer keys than IDs.
//
// Each commit stores its IDs under one key. These are the recent IDs, and are
// also in memory. When there are enough of them, a commit files them: it sorts
// them into one page for each bucket, and deletes their first keys. A bucket has
// a Bloom filter in memory, so a new ID is almost never looked for on disk. A
// [Sweeper] deletes the filed IDs that have expired.
//
// The package takes no locks and starts no goroutine. Times are the clock's stamps, in microseconds.
package dedupe

import (
	"math"
	"slices"

	"github.com/runnel/runnel/stream/internal/format"
)

// Scan visits the stored keys of a range in order, as Engine.Scan does.
type Scan func(keys format.KeyRange, visit func(key, value []byte) error) error

// Writer is a write in the making. It copies what it is given.
type Writer interface {
	Set(key, value []byte)
	Remove(key []byte, valueBytes int)
}

// Limits say when the recent IDs are filed.
type Limits struct {
	// RecentIDs bounds their memory, and the work of reading them after a restart.
	RecentIDs int
	// RecentCommits bounds the keys that filing deletes.
	RecentCommits int
}

// LimitsFor keeps a filing to about the size of a memtable, since no room on the
// disk is reserved for it. One of 16 MiB gives pages of 32 IDs.
func LimitsFor(memtableBytes int64) Limits {
	return Limits{RecentIDs: int(memtableBytes / 32), RecentCommits: 16 << 10}
}

// Index is the IDs of all of a store's logs. A write calls Begin, then Has and
// Add, then Save, and Accept once it can no longer fail. Until then, the next
// Begin undoes it. An Index is not safe for concurrent use.
type Index struct {
	scan   Scan
	limits Limits
	loaded bool

	// recent are the IDs that are in no page, of which accepted are stored under the keys of commits.
	recent   generation
	accepted int
	commits  []recentCommit
	// filed are the IDs that the commit filedBy put in pages, until those can be read.
	filed   generation
	filedBy uint64
	// filters has one for each bucket, or is nil while the index is at rest.
	filters []bloom
	// sweepAt is when filed IDs that no Sweeper has been told of will be worth a sweep.
	sweepAt int64

	// saved is what Accept is to record.
	saved savedWrite
	// prefetched keeps the compiler from dropping the reads of Prefetch.
	prefetched uint64
	// key, page, probes and expiries are buffers.
	key, page []byte
	probes    []uint64
	expiries  []int64
}

type recentCommit struct {
	number uint64
	bytes  int
}

type savedWrite struct {
	commit uint64
	// filing is set if the write files the recent IDs, and resting if no more are expected.
	filing, resting bool
	sweepAt         int64
}

// Never is the time of a sweep that is not needed.
const Never = math.MaxInt64

// NewIndex returns an index that reads nothing until it is used.
func NewIndex(scan Scan, limits Limits) *Index {
	return &Index{scan: scan, limits: limits, sweepAt: Never}
}

// Begin starts a write. Applied is the last commit that Scan is sure to see.
func (x *Index) Begin(applied uint64) error {
	x.recent.truncate(x.accepted)
	if x.filedBy <= applied {
		x.filed = generation{}
	}
	if x.loaded {
		return nil
	}
	x.commits = nil
	err := x.scan(format.RecentIDs(), func(key, value []byte) error {
		ids, err := format.DecodeIDs(value)
		for id := range ids.All() {
			x.recent.add(id)
		}
		x.commits = append(x.commits, recentCommit{format.LastNumber(key), len(value)})
		return err
	})
	if err == nil {
		x.loaded, x.accepted = true, x.recent.ids.Len()
	}
	return err
}

// Prefetch reads the memory that Has will read, and changes nothing. The processor overlaps
// the cache misses of such calls in a row, whereas it would wait for each of those of Has.
func (x *Index) Prefetch(digest *format.Digest) {
	if x.filters == nil {
		return
	}
	if filter := &x.filters[digest.Bucket()]; !filter.full() {
		x.prefetched += *filter.wordOf(probeOf(digest))
	}
}

// Has reports whether an ID with the digest arrived later than the time.
func (x *Index) Has(digest *format.Digest, after int64) (found bool, err error) {
	if x.filters == nil {
		x.filters = make([]bloom, format.IDBuckets)
	}
	filter := &x.filters[digest.Bucket()]
	if filter.full() {
		if err := x.rebuild(filter, digest.Bucket()); err != nil {
			return false, err
		}
	}
	if !filter.mayHave(probeOf(digest)) {
		return false, nil
	}
	match := func(id *format.ID) { found = found || *id.Digest() == *digest && id.Arrival() > after }
	x.visitMemory(digest.Bucket(), match)
	if !found {
		err = x.visitPages(digest.Bucket(), match)
	}
	return found, err
}

// Add adds an ID to the write.
func (x *Index) Add(id *format.ID) {
	x.recent.add(id)
	if x.filters != nil {
		x.filters[id.Digest().Bucket()].add(probeOf(id.Digest()))
	}
}

// rebuild sizes a bucket's filter for what the bucket holds now.
func (x *Index) rebuild(filter *bloom, bucket int) error {
	x.probes = x.probes[:0]
	collect := func(id *format.ID) { x.probes = append(x.probes, probeOf(id.Digest())) }
	x.visitMemory(bucket, collect)
	if err := x.visitPages(bucket, collect); err != nil {
		return err
	}
	*filter = newBloom(x.probes)
	return nil
}

func (x *Index) visitMemory(bucket int, visit func(*format.ID)) {
	x.recent.visit(bucket, visit)
	x.filed.visit(bucket, visit)
}

func (x *Index) visitPages(bucket int, visit func(*format.ID)) error {
	return x.scan(format.IDPages(bucket, bucket+1), func(_, value []byte) error {
		ids, err := format.DecodeIDs(value)
		for id := range ids.All() {
			visit(id)
		}
		return err
	})
}

// Save adds the write's IDs to its commit, which has that number.
func (x *Index) Save(w Writer, commit uint64) {
	x.saved = savedWrite{commit: commit}
	full := x.recent.ids.Len() >= x.limits.RecentIDs || len(x.commits) >= x.limits.RecentCommits
	added := x.recent.ids[x.accepted*format.IDBytes:]
	switch {
	case full && x.filed.ids == nil: // or else the last filing is still in flight
		x.file(w)
	case len(added) > 0:
		x.key = format.AppendRecentIDsKey(x.key[:0], commit)
		w.Set(x.key, added)
	}
}

// Idle reports whether there are recent IDs, and all of them had expired by that time.
func (x *Index) Idle(at int64) bool {
	return x.accepted > 0 && x.recent.lastExpiry <= at && x.filed.ids == nil
}

// Rest is Save for an index that is Idle. It files the recent IDs, where a
// Sweeper will find them, and gives up the index's memory.
func (x *Index) Rest(w Writer, commit uint64) {
	x.saved = savedWrite{commit: commit, resting: true}
	x.file(w)
}

func (x *Index) file(w Writer) {
	x.saved.filing, x.saved.sweepAt = true, Never
	collect := func(id *format.ID) {
		x.page = append(x.page, id[:]...)
		x.expiries = append(x.expiries, id.Expiry())
	}
	for bucket := range format.IDBuckets {
		x.page, x.expiries = x.page[:0], x.expiries[:0]
		x.recent.visit(bucket, collect)
		if len(x.page) > 0 {
			x.key = format.AppendIDPageKey(x.key[:0], bucket, x.saved.commit)
			w.Set(x.key, x.page)
			x.saved.sweepAt = min(x.saved.sweepAt, median(x.expiries))
		}
	}
	for _, each := range x.commits {
		x.key = format.AppendRecentIDsKey(x.key[:0], each.number)
		w.Remove(x.key, each.bytes)
	}
}

// median sorts the times, of which there must be one.
func median(times []int64) int64 {
	slices.Sort(times)
	return times[(len(times)-1)/2]
}

// Accept ends a write that has been saved.
func (x *Index) Accept() {
	if !x.saved.filing {
		if added := x.recent.ids.Len() - x.accepted; added > 0 {
			x.commits = append(x.commits, recentCommit{x.saved.commit, added * format.IDBytes})
			x.accepted += added
		}
		return
	}
	x.filed, x.filedBy = x.recent, x.saved.commit
	x.recent, x.accepted, x.commits = generation{}, 0, nil
	x.sweepAt = min(x.sweepAt, x.saved.sweepAt)
	if x.saved.resting {
		x.filters = nil
	} else {
		x.recent.reserve(min(x.filed.ids.Len(), x.limits.RecentIDs))
	}
}

// TakeSweepTime returns when the IDs that were filed since the last call will be worth a sweep.
func (x *Index) TakeSweepTime() int64 {
	at := x.sweepAt
	x.sweepAt = Never
	return at
}
