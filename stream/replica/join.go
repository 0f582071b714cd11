package replica

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/peer"
)

// A node that is no member asks the others again after a tenth of the time that
// it has waited, within these bounds.
const (
	minSeekPause = 100 * time.Millisecond
	maxSeekPause = time.Second
)

// seekCluster founds a cluster or joins one. A node with unfit data joins under
// a new ID, and changes nothing until the others have committed the removal of
// its old one. It returns once the identity has changed, or the node is closed.
func (n *Node) seekCluster(old *identity, unfit error) error {
	self := member{ID: newID(), Name: n.options.Name, Address: n.options.Members[n.options.Name]}
	addresses := maps.Clone(n.options.Members)
	var scrubbed uint64
	if old != nil {
		scrubbed = old.Scrubbed // or the data that is set aside would go at once
		for _, each := range old.Members.Members {
			addresses[each.Name] = each.Address
		}
		self.Address = addresses[self.Name]
	}
	if unfit != nil {
		n.logger.Error("this node has left the cluster, and will copy the store anew once a majority without it has agreed", "error", unfit)
	}
	for start := time.Now(); ; {
		next := decide(n.introduce(), n.greet(addresses))
		var admitted *membership
		if next.found {
			admitted, next = n.prepareFounding(self)
		} else if next.leader != "" {
			admitted, next = n.askToJoin(next.leader, self)
		}
		switch {
		case admitted != nil && admitted.has(self.ID):
			return n.becomeMember(&identity{Name: self.Name, ID: self.ID, Members: admitted, Scrubbed: scrubbed}, unfit)
		case admitted != nil && old != nil && !admitted.has(old.ID) && admitted.Replacing[old.Name] != old.ID:
			n.setMembers(admitted)
			return nil
		case n.ctx.Err() != nil:
			return nil
		case unfit != nil:
			next.level = slog.LevelError
			next.reason = fmt.Sprintf(`%s; it changes nothing until a majority has replaced it (%v); with no healthy majority, use "runnel verify --repair" and found a new cluster`, next.reason, unfit)
		}
		n.setWaiting(next.level, next.reason, next.attributes...)
		if !sleep(n.ctx, min(max(minSeekPause, time.Since(start)/10), maxSeekPause)) {
			return nil
		}
	}
}

// greeting is what came of asking one of the listed nodes about itself.
type greeting struct {
	listedAs string
	introduction
	err error
}

// greet asks all the nodes but this one.
func (n *Node) greet(addresses map[string]string) []greeting {
	names := n.otherNames(addresses)
	greetings := make([]greeting, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() {
			r, err := n.ask(n.ctx, addresses[name], hello{Purpose: purposeGreet})
			greetings[i] = greeting{name, r.From, err}
		})
	}
	asking.Wait()
	return greetings
}

func (n *Node) otherNames(addresses map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(addresses)), func(name string) bool { return name == n.options.Name })
}

// decision is to found a cluster, to ask the leader at an address, or else to wait for a reason.
type decision struct {
	found      bool
	leader     string
	reason     string
	level      slog.Level
	attributes []any
}

func wait(level slog.Level, text string, arguments ...any) decision {
	return decision{level: level, reason: fmt.Sprintf(text, arguments...)}
}

// decide says what a node that is no working member does, from what the others said.
func decide(self introduction, others []greeting) decision {
	var members []greeting
	for _, other := range others {
		if other.Members != nil && (self.Members == nil || other.Members.Cluster == self.Members.Cluster) {
			members = append(members, other)
		}
	}
	if len(members) > 0 {
		return decideJoining(self, members)
	} else if self.Listed == nil {
		return wait(slog.LevelError, "no other member of this node's cluster can be reached")
	}
	return decideFounding(self, others)
}

func decideJoining(self introduction, members []greeting) decision {
	first := members[0]
	if self.HasData {
		return wait(slog.LevelError, "cannot join: %s is in a cluster already, and this node holds a single server's data; only an empty node can join", first.listedAs)
	}
	var leader member
	for _, other := range members {
		if other.Members.Cluster != first.Members.Cluster {
			return wait(slog.LevelError, "cannot join: %s and %s belong to different clusters", first.listedAs, other.listedAs)
		}
		// One that says it leads is believed before those that name another.
		if named, err := other.Members.find(other.Leader); err == nil && (leader.ID == 0 || named.ID == other.ID) {
			leader = named
		}
	}
	if leader.ID == 0 {
		return wait(slog.LevelWarn, "waiting to join: the cluster of %s has no leader", first.listedAs)
	}
	return decision{leader: leader.Address}
}

