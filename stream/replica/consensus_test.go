package replica

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/format"
)

func within(t *testing.T, limit time.Duration, what string, work func()) {
	t.Helper()
	start := time.Now()
	work()
	if took := time.Since(start); took > limit {
		t.Fatalf("%s took %v of simulated time, want at most %v", what, took, limit)
	}
}

func TestEveryNodeHoldsWhatWasConfirmed(t *testing.T) {
	forSizes(t, func(t *testing.T, c *cluster) {
		var bodies []string
		for i := range 300 {
			bodies = append(bodies, fmt.Sprint("message ", i))
		}
		c.publish(bodies...)
		elections := c.leader().Status().Elections
		c.publish("before", strings.Repeat("in pieces ", 250_000), "after")
		equal(t, "the count of elections", c.leader().Status().Elections, elections)

		store := c.leader().store.Load()
		var batch stream.Batch
		batch.SetMetadata("key", []byte("value"))
		_, err := store.Commit(&batch)
		check(t, err)
		follower := c.follower()
		c.await("a follower to have the metadata", func() bool {
			value, _, _ := follower.Metadata("key")
			return string(value) == "value"
		})
		c.verify(c.machines...)
		for _, each := range follower.Status().Members {
			equal(t, "a member's version", each.Version, "v-"+each.Name)
			equal(t, "the format that it reads", each.Format, format.Version)
		}
	})
}

func TestKilledLeaderIsReplacedAtOnce(t *testing.T) {
	forSizes(t, func(t *testing.T, c *cluster) {
		for round := range 3 {
			for _, m := range c.minority(c.leader()) {
				m.kill()
			}
			within(t, 500*time.Millisecond, "the change of leader", func() { c.publish(fmt.Sprint(round)) })
			c.launch()
		}
		c.verify(c.machines...)
	})
}

func TestIsolatedLeaderConfirmsNothing(t *testing.T) {
	forSizes(t, func(t *testing.T, c *cluster) {
		old := c.leader()
		store := old.store.Load()
		c.network.isolate(old.name, true)
		// The second is in pieces, of which none may be left in any log.
		stray := offer(t, store, "stray", strings.Repeat("stray", 300_000))
		within(t, 5*time.Second, "the change of leader", func() { c.leader(old).publish("kept") })
		is(t, store.Await(stray), stream.ErrClosed)
		equal(t, "the leader that the isolated node names", old.Status().Leader, "")
		c.network.isolate(old.name, false)
		c.verify(old)
	})
}

func TestPowerCutOfEveryNodeLosesNothing(t *testing.T) {
	forSizes(t, func(t *testing.T, c *cluster) {
		for round := range 2 {
			c.publish(fmt.Sprint(round))
			old := c.leader()
			for _, m := range c.machines {
				m.kill()
			}
			// A follower's fsync is all that the rest have to go on.
			for _, m := range c.others(c.minority(old)...) {
				m.start()
			}
			holds(t, c.leader().store.Load(), c.confirmed)
			c.launch()
		}
		c.verify(c.machines...)
	})
}

func TestNothingIsConfirmedBeforeAMajorityHasSynced(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader := c.leader()
		followers, store := c.others(leader), leader.store.Load()
		releaseFirst := followers[0].disk.hang()
		defer releaseFirst()
		within(t, 0, "a confirm beside a slow follower", func() { leader.publish("two of three") })
		releaseSecond := followers[1].disk.hang()
		defer releaseSecond()
		ticket := offer(t, store, "one of three")
		time.Sleep(10 * time.Second)
		equal(t, "whether it is confirmed", store.Synced(ticket), false)
		holds(t, store, c.confirmed)
		releaseFirst()
		check(t, store.Await(ticket))
	})
}

func TestLeaderWhoseDiskHangsGivesUpTheLead(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		old := c.leader()
		release := old.disk.hang()
		defer release()
		offer(t, old.store.Load(), "on two disks")
		c.confirmed = append(c.confirmed, "on two disks")
		c.leader(old).publish("next")
		release()
		c.verify(old)
	})
}

func TestStoppingLeaderHandsOver(t *testing.T) {
	forSizes(t, func(t *testing.T, c *cluster) {
		time.Sleep(time.Second)
		old := c.leader()
		equal(t, "whether the leader is critical", old.Status().QuorumCritical, false)
		store := old.store.Load()
		last := offer(t, store, "in flight")
		c.confirmed = append(c.confirmed, "in flight")
		within(t, 3*tickInterval, "the hand-over", func() {
			for _, m := range c.minority(old) {
				m.stop()
			}
			c.publish("next")
		})
		synctest.Wait()
		equal(t, "whether the last commit was confirmed", store.Synced(last), true)
		equal(t, "whether the new leader is critical", c.leader().Status().QuorumCritical, true)
		c.launch()
		c.verify(old)
	})
}

func TestTransferRefusesWhoCannotLead(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader := c.leader()
		store, followers := leader.store.Load(), c.others(leader)
		is(t, followers[0].Transfer(t.Context(), "z"), ErrUnknownMember)
		followers[1].kill()
		time.Sleep(downAfter)
		is(t, followers[0].Transfer(t.Context(), followers[1].name), ErrRefused)
		equal(t, "the roles", strings.Contains(leader.roles(), followers[1].name+":down"), true)
		check(t, followers[0].Transfer(t.Context(), leader.name))
		equal(t, "the store, which nothing should have ended", leader.store.Load(), store)
	})
}

func TestDialReachesAMember(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		from, to := c.machines[0], c.machines[1]
		go func() {
			if conn, err := to.Accept(); err == nil {
				asked, _ := io.ReadAll(conn)
				_, _ = conn.Write(append(asked, '!'))
				_ = conn.Close()
			}
		}()
		conn, err := from.Dial(t.Context(), to.name)
		check(t, err)
		defer conn.Close()
		sent := strings.Repeat("hello", 100_000)
		_, err = io.WriteString(conn, sent)
		check(t, err)
		check(t, conn.(interface{ CloseWrite() error }).CloseWrite())
		answer, err := io.ReadAll(conn)
		check(t, err)
		equal(t, "whether the answer is whole", string(answer) == sent+"!", true)
		_, err = from.Dial(t.Context(), "z")
		is(t, err, ErrUnknownMember)
	})
}

func TestAllNodesStopAtOnceWithoutWaitingForEachOther(t *testing.T) {
	forSizes(t, func(t *testing.T, c *cluster) {
		within(t, time.Second, "stopping", func() {
			var stopping sync.WaitGroup
			for _, m := range c.machines {
				stopping.Go(m.stop)
			}
			stopping.Wait()
		})
		c.launch()
		holds(t, c.leader().store.Load(), c.confirmed)
	})
}

func TestStreamsFromAMemberThatIsDownAreClosed(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader, follower := c.leader(), c.follower()
		dialled, err := follower.Dial(t.Context(), leader.name)
		check(t, err)
		defer dialled.Close()
		accepted, err := leader.Accept()
		check(t, err)
		defer accepted.Close()
		read := func() error {
			check(t, accepted.SetReadDeadline(time.Now().Add(2*downAfter)))
			_, err := accepted.Read(make([]byte, 1))
			return err
		}
		is(t, read(), os.ErrDeadlineExceeded)
		c.network.isolate(follower.name, true)
		is(t, read(), io.ErrClosedPipe)
	})
}
