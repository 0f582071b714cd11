package replica

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream"
)

// fillAlone gives the machine a single server's data.
func (m *machine) fillAlone(bodies ...string) {
	t := m.cluster.t
	t.Helper()
	store, err := stream.Open(m.storeOptions())
	check(t, err)
	offer(t, store, bodies...)
	check(t, store.Close())
}

// unchanged fails if the work changes a byte of the machine's directory.
func (m *machine) unchanged(work func()) {
	t := m.cluster.t
	t.Helper()
	before := m.disk.files(t, dataDir)
	work()
	if !maps.Equal(m.disk.files(t, dataDir), before) {
		t.Fatalf("the directory of %s has changed", m.name)
	}
}

func (m *machine) staysOut() {
	m.cluster.t.Helper()
	time.Sleep(3 * time.Second)
	if status := m.Status(); status.Votes || status.Leader != "" || status.Waiting == "" {
		m.cluster.t.Fatalf("node %s has the status %+v", m.name, status)
	}
}

func TestFoundingWaitsForAllAndKeepsASingleServersData(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, c *cluster) {
		a, b := c.machines[0], c.machines[1]
		c.confirmed = []string{"from", "before"}
		b.fillAlone(c.confirmed...)
		a.start()
		b.unchanged(func() {
			b.start()
			b.staysOut()
		})
		a.awaitLog("waiting for node c")
		c.launch()
		for _, m := range c.machines {
			m.awaitLog(`level=WARN msg="founding a new cluster"`)
		}
		c.verify(a)
	})
}

func TestTwoSingleServersFoundNothing(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, c *cluster) {
		a, b, last := c.machines[0], c.machines[1], c.machines[2]
		a.fillAlone("a's")
		last.fillAlone("c's")
		a.unchanged(func() {
			last.unchanged(func() {
				for _, m := range c.machines {
					m.start()
				}
				b.staysOut()
				for _, m := range []*machine{a, last} {
					m.awaitLog(`level=ERROR msg="cannot found a cluster: nodes a and c each hold`)
					m.stop()
				}
			})
		})
	})
}

func TestFourNodesFoundNothing(t *testing.T) {
	simulate(t, 4, func(_ *testing.T, c *cluster) {
		for _, m := range c.machines {
			m.start()
		}
		c.machines[0].staysOut()
		c.machines[0].awaitLog("only 3 or 5 can found one")
	})
}

func TestOpenRefusesMistakes(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		m := c.follower()
		second := &machine{cluster: c, name: "second", secret: secret, disk: m.disk}
		mentions(t, second.open(func(o *Options) { o.Name = m.name }), "in use")
		m.stop()
		m.unchanged(func() {
			mentions(t, m.open(func(o *Options) { o.Secret = secret[1:] }), "31 characters")
			mentions(t, m.open(func(o *Options) { o.Name = "z" }), "not among")
			mentions(t, m.open(func(o *Options) { o.Name = c.others(m)[0].name }), "it belongs to node")
			_, err := stream.Open(m.storeOptions())
			mentions(t, err, "cluster detach")
		})
		second.disk = newDisk(vfs.NewCrashableMem())
		second.unchanged(func() {
			mentions(t, second.open(func(o *Options) { o.Members = map[string]string{"second": "second"} }), "3 or 5 nodes, not 1")
		})
		// The stored membership overrides the list.
		check(t, m.open(func(o *Options) { o.Members = map[string]string{m.name: "elsewhere"} }))
		c.verify(m)
	})
}

func TestEmptiedNodeReplacesItsMemberAndNeverVotesForIt(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader := c.leader()
		wiped, behind := c.others(leader)[0], c.others(leader)[1]
		behind.kill()
		c.publish("on two disks")
		leader.kill()
		wiped.wipe()
		wiped.start()
		behind.start()
		time.Sleep(2 * downAfter)
		wiped.staysOut()
		equal(t, "the leader of one member and one empty node", behind.Status().Leader, "")
		c.launch()
		c.verify(wiped, behind)
	})
}