// decideFounding picks one node to found, so that all agree on it: the one with data, or else the first.
func decideFounding(self introduction, others []greeting) decision {
	var withData []string
	if self.HasData {
		withData = append(withData, self.Name)
	}
	for _, other := range others {
		if other.HasData {
			withData = append(withData, other.Name)
		}
	}
	if len(withData) > 1 {
		slices.Sort(withData)
		return wait(slog.LevelError, "cannot found a cluster: nodes %s each hold a single server's data, and at most one may", strings.Join(withData, " and "))
	}
	// A mistake is told before a node that merely has not started.
	var absent *greeting
	for _, other := range others {
		switch {
		case errors.Is(other.err, peer.ErrSecret):
			return wait(slog.LevelError, "cannot found or join a cluster: node %s has another cluster secret", other.listedAs)
		case other.err != nil:
			absent = cmp.Or(absent, &other)
		case other.Name != other.listedAs:
			return wait(slog.LevelError, "cannot found a cluster: node %s answers at the address listed for %s", other.Name, other.listedAs)
		case other.Listed == nil:
			return wait(slog.LevelError, "cannot found a cluster: node %s holds damaged data of an earlier one", other.Name)
		case !slices.Equal(other.Listed, self.Listed):
			return wait(slog.LevelError, "cannot found a cluster: node %s lists the nodes %s, and this one %s", other.Name, strings.Join(other.Listed, ","), strings.Join(self.Listed, ","))
		}
	}
	if count := len(self.Listed); count != minFounders && count != maxMembers {
		return wait(slog.LevelWarn, "waiting for a cluster to join: %d nodes are listed, and only 3 or 5 can found one", count)
	}
	if absent != nil {
		waiting := wait(slog.LevelInfo, "waiting for node %s, to found a cluster or to join its own", absent.listedAs)
		waiting.attributes = []any{"error", absent.err}
		return waiting
	}
	if founder := append(withData, self.Listed[0])[0]; founder != self.Name {
		return wait(slog.LevelInfo, "waiting for node %s to found the cluster", founder)
	}
	return decision{found: true}
}

// prepareFounding returns a cluster of this node alone, which serves nobody
// until the other founders have joined it as any empty node does.
func (n *Node) prepareFounding(self member) (*membership, decision) {
	// A single server's start checks the data, and its stop leaves no write-ahead log.
	options := n.options.Store
	options.FS = n.directory.fs
	store, err := stream.Open(options)
	if err == nil {
		err = store.Close()
	}
	if err != nil {
		return nil, wait(slog.LevelError, "cannot found a cluster: %v", err)
	}
	self.Voter = true
	return &membership{Cluster: rand.Text(), Version: 1, Members: []member{self}, Founders: n.otherNames(n.options.Members)}, decision{}
}

// askToJoin returns the membership that the leader has after the request, if it answered.
func (n *Node) askToJoin(address string, self member) (*membership, decision) {
	r, err := n.ask(n.ctx, address, hello{Purpose: purposeJoin, Subject: self})
	if errors.Is(err, ErrRefused) {
		return r.From.Members, wait(slog.LevelWarn, "waiting to join: %v", err)
	}
	waiting := wait(slog.LevelWarn, "waiting to join: the leader cannot admit this node now")
	if err != nil {
		waiting.attributes = []any{"error", err}
		return nil, waiting
	}
	return r.From.Members, waiting
}

// becomeMember records the new identity, with the step that fits the data to it.
func (n *Node) becomeMember(id *identity, unfit error) error {
	switch {
	case id.Members.get(id.ID).Voter:
		id.Step = stepFound
	case unfit == nil || errors.Is(unfit, errNoRoom):
		id.Step = stepEmpty
	default:
		id.Step = stepSetAside
		n.logger.Warn("setting the damaged data aside, where it can be verified or deleted", "folder", n.directory.path(asideFolder))
	}
	if err := n.directory.saveIdentity(id); err != nil {
		return err
	}
	if id.Step == stepFound || slices.Contains(id.Members.Founders, id.Name) {
		n.logger.Warn("founding a new cluster", "cluster", id.Members.Cluster, "from_a_single_servers_data", n.hasData)
	} else {
		n.logger.Info("joining the cluster as a learner", "cluster", id.Members.Cluster)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.identity, n.unfit = id, nil
	return nil
}
