package replica

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/apply"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/journal"
)

const (
	// maxAppendsInFlight, of a piece each at most, bound what a follower holds in
	// memory while its disk is busy.
	maxAppendsInFlight = 16
	// maxApplyingBytes of entries are handed to the applier at a time, so that its batch can keep one buffer.
	maxApplyingBytes = apply.PieceBytes
)

// core is a member at work. Raft has no goroutine of its own: whoever has news
// for it takes the lock, steps it, and calls advance, which only fills queues.
// That keeps a commit's path short, and nothing slow ever delays a heartbeat.
type core struct {
	node    *Node
	id      uint64
	logger  *slog.Logger
	engine  *engine.Engine
	journal *journal.Journal
	applier *apply.Applier

	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	appends *queue[appendWork]
	applies *queue[*raftpb.Message]
	// upkeepDue, compactionDue and scrubDue hasten those jobs.
	upkeepDue, compactionDue, scrubDue signal
	// written counts those of taken that are in the log.
	written atomic.Int64
	// leaderName is set even while the cluster is being founded, for those that join.
	leaderName atomic.Pointer[string]
	// term is the spell as leader that has a store, or nil. It changes under mu.
	term atomic.Pointer[term]

	mu sync.Mutex
	// changed is signalled at a leader's every tick, and whenever something that is awaited may have happened.
	changed sync.Cond
	raft    *raft.RawNode
	state   journal.State
	leader  uint64
	// lastIndex is that of the log, with what is not yet written.
	lastIndex uint64
	// applied is the last entry that raft knows to be applied.
	applied journal.Position
	// members are those as of that entry, and have no version before the first
	// snapshot. known may be newer, and has this node in it.
	members, known *membership
	remotes        map[uint64]*remote
	// proposedChange is the term and version of the last membership that this node proposed.
	proposedChange struct{ term, version uint64 }
	// handingOver and resigned keep a new term from starting.
	handingOver, resigned bool
	// throttled counts the readers that wait for the applier.
	throttled int
	// receiving is set while a snapshot arrives, and snapshot is where a whole one ends.
	receiving bool
	snapshot  journal.Position
	room      room
	scrubbed  scrubStatus
	// taken counts the bytes of entries that have been queued for the log.
	taken int64
	// view is the leader's, as last made or heard.
	view leaderView
	// synced is the leader's last entry on disk, and syncedAt when that last moved or held nobody up.
	synced   uint64
	syncedAt time.Time
}

func openCore(n *Node, id *identity) (*core, error) {
	e, log, err := n.directory.openData()
	if err != nil {
		return nil, err
	}
	c := &core{
		node: n, id: id.ID, logger: n.logger, engine: e, journal: log,
		appends: newQueue[appendWork](), applies: newQueue[*raftpb.Message](),
		upkeepDue: newSignal(), compactionDue: newSignal(), scrubDue: newSignal(),
		members: new(membership), known: id.Members, remotes: map[uint64]*remote{},
	}
	c.changed.L = &c.mu
	c.leaderName.Store(new(""))
	if err := c.load(); err != nil {
		return nil, errors.Join(err, c.close())
	}
	c.ctx, c.stop = context.WithCancelCause(n.ctx)
	return c, nil
}

func (c *core) load() error {
	stored, err := apply.Members(c.engine)
	if err == nil && stored != nil {
		c.members, err = decodeMembership(stored)
	}
	if err != nil {
		return err
	}
	c.applier, err = apply.New(c.engine)
	if err != nil {
		return err
	}
	if err := errors.Join(c.node.directory.removeIncoming(), c.journal.Resume(c.engine.UnitBytes())); err != nil {
		return err
	}
	c.applied, c.lastIndex, c.state = c.applier.Position(), c.journal.Last().Index, c.journal.State()
	c.state.Commit = max(c.state.Commit, c.applied.Index)
	c.room = c.measureRoom()
	c.raft, err = raft.NewRawNode(&raft.Config{
		ID:                        c.id,
		ElectionTick:              electionTicks,
		HeartbeatTick:             1,
		Storage:                   storage{c.journal, c},
		Applied:                   c.applied.Index,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             apply.PieceBytes,
		MaxCommittedSizePerReady:  maxApplyingBytes,
		MaxInflightMsgs:           maxAppendsInFlight,
		CheckQuorum:               true,
		PreVote:                   true,
		DisableProposalForwarding: true,
		StepDownOnRemoval:         true,
		Logger:                    raftLogger{c.logger},
	})
	return err
}

