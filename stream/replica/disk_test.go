package replica

import (
	"bytes"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/repair"
)

func (m *machine) bytesIn(folder string) (total int) {
	for _, contents := range m.disk.files(m.cluster.t, dataDir+folder) {
		total += len(contents)
	}
	return total
}

func TestAbsentMemberCatchesUpFromASnapshot(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		away := c.follower()
		away.kill()
		c.publishBulk(10)
		time.Sleep(stalledAfter + time.Second)
		for _, m := range c.others(away) {
			if size := m.bytesIn("/raft"); size > 7<<20 {
				t.Fatalf("the log of %s has %d bytes", m.name, size)
			}
			equal(t, "whether the lag covers what is missing", m.Status().Members[away.name[0]-'a'].LagBytes > 10<<20, true)
		}
		away.start()
		away.awaitLog("installing a snapshot")
		c.publish("after")
		c.verify(away)
		equal(t, "what is left of the snapshot", away.bytesIn("/incoming"), 0)
	})
}

func TestBrieflyAbsentMemberCatchesUpFromTheLog(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		away := c.follower()
		away.kill()
		c.publishBulk(2)
		// A restart leaves the entries only on disk.
		for _, m := range c.others(away) {
			m.stop()
		}
		c.launch()
		c.verify(away)
		equal(t, "whether it took a snapshot", away.logs.has("installing a snapshot"), false)
	})
}

func TestDiskComesBackOnEveryNode(t *testing.T) {
	withCluster(t, 3, func(_ *testing.T, c *cluster) {
		c.publishBulk(6)
		c.leader().store.Load().Logs()[0].SetRetention(retention.Policy{MaxMessages: 1})
		for _, m := range c.machines {
			c.await(m.name+"'s directory to shrink", func() bool {
				time.Sleep(time.Second)
				return m.bytesIn("") < 3<<20
			})
		}
		c.confirmed = c.confirmed[len(c.confirmed)-1:]
		c.verify(c.follower())
	})
}

func TestPublishersAreBlockedOnlyWithoutAMajorityThatHasRoom(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		blocked := func() bool {
			time.Sleep(time.Second)
			return c.leader().store.Load().Health().LowDisk
		}
		full := c.leader()
		full.disk.free.Store(0)
		c.leader(full)
		equal(t, "whether one full disk blocks", blocked(), false)
		before := full.bytesIn("/raft")
		c.publishBulk(1)
		equal(t, "the size of the full node's log", full.bytesIn("/raft"), before)

		low := c.others(full, c.leader())[0]
		low.disk.free.Store(4 << 20)
		equal(t, "whether two block", blocked(), true)
		c.publish("as an ack would, this needs the node that is low")
		full.disk.free.Store(16 << 30)
		equal(t, "whether one low disk blocks", blocked(), false)
		c.verify(full)
	})
}

func TestDamageAtStartHeals(t *testing.T) {
	for name, damage := range map[string]func(*testing.T, *disk){
		"the log's synced tail": func(t *testing.T, d *disk) { d.damage(t, ".raft", "the last") },
		"the identity":          func(t *testing.T, d *disk) { d.damage(t, "NODE", "members") },
		"the format":            func(t *testing.T, d *disk) { d.damage(t, "FORMAT", "runnel") },
		"the database":          func(t *testing.T, d *disk) { check(t, d.RemoveAll(dataDir+"/pebble")) },
		"the whole log":         func(t *testing.T, d *disk) { check(t, d.RemoveAll(dataDir+"/raft")) },
	} {
		if testing.Short() && name != "the log's synced tail" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, func(t *testing.T, c *cluster) {
				leader := c.leader()
				damaged, behind := c.others(leader)[0], c.others(leader)[1]
				behind.kill()
				c.publish("the last")
				damaged.kill()
				leader.kill()
				damaged.mayHeal = true
				damage(t, damaged.disk)
				behind.start()
				damaged.unchanged(func() {
					damaged.start()
					time.Sleep(downAfter)
					damaged.staysOut()
					damaged.awaitLog("it changes nothing until a majority has replaced it")
					is(t, damaged.Status().Damage, stream.ErrDamaged)
				})
				c.launch()
				check(t, damaged.Status().Damage)
				equal(t, "whether data was set aside", damaged.bytesIn("/damaged") > 0, true)
				c.verify(damaged)
			})
		})
	}
}

func TestLeaderThatFindsDamageStopsLeadingAndHeals(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.publish(randomText(16<<10) + "in a table")
		damaged := c.follower()
		c.verify(damaged)
		damaged.stop()
		damaged.mayHeal = true
		damaged.disk.damage(t, ".sst", "in a table")
		c.launch()
		c.await("it to lead", func() bool { return damaged.Transfer(t.Context(), damaged.name) == nil })
		_, err := read(c.leader(c.others(damaged)...).store.Load())
		is(t, err, stream.ErrDamaged)
		within(t, time.Second, "the change of leader", func() { c.leader(damaged).publish("next") })
		damaged.awaitLog("installing a snapshot")
		c.verify(damaged)
	})
}