func TestNamesakeOfALiveMemberWaits(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		old := c.follower()
		twin := &machine{cluster: c, name: "twin", secret: secret, disk: newDisk(vfs.NewCrashableMem())}
		defer twin.kill()
		check(t, twin.open(func(o *Options) { o.Name, o.Members[old.name] = old.name, twin.name }))
		time.Sleep(2 * downAfter)
		twin.staysOut()
		twin.awaitLog("is live")
		old.kill()
		twin.awaitVote()
		old.start()
		c.await("the old node to learn of its removal", func() bool { return old.Status().Removed })
		check(t, twin.Transfer(t.Context(), old.name))
		c.await("the new node to serve", func() bool { return twin.store.Load() != nil })
		holds(t, twin.store.Load(), c.confirmed)
	})
}

func TestClusterGrowsAndShrinks(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.add().start()
		c.publish("while joining")
		last := c.add()
		c.launch()
		sixth := c.add()
		check(t, sixth.open(func(o *Options) { delete(o.Members, "e") }))
		sixth.awaitLog("5 members already")
		sixth.kill()
		c.machines = c.others(sixth)
		c.verify(last)

		is(t, last.Remove(t.Context(), "z"), ErrUnknownMember)
		// The leader goes first, at its own request.
		for _, m := range []*machine{last, c.machines[0], c.machines[1], c.machines[2]} {
			time.Sleep(time.Second)
			check(t, m.Remove(t.Context(), m.name))
			m.awaitLog("has been removed from the cluster")
			c.publish("without " + m.name)
			m.stop()
			m.start()
			equal(t, "whether it stays removed", m.Status().Removed, true)
		}
		only := c.machines[3]
		equal(t, "the roles", only.roles(), "d:leader")
		is(t, only.Remove(t.Context(), only.name), ErrRefused)
		only.kill()
		only.start()
		c.verify(only)
		last.wipe()
		last.start()
		last.awaitVote()
		c.verify(last)
	})
}

func TestRemovalKeepsAWorkingMajority(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader := c.leader()
		dead, live := c.others(leader)[0], c.others(leader)[1]
		dead.kill()
		time.Sleep(tickInterval)
		is(t, leader.Remove(t.Context(), live.name), ErrRefused)
		is(t, live.Remove(t.Context(), leader.name), ErrRefused)
		check(t, live.Remove(t.Context(), dead.name))
		dead.start()
		c.await("the node to learn of its removal", func() bool { return dead.Status().Removed })
		dead.staysOut()
	})
}

func TestStrangersLearnAndChangeNothing(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader := c.leader()
		stranger, honest := c.others(leader)[0], c.others(leader)[1]
		stranger.wipe()
		stranger.secret = strings.ToUpper(secret)
		stranger.start()
		time.Sleep(downAfter)
		stranger.staysOut()
		stranger.awaitLog("another cluster secret")
		leader.awaitLog("another cluster secret")
		equal(t, "the count of its files", len(stranger.disk.files(t, dataDir)), 1)

		// A member of another cluster that has the same secret and names.
		other := &cluster{t: t, network: newNetwork()}
		defer other.close()
		for range 3 {
			other.add()
		}
		other.launch()
		foreign := other.machines[stranger.name[0]-'a']
		foreign.stop()
		stranger.kill()
		stranger.disk, stranger.secret = foreign.disk, secret
		stranger.start()
		stranger.awaitLog("belongs to another cluster")
		honest.kill()
		store := leader.store.Load()
		is(t, store.Await(offer(t, store, "stray")), stream.ErrClosed)
	})
}

func TestSingleServersDataNeverJoins(t *testing.T) {
	withCluster(t, 3, func(_ *testing.T, c *cluster) {
		m := c.add()
		m.fillAlone("its own")
		m.unchanged(func() {
			m.start()
			m.staysOut()
			m.awaitLog("only an empty node can join")
		})
	})
}

func TestLeaderIsNotRemovedWhileTheOthersStop(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader := c.leader()
		for _, m := range c.others(leader) {
			m.currentCore().resign()
		}
		time.Sleep(tickInterval)
		is(t, leader.Remove(t.Context(), leader.name), ErrRefused)
		c.publish("after")
	})
}

func TestAListThatCannotFoundServesToJoin(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		member, m := c.follower(), c.add()
		listing := func(other string) func(*Options) {
			return func(o *Options) { o.Members = map[string]string{m.name: m.name, other: other} }
		}
		m.unchanged(func() { mentions(t, m.open(listing("absent")), "3 or 5 nodes, not 2") })
		check(t, m.open(listing(member.name)))
		m.awaitVote()
		c.verify(m)
	})
}
