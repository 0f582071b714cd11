package replica

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/apply"
	"github.com/runnel/runnel/stream/internal/commit"
)

// publishSecret publishes random bytes, which show even in a compressed file, and finds them on every disk.
func (c *cluster) publishSecret() string {
	c.t.Helper()
	noise := make([]byte, 32)
	_, _ = rand.Read(noise) // it never fails
	c.publish(string(noise))
	for _, m := range c.machines {
		c.await(m.name+" to have the message", func() bool { return m.hasOnDisk(string(noise)) })
	}
	return string(noise)
}

func (m *machine) hasOnDisk(text string) bool {
	for _, contents := range m.disk.files(m.cluster.t, dataDir) {
		if strings.Contains(contents, text) {
			return true
		}
	}
	return false
}

// erase erases a confirmed message.
func (c *cluster) erase(body string) {
	c.t.Helper()
	store := c.leader().store.Load()
	log := store.Logs()[0]
	var batch stream.Batch
	var count int64
	index := slices.Index(c.confirmed, body)
	batch.Erase(log, []int64{log.End() - int64(len(c.confirmed)-index)}, &count)
	ticket, err := store.Commit(&batch)
	check(c.t, err)
	check(c.t, store.Await(ticket))
	equal(c.t, "the count", count, 1)
	c.confirmed = slices.Delete(c.confirmed, index, index+1)
}

func (c *cluster) scrub() error { return c.leader().store.Load().Scrub(c.t.Context()) }

func (c *cluster) wantScrubbed(text string, machines ...*machine) {
	c.t.Helper()
	for _, m := range machines {
		equal(c.t, "whether "+m.name+" has the message", m.hasOnDisk(text), false)
	}
}

func TestAScrubReachesEveryFileOfEveryNode(t *testing.T) {
	forSizes(t, func(t *testing.T, c *cluster) {
		inTables := c.publishSecret()
		c.publishBulk(2)
		inTheLog := c.publishSecret()
		c.erase(inTables)
		c.erase(inTheLog)
		check(t, c.scrub())
		c.wantScrubbed(inTables, c.machines...)
		c.wantScrubbed(inTheLog, c.machines...)
		for _, m := range c.machines {
			m.kill()
		}
		c.launch()
		c.wantScrubbed(inTheLog, c.machines...)
		c.publish("after")
		c.verify(c.machines...)
	})
}

func TestANodeThatIsDownIsNamedAndScrubsWhenItReturns(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		text := c.publishSecret()
		absent := c.follower()
		absent.kill()
		c.erase(text)
		err := c.scrub()
		is(t, err, stream.ErrNodeUnavailable)
		mentions(t, err, "node "+absent.name+" is down")
		c.wantScrubbed(text, c.others(absent)...)
		equal(t, "whether the absent node has the message", absent.hasOnDisk(text), true)

		// Nobody who is left remembers the call.
		c.leader().kill()
		c.launch()
		c.await("the node to scrub", func() bool { return !absent.hasOnDisk(text) })
		check(t, c.scrub())
		c.verify(c.machines...)
	})
}

func TestOnlyALaterScrubRemovesDataThatWasSetAside(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		check(t, c.scrub())
		text := c.publishSecret()
		damaged := c.follower()
		damaged.stop()
		damaged.mayHeal = true
		damaged.disk.damage(t, "SYNCED", "MANIFEST")
		c.launch()
		c.verify(damaged)
		equal(t, "whether data is set aside", len(damaged.disk.files(t, dataDir+"/"+asideFolder)) > 0, true)
		c.erase(text)
		check(t, c.scrub())
		c.wantScrubbed(text, c.machines...)
	})
}

func TestAScrubKeepsThePiecesOfAWriteThatIsNotWhole(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader := c.leader().currentCore()
		batch := leader.engine.NewBatch()
		batch.Set([]byte("key"), make([]byte, 2*apply.PieceBytes))
		leader.mu.Lock()
		for piece := range apply.Pieces(leader.state.Term, commit.Entry{Batch: batch}) {
			check(t, leader.raft.Propose(piece))
			break
		}
		leader.advance()
		leader.mu.Unlock()
		time.Sleep(time.Second)
		for _, m := range c.machines {
			ended := make(chan struct{})
			m.currentCore().appends.add(appendWork{segmentEnded: ended})
			<-ended
			check(t, m.currentCore().cutAllThatCanGo())
		}
		for _, m := range c.machines {
			m.kill()
		}
		c.launch()
		c.verify(c.follower())
	})
}