func TestDirectoryThatWentBackInTimeHeals(t *testing.T) {
	withCluster(t, 3, func(_ *testing.T, c *cluster) {
		m := c.follower()
		old := m.disk.CrashClone(vfs.CrashCloneCfg{})
		c.publish("acknowledged")
		time.Sleep(time.Second)
		m.kill()
		m.disk, m.mayHeal = newDisk(old), true
		m.start()
		m.awaitLog("installing a snapshot")
		c.verify(m)
	})
}

// holdsAlone opens a single server, and returns the offset at which its stream goes on.
func holdsAlone(t *testing.T, options stream.Options, want []string) int64 {
	t.Helper()
	report, err := stream.Verify(options)
	check(t, err)
	equal(t, "whether it is healthy", report.Healthy(), true)
	store, err := stream.Open(options)
	check(t, err)
	defer store.Close()
	holds(t, store, want)
	return store.Logs()[0].End()
}

func TestDetach(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		last := c.leader()
		lost, removed := c.others(last)[0], c.others(last)[1]
		c.publish("only in the log")
		time.Sleep(time.Second)
		mentions(t, Detach(lost.storeOptions(), true), "in use")
		lost.kill()
		lost.unchanged(func() { is(t, Detach(lost.storeOptions(), false), ErrRefused) })
		check(t, Detach(lost.storeOptions(), true))
		equal(t, "the next offset", holdsAlone(t, lost.storeOptions(), c.confirmed), 2+repair.UnknownEndSkip)
		mentions(t, Detach(lost.storeOptions(), true), "does not belong")

		check(t, last.Remove(t.Context(), lost.name))
		check(t, last.Remove(t.Context(), removed.name))
		c.publish("alone", strings.Repeat("in pieces ", 150_000))
		last.kill()
		check(t, Detach(last.storeOptions(), false))
		equal(t, "the next offset", holdsAlone(t, last.storeOptions(), c.confirmed), 4)

		lost.wipe()
		removed.wipe()
		c.launch()
		c.verify(lost)
	})
}

func TestBackupVerifyAndRepairOfANode(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		var archive bytes.Buffer
		m := c.leader()
		check(t, m.store.Load().Backup(&archive))
		restored := stream.Options{Dir: "/restored", FS: vfs.NewMem()}
		check(t, stream.Restore(&archive, restored))
		equal(t, "the next offset", holdsAlone(t, restored, c.confirmed), 1)

		c.publish("only in the log")
		c.publish("the last")
		m.kill()
		m.unchanged(func() {
			report, err := stream.Verify(m.storeOptions())
			check(t, err)
			equal(t, "whether it is healthy", report.Healthy(), true)
			equal(t, "the count of messages", report.Logs[0].Messages, 3)
		})
		m.disk.damage(t, ".raft", "the last")
		for _, to := range []string{"/repaired", "/rebuilt"} {
			report, err := stream.Repair(m.storeOptions(), to)
			check(t, err)
			equal(t, "whether the log is blamed", strings.Contains(report.Problems[0], "raft log"), true)
			equal(t, "the next offset", holdsAlone(t, stream.Options{Dir: to, FS: m.disk}, c.confirmed[:2]), 2+repair.UnknownEndSkip)
			m.disk.damage(t, "", "leveldb.BytewiseComparator") // in the manifest
		}
	})
}

func TestMuchDataThatWasSetAsideGoesOnceTheNodeHasHealed(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		noise := make([]byte, (maxAsideUnits+1)<<20)
		_, _ = rand.Read(noise) // it never fails
		c.publish(string(noise))
		time.Sleep(time.Second)
		damaged := c.follower()
		damaged.stop()
		damaged.mayHeal = true
		damaged.disk.damage(t, "SYNCED", "MANIFEST")
		c.launch()
		damaged.awaitLog("setting the damaged data aside")
		c.await("the data to go", func() bool {
			time.Sleep(time.Second)
			return damaged.bytesIn("/"+asideFolder) == 0
		})
	})
}

func TestDataThatWasSetAsideMakesWayForTheSnapshot(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		const storeBytes = 10 << 20
		for range storeBytes >> 20 {
			noise := make([]byte, 1<<20)
			_, _ = rand.Read(noise) // it never fails
			c.publish(string(noise))
		}
		time.Sleep(time.Second)
		damaged := c.follower()
		damaged.stop()
		damaged.mayHeal = true
		damaged.disk.damage(t, "SYNCED", "MANIFEST")
		// An empty node is not low on this disk, but a second copy would fill it.
		damaged.disk.capacity.Store(damaged.disk.usedBytes(dataDir) + storeBytes)
		damaged.start()
		damaged.awaitLog("setting the damaged data aside")
		damaged.awaitVote()
		damaged.awaitLog("to make room for a snapshot")
		damaged.disk.capacity.Store(0)
		c.verify(damaged)
	})
}

func TestLeadStaysAmongDisksThatAreAboutAsFull(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader := c.leader()
		store, limit := leader.store.Load(), leader.Status().DiskFreeLimit
		for _, m := range c.others(leader) {
			m.disk.free.Store(limit + 1<<20)
		}
		time.Sleep(time.Second)
		leader.disk.free.Store(limit - 1<<20)
		time.Sleep(time.Second)
		equal(t, "the store that serves", leader.store.Load(), store)
		c.publish("after")
	})
}
