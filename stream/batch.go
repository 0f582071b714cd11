package stream

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream/internal/format"
)

// LargeBody is the size above which a body is stored apart from its chunk, in
// parts of this size, so that no reader has to hold it whole.
const LargeBody = format.PartBytes

// Entry is a message to append.
type Entry struct {
	// Head is what filters read, and Body is the rest. Both are opaque here.
	Head, Body []byte
	// Size is what the message counts for against limits on bytes.
	Size int64
	// Terms are what summaries record of it.
	Terms []filter.Term
	// If Producer is set, the entry is dropped unless its Sequence is higher
	// than any that the log has stored for that producer.
	Producer []byte
	Sequence int64
	// WithPrevious makes it share the Sequence of the entry that the batch has
	// before it for this log and Producer: both are stored, or both dropped.
	WithPrevious bool
	// If ID is set and the log has a dedupe window, the entry is dropped if the log
	// has stored one with that ID within the window, unless KeepDuplicate is set.
	ID            []byte
	KeepDuplicate bool
}

func (e *Entry) large() bool { return len(e.Body) > LargeBody }

// Batch is a set of changes that Store.Commit makes together or not at all.
// The zero value is empty. It is not safe for concurrent use.
type Batch struct {
	appends []pendingAppend
	// spare is what earlier uses have left beyond the length of appends.
	spare buffers
	// positions finds a log in appends, and latest is the last one found.
	positions map[*Log]int
	latest    int
	// Creations come before appends, and all other changes after them.
	creations, changes []func(*write) error
	settlements        []settlement
	removals           []*pendingRemoval // by log ID
	bytes              int
	unschedules        bool
}

// pendingAppend is the encoded records for one log.
type pendingAppend struct {
	log           *Log
	records       []byte
	count, size   int64
	hasTerms      bool
	hasPlacements bool
	special       []specialRecord
}

// specialRecord is a record that the commit must look at by itself.
type specialRecord struct {
	start, end   int
	size         int64
	producer     string
	sequence     int64
	withPrevious bool
	id           pendingID
	largeBody    []byte
	placement    placement
}

type settlement struct {
	group         *Group
	offset, count int64
	// deletes is set to delete the whole group.
	deletes bool
}

// Append adds a message to the end of a log, unless the log is deleted first.
// It copies the entry, but for a body over LargeBody, which must not change
// until the batch is committed.
func (b *Batch) Append(log *Log, entry *Entry) {
	p := b.pendingFor(log)
	start := b.addRecord(p, entry)
	if len(entry.Producer) > 0 || len(entry.ID) > 0 || entry.large() {
		b.addSpecial(p, entry, specialRecord{start: start, producer: p.producerName(entry), sequence: entry.Sequence, withPrevious: entry.WithPrevious})
	}
}

// producerName allocates once for a series of one producer's entries.
func (p *pendingAppend) producerName(entry *Entry) string {
	if last := len(p.special) - 1; last >= 0 && p.special[last].producer == string(entry.Producer) {
		return p.special[last].producer
	}
	return string(entry.Producer)
}

// addRecord encodes the entry, and returns where its record starts.
func (b *Batch) addRecord(p *pendingAppend, entry *Entry) (start int) {
	start = len(p.records)
	p.records = format.AppendRecord(p.records, entry.Size, entry.Terms, entry.Head, entry.Body)
	p.count++
	p.size += entry.Size
	p.hasTerms = p.hasTerms || len(entry.Terms) > 0
	b.bytes += len(p.records) - start
	return start
}

// addSpecial marks the last record as special.
func (b *Batch) addSpecial(p *pendingAppend, entry *Entry, special specialRecord) {
	special.end, special.size = len(p.records), entry.Size
	special.id = p.log.pendingID(entry)
	if entry.large() {
		special.largeBody = entry.Body
		b.bytes += len(entry.Body)
	}
	p.special = append(p.special, special)
}

