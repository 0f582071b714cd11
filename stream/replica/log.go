package replica

import (
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/runnel/runnel/stream/internal/apply"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/journal"
)

const (
	// maxSyncBytes are written before an fsync, so that a backlog is acknowledged as it goes.
	maxSyncBytes = 8 << 20
	// followerApplyPause lets small entries gather on a follower. Nobody waits for
	// them there, and waking for each would compete with the next one's fsync.
	followerApplyPause = 2 * time.Millisecond
	// compactionPause follows a compaction that failed.
	compactionPause = 5 * time.Second
)

// appendWork is what raft wants on disk, and the messages that must wait for that.
type appendWork struct {
	state     journal.State
	entries   []*raftpb.Entry
	responses []*raftpb.Message
	// segmentEnded, if set, asks instead for a new segment, and is closed once there is one.
	segmentEnded chan struct{}
}

func dataBytes(entries []*raftpb.Entry) (total int64) {
	for _, entry := range entries {
		total += int64(len(entry.GetData()))
	}
	return total
}

// writeLog appends to the log. Each fsync covers all that gathered during the
// one before, and the leader's runs beside its followers'.
func (c *core) writeLog() {
	var responses []*raftpb.Message
	var sinceUpkeep int64
	for works := c.appends.take(c.ctx); works != nil; works = c.appends.take(c.ctx) {
		for i, work := range works {
			if err := c.doAppend(work); err != nil {
				c.fail(fmt.Errorf("writing the raft log: %w", err))
				return
			}
			responses = append(responses, work.responses...)
			c.written.Add(dataBytes(work.entries))
			works[i] = appendWork{}
			unsynced := c.journal.Unsynced()
			if i+1 < len(works) && unsynced < maxSyncBytes {
				continue
			}
			if err := c.syncLog(responses); err != nil {
				c.fail(fmt.Errorf("syncing the raft log: %w", err))
				return
			}
			clear(responses)
			responses, sinceUpkeep = responses[:0], sinceUpkeep+unsynced
			if sinceUpkeep >= c.engine.UnitBytes()/2 {
				sinceUpkeep = 0
				c.upkeepDue.raise()
			}
		}
	}
}

func (c *core) doAppend(work appendWork) error {
	if work.segmentEnded == nil {
		return c.journal.Append(work.state, work.entries)
	}
	err := c.journal.EndSegment()
	if err == nil {
		close(work.segmentEnded)
	}
	return err
}

func (c *core) syncLog(responses []*raftpb.Message) error {
	if c.journal.Unsynced() > 0 {
		start := time.Now()
		if err := c.journal.Sync(); err != nil {
			return err
		}
		c.engine.CountSync(time.Since(start))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deliver(responses)
	c.advanceSending(false)
	return nil
}

// applyLog applies what is committed, on every node, and tells the leader's store.
func (c *core) applyLog() {
	for messages := c.applies.take(c.ctx); messages != nil; messages = c.applies.take(c.ctx) {
		compactions := c.applier.Compactions()
		changes, err := c.applyEntries(messages)
		if err != nil {
			c.fail(fmt.Errorf("applying the raft log: %w", err))
			return
		}
		if c.applier.Compactions() != compactions {
			c.compactionDue.raise()
		}
		if idle := c.finishApplying(messages, changes); idle {
			sleep(c.ctx, followerApplyPause)
		}
	}
}

// applyEntries applies the entries as one batch, and returns their changes of membership.
func (c *core) applyEntries(messages []*raftpb.Message) (changes []change, _ error) {
	t, before := c.term.Load(), c.applier.Commit()
	for _, m := range messages {
		entries, err := c.journal.Load(m.Entries)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if t != nil && entry.GetTerm() != t.number {
				// The store must not see another's write, or take it for its own.
				<-t.abandoned
				t = nil
			}
			err := c.applier.Add(entry)
			if errors.Is(err, apply.ErrRefused) {
				c.logger.Error("passed over an entry of the raft log", "index", entry.GetIndex(), "error", err)
				if t != nil {
					t.abandon(err)
				}
				continue
			}
			if err == nil && entry.GetType() == raftpb.EntryConfChange {
				changes, err = appendChange(changes, entry)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	if err := c.applier.Finish(); err != nil {
		return nil, err
	}
	if commit := c.applier.Commit(); t != nil && commit != before {
		t.listener.Applied(commit)
		t.listener.Durable(commit)
	}
	if len(changes) == 0 {
		return nil, nil
	}
	// A member that is told of its removal stops, so no crash may take this node
	// back to a membership that needs its vote.
	return changes, c.engine.Flush()
}

func appendChange(changes []change, entry *raftpb.Entry) ([]change, error) {
	var encoded raftpb.ConfChange
	if err := proto.Unmarshal(entry.GetData(), &encoded); err != nil {
		return nil, err
	}
	result, err := decodeMembership(encoded.GetContext())
	return append(changes, change{encoded.GetType(), encoded.GetNodeId(), result}), err
}

// finishApplying tells raft what has been applied, and reports whether the rest can wait.
func (c *core) finishApplying(messages []*raftpb.Message, changes []change) (idle bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, each := range changes {
		c.raft.ApplyConfChange(&raftpb.ConfChange{Type: &each.kind, NodeId: &each.id})
		c.members = each.result
		c.learn(each.result)
	}
	for _, m := range messages {
		c.deliver(m.Responses)
		last := m.Entries[len(m.Entries)-1]
		c.applied = journal.Position{Index: last.GetIndex(), Term: last.GetTerm()}
	}
	if !c.leads() {
		c.journal.Uncache(c.applied.Index)
	}
	c.advance()
	if len(changes) > 0 || c.throttled > 0 || c.leads() && c.term.Load() == nil {
		c.changed.Broadcast()
	}
	return !c.leads() && c.unappliedBytes() < largeEntryBytes
}

// unappliedBytes counts only what is committed, since the rest cannot be applied before more arrives.
func (c *core) unappliedBytes() int64 {
	return c.journal.BytesAfter(c.applied.Index) - c.journal.BytesAfter(c.state.Commit)
}

// compact repeats the leader's compactions, without which no disk would come back here.
func (c *core) compact() {
	for c.ctx.Err() == nil {
		next, err := apply.NextCompaction(c.engine)
		if err == nil && next == nil {
			c.compactionDue.await(c.ctx)
			continue
		}
		if err == nil {
			err = c.engine.Compact(c.ctx, next.Keys)
		}
		if err == nil {
			err = next.Done(c.engine)
		}
		if err != nil && c.ctx.Err() == nil {
			if !errors.Is(err, engine.ErrNoRoom) {
				c.logger.Error("background work failed", "error", err)
			}
			sleep(c.ctx, compactionPause)
		}
	}
}
