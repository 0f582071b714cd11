package engine

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/runnel/runnel/stream/internal/format"
)

// ErrNoRoom refuses work that would take the disk that more urgent work needs.
var ErrNoRoom = errors.New("not enough free disk space")

const (
	defaultDiskFreeLimit = 1 << 30
	// smallVolumeShare is the fraction of a small volume that the default limit keeps free.
	smallVolumeShare = 10

	// A unit is the size of a memtable. All that the engine needs for itself is in
	// proportion to it, so a small volume gets a small one.
	maxUnitBytes   = 16 << 20
	minUnitBytes   = 1 << 20
	unitsPerVolume = 64
	maxTableBytes  = format.SegmentBytes / 2

	// writeCopies is how often a write reaches the disk: in a log, and then in a table.
	writeCopies = 2
)

// Purpose is what disk is wanted for. The less urgent it is, the more it must leave free.
type Purpose int

// The purposes. Small writes, such as acks and deletions, need none: they are
// never refused, and live on what the first leaves.
const (
	// compactingLittle is writing the start of a table. It may go further than the
	// rest, so that small keys are still merged, and level 0 does not stall acks.
	compactingLittle Purpose = iota
	compacting
	// Moving is storing messages again, so that their old copies can go.
	Moving
	// Adding is storing new messages.
	Adding
	// staying is doing nothing. Without the room for that, the disk is low.
	staying
)

// leaves is the room that each purpose must leave, in units. The fixed part is
// for the manifest and small writes. The rest is for compacting,
// which writes before it deletes, and never needs more than the store's size.
var leaves = [...]struct{ fixed, forCompacting int64 }{
	compactingLittle: {2, 0},
	compacting:       {3, 0},
	Moving:           {4, 5},
	Adding:           {4, 8},
	staying:          {6, 8},
}

// room reckons the disk that is free and not spoken for. It asks the file system
// only when told to, or before refusing, and meanwhile counts the engine's own
// writes. It takes no lock for a write that clearly fits.
type room struct {
	usage func() (vfs.DiskUsage, error)
	// givenLimit is Options.DiskFreeLimit.
	givenLimit int64
	// total is the size of the volume when the engine opened, or 0 if that is unknown.
	total, unit int64

	// charged totals all the disk that writes have taken or will take. A
	// measurement moves base, so base less charged is what is spare now.
	base, charged atomic.Int64
	reserved      atomic.Int64
	// unflushed is about how much is applied and not yet in tables, and stored
	// how much the engine holds in all.
	unflushed, stored atomic.Int64
	// smallKeys is the size of the tables that hold no payloads.
	smallKeys       atomic.Int64
	measuringTables sync.Mutex
	// refused is set when there was not enough.
	refused atomic.Bool

	measuring   sync.Mutex
	free, limit atomic.Int64
}

func newRoom(options Options) *room {
	usage := func() (vfs.DiskUsage, error) { return options.FS.GetDiskUsage(options.Dir) }
	return &room{usage: usage, givenLimit: options.DiskFreeLimit, unit: maxUnitBytes}
}

// fitToVolume chooses the unit. It comes once the directory exists, before Pebble opens.
func (r *room) fitToVolume() {
	usage, err := r.usage()
	if err == nil && usage.TotalBytes > 0 {
		r.total = int64(min(usage.TotalBytes, math.MaxInt64))
		r.unit = max(minUnitBytes, min(r.total/unitsPerVolume, maxUnitBytes))
	}
	r.measure()
}

// tableBytes is the size that tables are cut to. A compaction rewrites whole ones.
func (r *room) tableBytes() int64 {
	if r.total == 0 {
		return maxTableBytes
	}
	return max(r.unit, min(r.total/unitsPerVolume, maxTableBytes))
}

// guarded is false if the volume's size is unknown, or too small to keep room in.
func (r *room) guarded() bool { return r.total >= unitsPerVolume*minUnitBytes }

// measure asks the file system. While that cannot tell, the last answer stands.
func (r *room) measure() {
	r.measuring.Lock()
	defer r.measuring.Unlock()
	// A write or a flush that ends between these readings is counted twice, never not at all.
	charged := r.charged.Load()
	owed := writeCopies * r.unflushed.Load()
	usage, err := r.usage()
	if err == nil {
		limit := r.givenLimit
		if limit == 0 {
			limit = min(defaultDiskFreeLimit, int64(usage.TotalBytes/smallVolumeShare))
		}
		r.free.Store(int64(min(usage.AvailBytes, math.MaxInt64/2)))
		r.limit.Store(limit)
	}
	r.base.Store(r.free.Load() - owed + charged)
}

