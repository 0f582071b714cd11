package replica

// A unit is the engine's: 16 MiB, or less on a volume under 1 GiB.
const (
	// reserveUnits is what a node's own work may need: its memtables and a compaction.
	reserveUnits = 14

	// absentLogUnits, and a share of the store's size, are kept of the log for a
	// member that is away. Both fit the bound on a directory at rest.
	absentLogUnits = 4
	absentLogShare = 8
	// catchingUpLogBytes, or the store's size, are kept for one that is getting
	// there. Beyond that, a new snapshot is less to send.
	catchingUpLogBytes = 2 << 30
	// maxLogBytes bounds the time that a start takes to read the log, and
	// maxLogEntries the memory of its index.
	maxLogBytes   = 8 << 30
	maxLogEntries = 1 << 20
)

// room is a node's disk, in bytes, at one moment.
type room struct {
	// free is the volume's, and limit the least that is healthy. Both are zero if the file system cannot tell.
	free, limit int64
	// low is the only state that counts towards blocking publishers. A member that
	// is low goes on following, since what frees its disk comes through the log.
	low              bool
	unit, store, log int64
	// refusing is set if the engine has no room for new messages.
	refusing bool
	// flushed is the last entry that is in the store's tables, and unflushed the log after that.
	flushed   uint64
	unflushed int64
	// written is how much of all that the core has taken was in the log.
	written int64
}

func (r room) unknown() bool { return r.free == 0 && r.limit == 0 && !r.low }

func (r room) reserve() int64 { return min(r.limit, reserveUnits*r.unit) }

func (r room) spare() int64 { return r.free - r.unflushed }

// tight is when a leader hands over, if another has room.
func (r room) tight() bool { return r.refusing || r.free < r.reserve() }

// pauses reports whether a follower that has taken so many bytes takes no more.
// While publishers are blocked it goes further, since it may be needed for acks
// and trims to commit.
func (r room) pauses(taken int64, blocked bool) bool {
	floor := r.reserve() / 2
	if blocked {
		floor = r.reserve() / 8
	}
	// An entry reaches the disk twice: in the log, and then in a table.
	return !r.unknown() && r.spare()-2*(taken-r.written) < floor
}

// fits reports whether a snapshot can arrive beside the data that is here.
func (r room) fits(bytes int64) bool { return r.unknown() || r.free-bytes >= r.reserve()/2 }

// fitsInstead reports whether a copy would fit, with room to spare, in place of that data.
func (r room) fitsInstead(bytes int64) bool { return r.free+r.store+r.log-bytes >= 2*r.reserve() }

// logBytes is the most of the log to keep for another member. Keeping it never makes this node low.
func (r room) logBytes(catchingUp bool) int64 {
	wanted := absentLogUnits*r.unit + r.store/absentLogShare
	if catchingUp {
		wanted = max(catchingUpLogBytes, r.store)
	}
	if r.low {
		wanted = min(wanted, absentLogUnits*r.unit, r.free-2*r.reserve())
	} else if !r.unknown() {
		wanted = min(wanted, r.log+r.free-r.limit-r.reserve())
	}
	return max(0, min(wanted, maxLogBytes))
}