func (b *Batch) pendingFor(log *Log) *pendingAppend {
	if b.latest < len(b.appends) && b.appends[b.latest].log == log {
		return &b.appends[b.latest]
	}
	position, found := b.positions[log]
	if !found {
		if b.positions == nil {
			b.positions = map[*Log]int{}
		}
		position = len(b.appends)
		b.positions[log] = position
		// Growing by reslicing keeps the buffer that an earlier use left there.
		b.appends = slices.Grow(b.appends, 1)[:position+1]
		b.appends[position].log = log
		b.spare.add(&b.appends[position], -1)
	}
	b.latest = position
	return &b.appends[position]
}

// CreateLog adds the creation of a log to a batch. Until that batch is
// committed, the log may be used only in it.
func (s *Store) CreateLog(b *Batch, options LogOptions) *Log {
	options.Async = options.Async || options.Transient
	log := &Log{store: s, id: s.nextID.Add(1), options: options, uncommitted: true}
	b.creations = append(b.creations, func(w *write) error {
		w.noteCreated(log)
		if err := w.checkOwner(log); err != nil {
			return err
		}
		w.saveHead(log, format.Head{}, false)
		w.urgent = w.urgent || !options.Transient
		w.onApply(func() {
			s.logsMu.Lock()
			defer s.logsMu.Unlock()
			s.logs[log.id] = log
		})
		return nil
	})
	return log
}

// DeleteLog deletes a log with its groups and its producers' sequences. Its
// space comes back in the background.
func (b *Batch) DeleteLog(log *Log) {
	b.changes = append(b.changes, func(w *write) error {
		if err := w.checkOwner(log); err != nil || log.deleting {
			return err
		}
		current := log.latest().head
		for _, change := range w.changes {
			if change.log == log {
				current = change.head
			}
		}
		w.saveHead(log, current, true)
		w.urgent = w.urgent || !log.options.Transient
		w.then(func() { log.deleting = true })
		w.onApply(func() {
			log.deleted.Store(true)
			log.watchers.WakeAll()
			log.markUntidy()
		})
		return nil
	})
}

// SetMetadata stores a value of the caller's under a key of the caller's.
func (b *Batch) SetMetadata(key string, value []byte) {
	value = bytes.Clone(value)
	b.changes = append(b.changes, func(w *write) error {
		w.set(format.MetadataKey(key), value)
		w.urgent = true
		return nil
	})
}

// DeleteMetadata removes what SetMetadata stored.
func (b *Batch) DeleteMetadata(key string) {
	b.changes = append(b.changes, func(w *write) error {
		w.remove(format.MetadataKey(key), 0)
		w.urgent = true
		return nil
	})
}

// Metadata visits all metadata in key order. The value is valid only during
// the visit, which must not call the store.
func (s *Store) Metadata(visit func(key string, value []byte) error) error {
	if err := s.awaitApplied(); err != nil {
		return err
	}
	return s.scan(format.KindMetadata.All(), func(key, value []byte) error { return visit(string(key[1:]), value) })
}

// Settle settles a message that is out with a group, as Group.Ack does, but
// together with the rest of the batch. That is how a message moves elsewhere.
func (b *Batch) Settle(group *Group, offset int64) {
	b.settlements = append(b.settlements, settlement{group: group, offset: offset, count: 1})
}

// SaveGroup stores a group as it is at the commit, its settings included, which
// otherwise follows in the background.
func (b *Batch) SaveGroup(group *Group) {
	b.settlements = append(b.settlements, settlement{group: group})
	b.changes = append(b.changes, func(w *write) error {
		w.urgent = true
		return nil
	})
}

// Bytes is the size of the messages and scheduled entries in the batch.
func (b *Batch) Bytes() int { return b.bytes }

// Empty reports whether the batch changes nothing.
func (b *Batch) Empty() bool {
	return len(b.appends)+len(b.creations)+len(b.changes)+len(b.settlements)+len(b.removals) == 0
}

// maxRetainedRecordBytes bounds the buffers that a Batch keeps for its next use.
// It covers one that has grown to take a little over 1 MiB, as a fast publisher's does.
const maxRetainedRecordBytes = 2 << 20