func (r *room) spare() int64 { return r.base.Load() - r.charged.Load() - r.reserved.Load() }

// needed is the room that a purpose must leave.
func (r *room) needed(purpose Purpose) int64 {
	if !r.guarded() {
		return 0
	}
	units := leaves[purpose]
	if units.forCompacting == 0 {
		return units.fixed * r.unit
	}
	// Payloads are compacted in pieces. Small keys overlap, so if Pebble is behind
	// with them, one compaction may take all that level 0 can hold.
	overlapping := min(r.smallKeys.Load(), levelZeroStallDepth*r.unit)
	return units.fixed*r.unit + min(units.forCompacting*r.unit+overlapping, r.stored.Load())
}

func (r *room) allows(purpose Purpose) bool {
	return !r.guarded() || r.spare() >= r.needed(purpose)
}

// low reports whether the last measurement calls for publishers to stop.
func (r *room) low() bool { return r.free.Load() < r.limit.Load() || !r.allows(staying) }

// leastFree is the free space at which the disk counts as low, if nothing awaits flushing.
func (r *room) leastFree() int64 { return max(r.limit.Load(), r.needed(staying)) }

// reserve sets bytes of disk aside, if that leaves enough.
func (r *room) reserve(bytes int64, purpose Purpose) bool {
	r.reserved.Add(bytes)
	if r.allows(purpose) {
		return true
	}
	r.measure()
	if r.allows(purpose) {
		return true
	}
	r.reserved.Add(-bytes)
	r.refused.Store(true)
	return false
}

// take is reserve for bytes that are written at once.
func (r *room) take(bytes int64, purpose Purpose) bool {
	if !r.reserve(bytes, purpose) {
		return false
	}
	r.charged.Add(bytes)
	r.reserved.Add(-bytes)
	return true
}

func (r *room) noteApplied(bytes int64) {
	r.unflushed.Add(bytes)
	r.stored.Add(bytes)
	r.charged.Add(writeCopies * bytes)
}

func (r *room) noteFlushed(flush pebble.FlushInfo) {
	if flush.Err != nil {
		return
	}
	for _, table := range flush.Output {
		if format.Kind(table.Smallest.UserKey[0]) != format.KindPayload {
			r.smallKeys.Add(int64(table.Size))
		}
	}
	// Memtables are a little larger than what was applied to them.
	bytes := int64(flush.InputBytes)
	for {
		before := r.unflushed.Load()
		if r.unflushed.CompareAndSwap(before, max(0, before-bytes)) {
			return
		}
	}
}

// Reserve sets aside the disk for a write of that size, or returns ErrNoRoom.
// Release must follow once the write is applied or given up. It allows for one
// copy in a log, whether that is Pebble's or the owner's.
func (e *Engine) Reserve(bytes int, purpose Purpose) error {
	if !e.room.reserve(writeCopies*int64(bytes), purpose) {
		return ErrNoRoom
	}
	return nil
}

// Release ends a reservation. Apply does its own counting.
func (e *Engine) Release(bytes int) { e.room.reserved.Add(-writeCopies * int64(bytes)) }

// UnitBytes is the size of a memtable: 16 MiB, or less on a volume under 1 GiB.
// Whatever else takes disk for a while, such as a log's segments, should be in proportion.
func (e *Engine) UnitBytes() int64 { return e.room.unit }

// MeasureDisk reads the volume's free space, and reports whether it is below the
// limit, or below what the engine keeps for its own work. The owner must call it
// about twice a second, since it also resumes compactions that had no room.
func (e *Engine) MeasureDisk() (low bool) {
	e.room.measure()
	if e.db != nil {
		e.measureTables()
		e.gate.resumeIfDue()
	}
	return e.room.low()
}

// measureTables corrects the sizes that writes only add to. It subtracts what
// has gone, so as to lose no addition that is made meanwhile.
func (e *Engine) measureTables() {
	r := e.room
	r.measuringTables.Lock()
	defer r.measuringTables.Unlock()
	stored, smallKeys := r.stored.Load(), r.smallKeys.Load()
	r.stored.Add(r.unflushed.Load() + e.db.Metrics().Total().TablesSize - stored)
	if now, err := e.TableBytes(format.SmallKeys()); err == nil {
		r.smallKeys.Add(now - smallKeys)
	}
}

// ShortOfRoom reports whether the disk is low, or has been refused to something
// since the last call. Disk is then worth giving back at a higher price.
func (e *Engine) ShortOfRoom() bool { return e.room.refused.Swap(false) || e.room.low() }
