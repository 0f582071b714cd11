package replica

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/runnel/runnel/stream/internal/apply"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/peer"
)

const (
	// upkeepInterval is how often the disk is measured and the log is cut.
	upkeepInterval = 250 * time.Millisecond
	// pulseTicks is how often a pulse is sent. That is apart from the upkeep, which waits for the disk.
	pulseTicks = 3
	// stalledAfter is how long the log is kept for a member that makes no progress,
	// as if it did. It is well within the minute in which disk must come back.
	stalledAfter = 30 * time.Second
	// pausedTime is how long a follower waits for room before it looks for another way.
	pausedTime = 10 * time.Second
)

// keepUp does the periodic work that touches the disk.
func (c *core) keepUp() {
	var marked time.Time
	unpaused := time.Now()
	for c.ctx.Err() == nil {
		measured := c.measureRoom()
		keepAfter, paused := c.actOnRoom(measured, time.Since(unpaused))
		if !paused {
			unpaused = time.Now()
		}
		err := c.tidyDisk(measured, keepAfter)
		if err == nil && time.Since(marked) >= 2*upkeepInterval {
			marked, err = time.Now(), c.journal.SyncMark()
		}
		if err != nil {
			c.fail(fmt.Errorf("tending the raft log: %w", err))
			return
		}
		pause, cancel := context.WithTimeout(c.ctx, upkeepInterval)
		c.upkeepDue.await(pause)
		cancel()
	}
}

func (c *core) measureRoom() room {
	// In this order, what moves meanwhile is counted twice rather than not at all.
	r := room{written: c.written.Load(), unit: c.engine.UnitBytes()}
	flushed, _ := apply.FlushedPosition(c.engine) // damage stops the core
	r.flushed, r.unflushed = flushed.Index, c.journal.BytesAfter(flushed.Index)
	r.low = c.engine.MeasureDisk()
	if r.low {
		r.refusing = c.engine.Reserve(0, engine.Adding) != nil
	}
	metrics := c.engine.Metrics()
	r.free, r.limit, r.store, r.log = metrics.DiskFreeBytes, metrics.DiskFreeLimit, c.engine.DiskBytes(), c.journal.BytesAfter(0)
	return r
}

// actOnRoom returns the entry after which the log must be kept, and whether this node takes no entries.
func (c *core) actOnRoom(measured room, pausedFor time.Duration) (keepAfter uint64, paused bool) {
	c.mu.Lock()
	wasLow := c.room.low
	c.room = measured
	leads, paused := c.leads(), c.paused()
	if leads {
		c.view = c.makeView()
		if measured.tight() && !c.handingOver && c.hasMoreRoom(c.successor()) {
			c.spawn(func() { c.handOverToAny() })
		}
	}
	if paused && pausedFor >= pausedTime {
		c.replaceIfThatFits(c.view.StoreBytes)
	}
	keepAfter = max(c.view.KeepAfter, c.journal.Within(measured.logBytes(true)), c.lastIndex-min(c.lastIndex, maxLogEntries))
	keepAfter = min(keepAfter, c.applied.Index)
	blocked := leads && c.view.Blocked
	if measured.low != wasLow {
		c.sendPulses()
	}
	c.mu.Unlock()

	if leads {
		c.engine.SetLowDisk(blocked)
	}
	if paused {
		c.node.complain(slog.LevelError, "the disk is nearly full: this node takes no entries until it has room", "free_bytes", measured.free)
	} else if measured.low && !blocked {
		c.node.complain(slog.LevelWarn, "free disk space is low on this node", "free_bytes", measured.free, "limit_bytes", measured.limit)
	}
	return keepAfter, paused
}

// hasMoreRoom reports whether a member, which may be nil, would be clearly better
// off as the leader. Disks of one size fill together, and passing the lead round
// among them would only close every client's connection.
func (c *core) hasMoreRoom(r *remote) bool {
	if r == nil || r.pulse.Low {
		return false
	}
	lacking := 2 * c.journal.BytesAfter(r.match) // in its log, and then in a table
	return r.pulse.Spare-lacking >= c.room.spare()+c.room.reserve()/2
}

func (c *core) tidyDisk(measured room, keepAfter uint64) error {
	if err := c.node.saveIdentity(); err != nil {
		return err
	}
	if measured.tight() {
		if err := c.node.directory.removeAside(); err != nil {
			return err
		}
	}
	return c.journal.Cut(min(keepAfter, measured.flushed))
}

func (c *core) paused() bool { return !c.leads() && c.room.pauses(c.taken, c.view.Blocked) }

// blocked reports whether publishers must wait. The leader writes all that they
// send, so its own disk can block them until it has handed over.
func (c *core) blocked() bool {
	return c.room.pauses(c.taken, false) || !c.members.majority(func(id uint64) bool {
		if id == c.id {
			return !c.room.low
		}
		return !c.down(id) && !c.remotes[id].pulse.Low
	})
}

// replaceIfThatFits gives up this node's data, as if it were damaged, if only then is there room for the cluster's.
func (c *core) replaceIfThatFits(storeBytes int64) {
	others := c.members.Version > 0 && c.members.majority(func(id uint64) bool { return id != c.id && c.working(id) })
	if others && storeBytes > 0 && c.room.fitsInstead(storeBytes) {
		c.stop(errNoRoom)
	}
}

func (c *core) makeView() leaderView {
	c.followProgress()
	view := leaderView{KeepAfter: c.lastIndex, StoreBytes: c.room.store, Blocked: c.blocked(), Lags: map[uint64]int64{}}
	for id, r := range c.remotes {
		allowed := c.room.logBytes(time.Since(r.progressed) < stalledAfter)
		view.KeepAfter = min(view.KeepAfter, max(r.match, c.journal.Within(allowed)))
		view.Lags[id] = c.journal.BytesAfter(r.match)
		if r.match < c.journal.Base().Index {
			view.Lags[id] += c.room.store
		}
	}
	return view
}

func (c *core) sendPulses() {
	for _, r := range c.remotes {
		c.sendPulse(r)
	}
}

func (c *core) sendPulse(r *remote) {
	p := pulse{Version: c.known.Version, Low: c.room.low, Paused: c.paused(), Spare: c.room.spare(), Copying: c.receiving, Stopping: c.resigned, Scrubbed: c.scrubbed}
	if r.pulse.Version < p.Version {
		p.Members = c.known
	}
	if c.leads() && c.view.Lags != nil {
		p.View = &c.view
	}
	encoded, _ := json.Marshal(p) // it has only strings and integers
	r.control.send(peer.Frame{Note: encoded})
}