// maxRetainedSpecialRecords is about as many small messages as that publisher commits at once.
const maxRetainedSpecialRecords = 8 << 10

// buffers is the capacity of some appends' buffers.
type buffers struct{ recordBytes, specialRecords int }

func (b *buffers) add(p *pendingAppend, sign int) {
	b.recordBytes += sign * cap(p.records)
	b.specialRecords += sign * cap(p.special)
}

func (b *Batch) reset() {
	var used buffers
	for index := range b.appends {
		p := &b.appends[index]
		clear(p.special)
		*p = pendingAppend{records: p.records[:0], special: p.special[:0]}
		if used.recordBytes+cap(p.records) > maxRetainedRecordBytes {
			p.records = nil
		}
		if used.specialRecords+cap(p.special) > maxRetainedSpecialRecords {
			p.special = nil
		}
		used.add(p, 1)
		b.spare.add(p, 1)
	}
	if b.spare.recordBytes > maxRetainedRecordBytes || b.spare.specialRecords > maxRetainedSpecialRecords {
		clear(b.appends[len(b.appends):cap(b.appends)])
		b.spare = used
	}
	clear(b.positions)
	*b = Batch{appends: b.appends[:0], spare: b.spare, positions: b.positions}
}

// Commit writes the batch and empties it, even if it fails. The ticket is
// synced when the changes are on disk. It is zero, and the fsync follows within
// 200 ms, if the batch only appends to or settles in Async logs. In a cluster
// it is zero only for an empty batch, and readers may not see the changes
// until it is synced.
//
// A batch that uses a log or a group of another store fails whole.
// The one failure that leaves the batch as it is, to be committed later, is
// ErrNoRoom. A batch that stores or removes no message never gets that.
func (s *Store) Commit(b *Batch) (Ticket, error) {
	if b.Empty() {
		return 0, nil
	}
	if len(b.removals) > 0 {
		return s.commitWithRemovals(b)
	}
	reserved, err := s.reserve(b.bytes, b.purpose())
	if err != nil {
		return 0, err
	}
	defer s.engine.Release(reserved)
	defer b.reset()
	groups := b.lockGroups(nil)
	defer unlockGroups(groups)
	return s.write(func(w *write) error {
		if err := b.stage(w); err != nil {
			return err
		}
		b.settle(w, groups)
		return nil
	})
}

// lockGroups locks the given groups and those that the batch settles in, and returns them all.
func (b *Batch) lockGroups(groups []*Group) []*Group {
	for _, each := range b.settlements {
		if len(groups) == 0 || groups[len(groups)-1] != each.group {
			groups = append(groups, each.group)
		}
	}
	slices.SortFunc(groups, func(x, y *Group) int { return cmp.Compare(x.id, y.id) })
	groups = slices.Compact(groups)
	for _, group := range groups {
		group.mu.Lock()
	}
	return groups
}

func unlockGroups(groups []*Group) {
	for _, group := range groups {
		group.mu.Unlock()
	}
}

// settle changes memory at once, so it must follow all of a write that can fail.
func (b *Batch) settle(w *write, groups []*Group) {
	for _, each := range b.settlements {
		each.group.settle(each.offset, each.count)
		if each.deletes {
			each.group.remove(w)
		}
	}
	for _, group := range groups {
		group.save(w)
		w.urgent = w.urgent || !group.log.options.Async
	}
}

func (b *Batch) stage(w *write) error {
	for _, create := range b.creations {
		if err := create(w); err != nil {
			return err
		}
	}
	// All the messages of a batch arrive at one time.
	now := w.now().Stamp
	for _, each := range b.settlements {
		if err := w.checkOwner(each.group.log); err != nil {
			return err
		}
	}
	w.prefetchIDs(b)
	for index := range b.appends {
		if err := w.checkOwner(b.appends[index].log); err != nil {
			return err
		}
		if err := w.append(&b.appends[index], now); err != nil {
			return err
		}
	}
	w.saveIDs()
	for _, change := range b.changes {
		if err := change(w); err != nil {
			return err
		}
	}
	return nil
}
