// Package replica makes a stream.Store survive its machine. Three or five nodes
// form one group of etcd's raft, whose entries are the leader's Pebble batches.
// It knows nothing of AMQP.
//
// Only the leader has a Store: a new one for each spell of leading, loaded as
// after a restart, and given to [Options].Lead. A ticket of that store is synced
// once a majority has its commit on disk. docs/cluster.md describes how nodes
// found, join and leave a cluster, and docs/format.md what they keep on disk.
//
// A [Node] owns the directory and the listener for as long as it is open. While
// it is a sound member it runs a core, which has the engine, the log and raft.
// Whatever replaces the data, such as a snapshot, stops the core first.
//
// Locks nest in this order: the store's, core.mu, and then the short ones of the
// node, the journal and the queues. No disk or socket is touched under those.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/peer"
)

// minSecretLength, in characters, puts guessing the secret out of reach.
const minSecretLength = 32

// The errors that callers may want to tell apart.
var (
	// ErrUnknownMember is wrapped by an error about a name that no member has.
	ErrUnknownMember = errors.New("no such member")
	// ErrRefused is wrapped by an error about a change that the cluster's state forbids.
	ErrRefused = errors.New("refused")
)

var errNotMember = errors.New("this node is no working member of a cluster")

// Options configure a Node. Version and Dial are optional.
type Options struct {
	// Name is this node's, and is one of Members.
	Name string
	// Members gives the address of each node, by name. Once this node is a
	// member, the stored membership overrides it.
	Members map[string]string
	// Secret is the same on all nodes, and has at least 32 characters.
	Secret string
	// Version is the program's, which other nodes show.
	Version string
	// Store configures the directory and each leader's store. The node logs to its Logger.
	Store stream.Options
	// Listener accepts the connections of other nodes. The node closes it, even if Open fails.
	Listener net.Listener
	// Dial connects to another node; by default, over TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Lead serves from the store until the context ends, and must then return
	// promptly. It is called once for each spell as leader, never twice at a time.
	// In a hand-over the store commits until Lead returns; otherwise its reads,
	// writes and waits fail from then on. The node closes the store. If Lead returns
	// early, the lead is handed on.
	Lead func(ctx context.Context, store *stream.Store)
}

// Node is one member of a cluster, or one that is becoming a member. It is safe for concurrent use.
type Node struct {
	options   Options
	logger    *slog.Logger
	network   *peer.Network
	directory *directory
	forwarded chan net.Conn
	// hasData is set if the directory was a single server's when it was opened.
	hasData bool

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	closing atomic.Bool
	// closed is what a second Close waits for. A sync.Once would stop a simulated clock meanwhile.
	closed chan struct{}
	// stopErr is what stopping the last core gave. It is read once running is done.
	stopErr error

	mu sync.Mutex
	// identity is nil in a directory that is no node's, or that has lost it.
	identity *identity
	core     *core
	// unfit is why the data must be replaced by a copy before the node can be a member.
	unfit   error
	waiting string

	leader        string
	leaderTerm    uint64
	leaderChanged chan struct{}
	elections     int64
	// complained is when each recent complaint was last logged.
	complained map[string]time.Time
}

// Open starts a node. It refuses, and changes nothing in, a directory that is in
// use, another node's, or in a newer format. It waits for other nodes only to ask
// whether a list of under 3 or over 5 names a member. Founding, joining and
// healing go on in the background, and are logged.
func Open(options Options) (*Node, error) {
	if options.Listener == nil {
		return nil, errors.New("a node needs a listener for its peers")
	}
	n, err := newNode(options)
	if err != nil {
		return nil, errors.Join(err, options.Listener.Close())
	}
	first, err := n.openDirectory()
	if err != nil {
		n.stop()
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", options.Store.Dir, err), options.Listener.Close())
	}
	n.running.Go(n.acceptPeers)
	n.running.Go(func() { n.live(first) })
	return n, nil
}

func newNode(options Options) (*Node, error) {
	if length := utf8.RuneCountInString(options.Secret); length < minSecretLength {
		return nil, fmt.Errorf("the cluster secret has %d characters, and needs at least %d", length, minSecretLength)
	}
	if options.Members[options.Name] == "" {
		return nil, fmt.Errorf("this node's name, %q, is not among the cluster's", options.Name)
	}
	network, err := peer.NewNetwork(options.Secret)
	if err != nil {
		return nil, err
	}
	options.Members = maps.Clone(options.Members)
	if options.Dial == nil {
		options.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	n := &Node{
		options:       options,
		logger:        cmp.Or(options.Store.Logger, slog.New(slog.DiscardHandler)),
		network:       network,
		forwarded:     make(chan net.Conn),
		leaderChanged: make(chan struct{}),
		closed:        make(chan struct{}),
		complained:    map[string]time.Time{},
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	return n, nil
}

// Close hands the lead over if this node has it, and stops the node.
func (n *Node) Close() error {
	again := n.closing.Swap(true)
	if again {
		<-n.closed
		return net.ErrClosed
	}
	defer close(n.closed)
	if c := n.currentCore(); c != nil {
		c.resign()
	}
	n.stop()
	_ = n.options.Listener.Close() // its owner may have done so, to stand for a crash
	n.running.Wait()
	return errors.Join(n.stopErr, n.directory.close())
}

func (n *Node) currentCore() *core {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.core
}

// Leader returns the leader's name, or "" if this node knows of none, and a
// channel that is closed when the leader or its term changes. A leader is named
// once it is elected, which is a moment before its Lead is called.
func (n *Node) Leader() (name string, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.leader, n.leaderChanged
}

func (n *Node) setLeader(name string, term uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	elected := name != "" && term != n.leaderTerm
	if name == n.leader && !elected {
		return
	}
	if elected {
		n.leaderTerm = term
		n.elections++
	}
	n.leader = name
	close(n.leaderChanged)
	n.leaderChanged = make(chan struct{})
}

// members returns the newest membership that this node has heard of, or nil.
func (n *Node) members() *membership {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.identity == nil {
		return nil
	}
	return n.identity.Members
}

func (n *Node) member(name string) (member, error) {
	members := n.members()
	if members == nil {
		return member{}, errNotMember
	}
	return members.find(name)
}

// Metadata reads a key of the store's metadata from this node's own copy, which
// may be behind the leader's. It fails while the node has no sound copy.
func (n *Node) Metadata(key string) (value []byte, found bool, err error) {
	c := n.currentCore()
	if c == nil || !c.enter() {
		return nil, false, errNotMember
	}
	defer c.running.Done()
	found, err = c.engine.Get(format.MetadataKey(key), func(stored []byte) error {
		value = append(value, stored...)
		return nil
	})
	return value, found, err
}

const (
	// complaintInterval is how often one complaint is logged while its cause lasts.
	complaintInterval = time.Minute
	// maxComplaints bounds those that are remembered.
	maxComplaints = 64
)

// complain logs something that is found again at every retry.
func (n *Node) complain(level slog.Level, text string, attributes ...any) {
	n.mu.Lock()
	last, known := n.complained[text]
	due := !known || time.Since(last) >= complaintInterval
	if due {
		if len(n.complained) >= maxComplaints {
			clear(n.complained)
		}
		n.complained[text] = time.Now()
	}
	n.mu.Unlock()
	if due {
		n.logger.Log(n.ctx, level, text, attributes...)
	}
}

// sleep waits, and reports whether the context has lasted.
func sleep(ctx context.Context, duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
