// Package broker is the server without its protocols: vhosts, exchanges, queues,
// users and policies over a stream store. Clients act through a [Session], which
// checks permissions, so AMQP and HTTP enforce the same ones.
//
// Locks nest in this order: a dispatcher's deadLettering, Broker.settling, Broker.bulk, Broker.importing,
// Broker.mu, VHost.mu, Queue.mu, a dispatcher's mu, and then the store's. From Broker.mu on, none
// is held while waiting for an fsync. A large transaction keeps the earlier ones until it has its turn.
package broker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/stream"
)

// Limits that bound memory, well above real use.
const (
	// MaxQueues counts a vhost's queues and streams together.
	MaxQueues    = 5_000_000
	MaxExchanges = 5_000_000
	MaxBindings  = 10_000_000
	// MaxGroups is for one stream.
	MaxGroups = 10_000
	// MaxMembers is the consumers of one group or ordinary queue. Joining and leaving take time in proportion.
	MaxMembers = 10_000
)

// DefaultVHost is the vhost that a new server has.
const DefaultVHost = "/"

// Options configure a Broker.
type Options struct {
	Logger *slog.Logger
	// DefaultUser and DefaultPassword make the first administrator of a new
	// store. By default that is guest, with the password guest. A
	// DefaultUser that is named is also made in a store that has no user left.
	DefaultUser, DefaultPassword string
	// Tokens and CertificateLogin allow those kinds of login, besides passwords.
	Tokens           *auth.Tokens
	CertificateLogin bool
}

// Counters count messages since the broker was opened.
type Counters struct {
	Published, Confirmed, Delivered, Redelivered, Acked atomic.Int64
	// Unroutable counts those that had no route when published or dead-lettered, and
	// UnroutableWhenDue those that had none at the end of their delay.
	Unroutable, UnroutableWhenDue atomic.Int64
	Retried, DeadLettered         atomic.Int64
}

// Broker is safe for concurrent use.
type Broker struct {
	// Auth checks logins against the broker's users.
	Auth     *auth.Authenticator
	Counters Counters

	store  *stream.Store
	logger *slog.Logger
	opened time.Time
	scans  *semaphore.Weighted
	large  largeCommits

	// importing is held to read for each change of topology or access, and to write for
	// an import, which may therefore read what the other locks guard without them.
	importing    sync.RWMutex
	declarations declarations

	mu       sync.RWMutex
	vhosts   map[string]*VHost
	users    map[string]*auth.User
	sessions map[*Session]struct{}
	// clusterName is empty unless an administrator has given one.
	clusterName string

	// lastChange is the ticket of the latest change of topology or access.
	lastChange atomic.Uint64
	// lastErasure is the ticket of the latest erasure. It changes under bulk.
	lastErasure atomic.Uint64
	replies     memory.Replies

	// settling is held to read from when a message is chosen to be settled in a batch
	// until that is committed, and to write while a group forgets what is unsettled.
	settling jobLock
	// bulk is held while a move or a large transaction is in memory. The store
	// takes one write at a time anyway, so more of them would only use memory.
	// An erasure holds it to know that no message is on its way.
	bulk jobLock

	// spawning keeps background work from starting once stop has been called.
	spawning   sync.RWMutex
	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open loads a broker from a store, or sets one up in an empty store.
func Open(store *stream.Store, options Options) (*Broker, error) {
	b := &Broker{
		store: store, logger: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)), opened: time.Now(), scans: semaphore.NewWeighted(int64(MaxScans())),
		vhosts: map[string]*VHost{}, users: map[string]*auth.User{}, sessions: map[*Session]struct{}{},
	}
	b.large.init()
	b.Auth = auth.New(auth.Options{
		FindUser: b.userOrNil, Logger: b.logger, MaxHashes: max(1, Cores()/2), Tokens: options.Tokens, Certificates: options.CertificateLogin,
	})
	b.running, b.stop = context.WithCancel(context.Background())
	var unfinished unfinishedImport
	wasSetUp, err := b.load(&unfinished)
	if err == nil && len(b.users) == 0 && (!wasSetUp || options.DefaultUser != "") {
		err = b.setUp(options)
	}
	if err == nil {
		err = b.adoptOrphans()
	}
	var loaded []Snapshot[*Queue] // those that an import adds start by themselves
	for _, v := range b.VHosts() {
		loaded = append(loaded, v.QueueSnapshot())
	}
	if err == nil {
		err = b.finishImport(&unfinished)
	}
	if err != nil {
		b.Stop()
		return nil, fmt.Errorf("loading the topology: %w", err)
	}
	for _, queues := range loaded {
		for q := range queues.All {
			q.start()
		}
	}
	b.spawn(b.releaseDelayed)
	return b, nil
}

func (b *Broker) setUp(options Options) error {
	name := cmp.Or(options.DefaultUser, auth.Guest)
	password, err := b.Auth.HashPassword(cmp.Or(options.DefaultPassword, auth.Guest))
	if err != nil {
		return err
	}
	everything, err := auth.NewPermission(".*", ".*", ".*")
	if err != nil {
		return err
	}
	return b.change(&b.mu, func(c *change) error {
		b.nameCluster(c, b.clusterName)
		b.ensureVHost(c, DefaultVHost)
		b.putUser(c, &auth.User{Name: name, Password: password, Tags: []string{auth.Administrator}, Permissions: map[string]*auth.Permission{DefaultVHost: everything}})
		return nil
	})
}

// Stop ends background work and waits for it. Sessions may still be closed
// afterwards, and their closing then deletes nothing: a stop is not a client leaving.
func (b *Broker) Stop() {
	b.spawning.Lock()
	b.stop()
	b.spawning.Unlock()
	b.background.Wait()
	for _, v := range b.VHosts() {
		for q := range v.ActiveQueues().All {
			q.stop()
		}
	}
}

func (b *Broker) stopped() bool { return b.running.Err() != nil }

// uptime is a clock that never steps.
func (b *Broker) uptime() time.Duration { return time.Since(b.opened) }

// spawn runs work in the background, unless the broker has stopped. It never blocks for long.
func (b *Broker) spawn(work func()) {
	b.spawning.RLock()
	defer b.spawning.RUnlock()
	if !b.stopped() {
		b.background.Go(work)
	}
}

// Store is the store that the broker runs on.
func (b *Broker) Store() *stream.Store { return b.store }