// run works until something stops the core, and returns what that was.
func (c *core) run() error {
	stopAtDamage := func() {
		if damage := c.engine.Health().Damage; damage != nil {
			c.stop(damage)
		}
	}
	stopWatching := c.engine.WatchHealth(stopAtDamage)
	defer stopWatching()
	stopAtDamage() // Only the first finding is announced, and a compaction may have made it while the engine was opening.
	c.mu.Lock()
	c.connectRemotes()
	c.learn(c.members)
	c.advance()
	c.mu.Unlock()
	for _, job := range []func(){c.writeLog, c.applyLog, c.compact, c.scrubWhenAsked, c.tickUntilStopped, c.keepUp, c.limitAside, c.leadWhenElected} {
		c.running.Go(job)
	}
	c.running.Go(func() { c.hastenElection(raft.None) })

	<-c.ctx.Done()
	c.mu.Lock() // from here on, enter refuses
	c.changed.Broadcast()
	c.mu.Unlock()
	c.node.setLeader("", 0)
	c.running.Wait()
	if damage := c.engine.Health().Damage; damage != nil {
		return damage
	}
	return context.Cause(c.ctx)
}

func (c *core) close() error { return errors.Join(c.journal.Close(), c.engine.Close()) }

// enter lets another's goroutine use the core, until it calls running.Done.
func (c *core) enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.running.Add(1)
	return true
}

// spawn runs a job that the core waits for. The caller holds mu.
func (c *core) spawn(job func()) {
	if c.ctx.Err() == nil {
		c.running.Go(job)
	}
}

// fail stops the core at damage. Any other failure of the disk ends the process.
func (c *core) fail(err error) {
	if !errors.Is(c.engine.Inspect(err), stream.ErrDamaged) {
		c.engine.Options().Fatal(err)
	}
}

// await waits, with mu held, until a condition holds. It reports false if the
// context ends first, or the core stops.
func (c *core) await(ctx context.Context, condition func() bool) bool {
	stopWatching := context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Broadcast()
	})
	defer stopWatching()
	for c.ctx.Err() == nil {
		if condition() {
			return true
		} else if ctx.Err() != nil {
			break
		}
		c.changed.Wait()
	}
	return false
}

func (c *core) leads() bool { return c.leader == c.id }

// advance passes on all that raft wants done. The caller holds mu.
func (c *core) advance() { c.advanceSending(true) }

// advanceSending can leave out the appends that carry only a new commit index.
// Followers serve nobody, so they may as well learn it from the next entry or
// heartbeat, which halves the messages for a commit.
func (c *core) advanceSending(emptyAppends bool) {
	for c.raft.HasReady() {
		ready := c.raft.Ready()
		before := c.state
		if hard := ready.HardState; !raft.IsEmptyHardState(hard) {
			c.state = journal.State{Term: hard.GetTerm(), Vote: hard.GetVote(), Commit: hard.GetCommit()}
		}
		if count := len(ready.Entries); count > 0 {
			c.lastIndex = ready.Entries[count-1].GetIndex()
			c.taken += dataBytes(ready.Entries)
		}
		if ready.SoftState != nil {
			c.leader = ready.Lead
		}
		if ready.SoftState != nil || c.state.Term != before.Term {
			c.leaderChanged()
		}
		// Go runs first the goroutine that it woke last. Raft lists what goes to peers,
		// then to the log, then to the engine, which is the order of their urgency.
		local := slices.IndexFunc(ready.Messages, func(m *raftpb.Message) bool { return raft.IsLocalMsgTarget(m.GetTo()) })
		if local < 0 {
			local = len(ready.Messages)
		}
		for _, m := range slices.Backward(ready.Messages[local:]) {
			if m.GetType() == raftpb.MsgStorageApply {
				c.applies.add(m)
			} else if len(m.Entries)+len(m.Responses) > 0 || c.state.Term != before.Term || c.state.Vote != before.Vote {
				c.appends.add(appendWork{state: c.state, entries: m.Entries, responses: m.Responses})
			}
		}
		for _, m := range ready.Messages[:local] {
			if emptyAppends || m.GetType() != raftpb.MsgApp || len(m.Entries) > 0 {
				c.send(m)
			}
		}
		if t := c.term.Load(); t != nil {
			t.proposeIfDue()
		}
	}
}

// deliver hands out the responses that waited for the disk. The caller holds mu, and then advances.
func (c *core) deliver(responses []*raftpb.Message) {
	for _, m := range responses {
		if m.GetTo() == c.id {
			_ = c.raft.Step(m) // it refuses only those of a member that has been removed
		} else {
			c.send(m)
		}
	}
}
