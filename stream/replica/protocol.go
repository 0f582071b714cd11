package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/peer"
)

const (
	// handshakeTimeout bounds a connection's time from dialling to its hello, and
	// the reply to that unless it waits for the cluster.
	handshakeTimeout = 5 * time.Second
	// requestTimeout bounds a change of leader or of members.
	requestTimeout = 15 * time.Second
)

// Every connection begins with a hello from the node that dialled, and a reply.
// The purpose says what follows.
type purpose string

const (
	// purposeControl is followed by pulses, and every raft message but appends.
	// It is apart so that no backlog of entries delays a heartbeat or a vote.
	purposeControl purpose = "control"
	// purposeEntries is followed by appends.
	purposeEntries purpose = "entries"
	// purposeSnapshot is followed by a database's files.
	purposeSnapshot purpose = "snapshot"
	// purposeForward is followed by the bytes of Dial's caller.
	purposeForward purpose = "forward"

	// The rest end with the reply.
	purposeGreet    purpose = "greet"
	purposeJoin     purpose = "join"
	purposeTransfer purpose = "transfer"
	purposeRemove   purpose = "remove"
)

// introduction is what a node says of itself.
type introduction struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Format is the newest stored format that it reads.
	Format int `json:"format"`
	// ID and Members are unset if it has been no member, or has lost the record of that.
	ID      uint64      `json:"id,omitempty"`
	Members *membership `json:"members,omitempty"`
	Leader  string      `json:"leader,omitempty"`
	// Listed is set by a node that has been no member: the names that it would found a cluster with.
	Listed []string `json:"listed,omitempty"`
	// HasData is set if such a node holds a single server's data.
	HasData bool `json:"has_data,omitempty"`
}

type hello struct {
	Purpose purpose      `json:"purpose"`
	From    introduction `json:"from"`
	// To is the member that is meant, for all but greet and join.
	To uint64 `json:"to,omitempty"`
	// Subject is the member that is to join, to lead or to be removed.
	Subject member `json:"subject,omitzero"`
	// Bytes is the size of a snapshot.
	Bytes int64 `json:"bytes,omitempty"`
}

type reply struct {
	From    introduction `json:"from"`
	Failure string       `json:"failure,omitempty"`
	// Unknown and Refused say that the failure wraps ErrUnknownMember or ErrRefused.
	Unknown bool `json:"unknown,omitempty"`
	Refused bool `json:"refused,omitempty"`
}

// pulse is what each member tells each other, a few times a second.
type pulse struct {
	// Version is that of the newest membership that it knows. Members is that, for one that knows less.
	Version uint64      `json:"version"`
	Members *membership `json:"members,omitempty"`
	// Low is set below the limit on free disk, and Paused while it takes no entries for lack of room.
	Low    bool `json:"low,omitempty"`
	Paused bool `json:"paused,omitempty"`
	// Spare is the bytes of disk that it will have free once its log is in tables.
	Spare int64 `json:"spare,omitempty"`
	// Copying is set while it receives a snapshot.
	Copying  bool        `json:"copying,omitempty"`
	Scrubbed scrubStatus `json:"scrubbed,omitzero"`
	// Stopping is set once it should not be handed the lead.
	Stopping bool `json:"stopping,omitempty"`
	// View is set by the leader.
	View *leaderView `json:"view,omitempty"`
}

// leaderView is what only the leader can tell.
type leaderView struct {
	// KeepAfter is the entry after which some member may want the log.
	KeepAfter  uint64 `json:"keep_after"`
	StoreBytes int64  `json:"store_bytes"`
	// Blocked is set while no majority has room.
	Blocked bool `json:"blocked,omitempty"`
	// Lags are the bytes that each member lacks, by ID.
	Lags map[uint64]int64 `json:"lags"`
}

// peerError is a failure that another node reported.
type peerError struct{ reply }

func (e peerError) Error() string { return e.Failure }

func (e peerError) Is(target error) bool {
	return e.Unknown && target == ErrUnknownMember || e.Refused && target == ErrRefused
}

func (i introduction) check() error {
	if i.Members != nil && !i.Members.valid() {
		return fmt.Errorf("%w: its list of members makes no sense", peer.ErrMalformed)
	}
	return nil
}

func (n *Node) introduce() introduction {
	n.mu.Lock()
	defer n.mu.Unlock()
	i := introduction{Name: n.options.Name, Version: n.options.Version, Format: format.Version}
	if n.identity != nil {
		i.ID, i.Members = n.identity.ID, n.identity.Members
	} else if n.unfit == nil {
		i.Listed, i.HasData = slices.Sorted(maps.Keys(n.options.Members)), n.hasData
	}
	if n.core != nil {
		i.Leader = *n.core.leaderName.Load()
	}
	return i
}

// call dials a node and says hello. The reply is valid if it came, even with a failure.
func (n *Node) call(ctx context.Context, address string, h hello) (*peer.Conn, reply, error) {
	connecting, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	raw, err := n.options.Dial(connecting, address)
	if err != nil {
		return nil, reply{}, err
	}
	conn, err := n.network.Client(connecting, raw)
	if err != nil {
		return nil, reply{}, err
	}
	patience := handshakeTimeout
	if h.Purpose == purposeJoin || h.Purpose == purposeTransfer || h.Purpose == purposeRemove {
		patience += requestTimeout
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	h.From = n.introduce()
	r, err := exchange(conn, h)
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, r, err
	}
	_ = conn.SetDeadline(time.Time{})
	return conn, r, nil
}

func exchange(conn *peer.Conn, h hello) (reply, error) {
	if err := peer.WriteNote(conn, h); err != nil {
		return reply{}, err
	}
	return readReply(conn)
}

func readReply(conn io.Reader) (reply, error) {
	r, err := peer.ReadNote[reply](conn)
	if err == nil {
		err = r.From.check()
	}
	if err != nil {
		return reply{}, err
	} else if r.Failure != "" {
		return r, peerError{r}
	}
	return r, nil
}

// ask is call for a purpose that ends with the reply.
func (n *Node) ask(ctx context.Context, address string, h hello) (reply, error) {
	conn, r, err := n.call(ctx, address, h)
	if err == nil {
		_ = conn.Close()
	}
	return r, err
}

// answer replies with an outcome, and reports whether the connection goes on.
func (n *Node) answer(conn *peer.Conn, outcome error) bool {
	r := reply{From: n.introduce(), Unknown: errors.Is(outcome, ErrUnknownMember), Refused: errors.Is(outcome, ErrRefused)}
	if outcome != nil {
		r.Failure = outcome.Error()
	}
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	err := peer.WriteNote(conn, r)
	_ = conn.SetDeadline(time.Time{})
	return err == nil && outcome == nil
}
