package replica

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/engine"
)

// powerCut copies a disk as a power cut would leave it, just before some write.
type powerCut struct {
	files  *vfs.MemFS
	random *rand.Rand
	// silence keeps the process from making any promise after the cut.
	silence func()

	mu        sync.Mutex
	countdown int
	left      *vfs.MemFS
}

func (p *powerCut) MaybeError(op errorfs.Op) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.left != nil || op.Kind.ReadOrWrite() != errorfs.OpIsWrite {
		return nil
	}
	p.countdown--
	if p.countdown < 0 {
		p.silence()
		p.left = p.files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * p.random.IntN(3), RNG: p.random})
	}
	return nil
}

func (p *powerCut) String() string { return "a power cut" }

func (p *powerCut) result() *vfs.MemFS {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.left
}

func forSeeds(t *testing.T, short, long uint64, test func(*testing.T, *rand.Rand)) {
	if testing.Short() {
		long = short
	}
	for seed := range long {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

// startThroughPowerCuts starts the machine again after each cut, until it votes before the next.
func (m *machine) startThroughPowerCuts(random *rand.Rand) {
	c := m.cluster
	for writes := 40; ; writes += 20 {
		cut := &powerCut{files: m.disk.MemFS, random: random, countdown: random.IntN(writes)}
		check(c.t, m.open(func(o *Options) {
			cut.silence = o.Listener.(*host).kill
			o.Store.FS = errorfs.Wrap(m.disk, cut)
		}))
		c.await("a power cut, or a vote", func() bool { return cut.result() != nil || m.Status().Votes })
		m.kill()
		if cut.result() == nil {
			return
		}
		m.disk = newDisk(cut.result())
	}
}

func TestPowerCutsWhileFoundingLoseNothing(t *testing.T) {
	forSeeds(t, 1, 4, func(t *testing.T, random *rand.Rand) {
		simulate(t, 3, func(t *testing.T, c *cluster) {
			founder := c.machines[1]
			c.confirmed = []string{"from", "before"}
			founder.fillAlone(c.confirmed...)
			for _, m := range c.others(founder) {
				m.start()
			}
			founder.startThroughPowerCuts(random)
			c.launch()
			c.verify(c.machines...)
			equal(t, "what was set aside", founder.bytesIn("/damaged"), 0)
		})
	})
}

func TestPowerCutsWhileJoiningOrHealingLoseNothing(t *testing.T) {
	forSeeds(t, 1, 4, func(t *testing.T, random *rand.Rand) {
		withCluster(t, 3, func(t *testing.T, c *cluster) {
			m, healing := c.follower(), random.IntN(2) == 0
			m.kill()
			m.mayHeal = healing
			if healing {
				m.disk.damage(t, "SYNCED", "commit")
			} else {
				m.wipe()
			}
			m.startThroughPowerCuts(random)
			c.launch()
			c.verify(m)
			equal(t, "whether data was set aside", m.bytesIn("/damaged") > 0, healing)
		})
	})
}

func TestPowerCutsWhileDetachingLoseNothing(t *testing.T) {
	forSeeds(t, 1, 4, func(t *testing.T, random *rand.Rand) {
		withCluster(t, 3, func(t *testing.T, c *cluster) {
			m := c.leader()
			m.kill()
			for writes := 40; engine.IsNode(engineOptions(m.storeOptions())); writes += 10 {
				cut := &powerCut{files: m.disk.MemFS, random: random, countdown: random.IntN(writes), silence: func() {}}
				check(t, Detach(stream.Options{Dir: dataDir, FS: errorfs.Wrap(m.disk, cut)}, true))
				if left := cut.result(); left != nil {
					m.disk = newDisk(left)
				}
			}
			equal(t, "whether offsets were skipped", holdsAlone(t, m.storeOptions(), c.confirmed) > 1<<40, true)
		})
	})
}
