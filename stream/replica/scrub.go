package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/apply"
)

// A scrub reaches the nodes as data: the store sets ScrubCommit in its counters.
// Each node that finds a number there other than the one in its NODE file scrubs
// its own files, whenever that is, and then tells the leader in its pulse.

const (
	// scrubRetryPause follows a scrub that failed.
	scrubRetryPause = 5 * time.Second
	// cutPause parts the tries to cut the log, while entries are applied and members catch up.
	cutPause = 20 * time.Millisecond
)

// scrubStatus is how far a node has got with scrubbing.
type scrubStatus struct {
	// Done is the ScrubCommit that it has scrubbed for.
	Done uint64 `json:"done,omitempty"`
	// Failure is why its last try failed, if it did.
	Failure string `json:"failure,omitempty"`
}

// AwaitScrubbed is that of commit.Scrubber. It waits for all the nodes that can
// scrub, and then names the rest.
func (t *term) AwaitScrubbed(ctx context.Context, number uint64) error {
	c := t.core
	c.scrubDue.raise()
	c.mu.Lock()
	defer c.mu.Unlock()
	var unable []string
	settled := c.await(ctx, func() bool {
		var busy bool
		unable, busy = c.checkScrubs(number)
		return !busy
	})
	if !settled {
		return stream.ErrClosed
	}
	if len(unable) == 0 {
		return nil
	}
	slices.Sort(unable)
	return fmt.Errorf("%w: %s; the other nodes are scrubbed", stream.ErrNodeUnavailable, strings.Join(unable, "; "))
}

// checkScrubs says which nodes cannot scrub for now, and whether any is still at work.
func (c *core) checkScrubs(number uint64) (unable []string, busy bool) {
	note := func(name string, status scrubStatus, obstacle string) {
		switch {
		case status.Done == number:
		case obstacle != "":
			unable = append(unable, fmt.Sprintf("node %s %s", name, obstacle))
		case status.Failure != "":
			unable = append(unable, fmt.Sprintf("node %s has failed (%s), and keeps trying", name, status.Failure))
		default:
			busy = true
		}
	}
	note(c.node.options.Name, c.scrubbed, "")
	for _, r := range c.remotes {
		obstacle := ""
		if r.down() {
			obstacle = "is down, and scrubs when it returns"
		} else if r.pulse.Paused {
			obstacle = "is short of disk, and scrubs when it has room"
		}
		note(r.Name, r.pulse.Scrubbed, obstacle)
	}
	return unable, busy
}

// scrubWhenAsked scrubs this node's files whenever the data asks for that.
func (c *core) scrubWhenAsked() {
	for c.ctx.Err() == nil {
		counters, err := c.engine.Counters()
		if err == nil && counters.ScrubCommit != 0 && counters.ScrubCommit != c.node.currentIdentity().Scrubbed {
			err = c.scrub(counters.ScrubCommit)
		}
		if c.ctx.Err() != nil {
			return
		}
		status, pause := scrubStatus{Done: counters.ScrubCommit}, upkeepInterval
		if err != nil {
			c.node.complain(slog.LevelError, "this node could not scrub its files", "error", err)
			status, pause = scrubStatus{Failure: err.Error()}, scrubRetryPause
		}
		c.reportScrub(status)
		waiting, cancel := context.WithTimeout(c.ctx, pause)
		c.scrubDue.await(waiting)
		cancel()
	}
}

func (c *core) reportScrub(status scrubStatus) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if status != c.scrubbed {
		c.scrubbed = status
		c.sendPulses()
		c.changed.Broadcast()
	}
}

func (c *core) scrub(number uint64) error {
	c.reportScrub(scrubStatus{})
	if err := c.engine.Scrub(c.ctx); err != nil {
		return err
	}
	if err := c.replaceLog(); err != nil {
		return err
	}
	// A snapshot on its way may be older than the scrub. If it arrives, the next core starts again.
	for c.isReceiving() {
		if !sleep(c.ctx, upkeepInterval) {
			return c.ctx.Err()
		}
	}
	if err := errors.Join(c.node.directory.removeAside(), c.node.directory.sync()); err != nil {
		return err
	}
	c.node.setScrubbed(number)
	c.upkeepDue.raise() // which saves that
	return nil
}

func (c *core) isReceiving() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.receiving
}

// replaceLog removes every segment that the raft log has now. A member that is
// not working, and lacks some of their entries, will need a snapshot.
func (c *core) replaceLog() error {
	ended := make(chan struct{})
	_, last := c.journal.Segments()
	c.appends.add(appendWork{segmentEnded: ended})
	select {
	case <-ended:
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
	for {
		if err := c.cutAllThatCanGo(); err != nil {
			return err
		}
		if first, _ := c.journal.Segments(); first > last {
			return nil
		}
		if !sleep(c.ctx, cutPause) {
			return c.ctx.Err()
		}
	}
}

func (c *core) cutAllThatCanGo() error {
	c.mu.Lock()
	index := c.applied.Index
	if c.leads() {
		c.followProgress()
		for _, r := range c.remotes {
			if r.working() {
				index = min(index, r.match)
			}
		}
	}
	c.mu.Unlock()
	flushed, err := apply.FlushedPosition(c.engine)
	if err == nil && flushed.Index < index {
		err = c.engine.Flush()
	}
	if err == nil {
		// The engine stays short of the index while it has only some pieces of a long write.
		flushed, err = apply.FlushedPosition(c.engine)
	}
	if err != nil {
		return err
	}
	return c.journal.Cut(min(index, flushed.Index))
}

// setScrubbed notes a finished scrub, in memory.
func (n *Node) setScrubbed(number uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	changed := *n.identity
	changed.Scrubbed = number
	n.identity = &changed
}
