package amqp_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/stream"
)

// withCommitHook is amqptest.WithStream for a test that acts while a commit is under way.
// The store calls the hook whenever it reads its clock, as each commit does.
func withCommitHook(t *testing.T, test func(t *testing.T, s amqptest.StreamScene, setHook func(func()))) {
	synctest.Test(t, func(t *testing.T) {
		var hook atomic.Pointer[func()]
		hook.Store(new(func() {}))
		now := func() time.Time {
			(*hook.Load())()
			return time.Now()
		}
		server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem(), Now: now}, Pipes: true})
		test(t, server.StreamScene(), func(next func()) { hook.Store(&next) })
	})
}

func TestSmallSubEntriesCountAgainstTheMemoryLimit(t *testing.T) {
	const count, size = 10, 100_000
	withCommitHook(t, func(t *testing.T, s amqptest.StreamScene, setHook func(func())) {
		var counted atomic.Bool
		running := s.Server.AMQP
		setHook(func() {
			if running.MemoryUse().Bodies >= count*size {
				counted.Store(true)
			}
		})
		s.Publish(0, slices.Repeat([]sw.Entry{subEntry(0, amqptest.Entries(0, 1, size)...)}, count)...)
		amqptest.WantEqual(t, counted.Load(), true)
		amqptest.WantEqual(t, running.MemoryUse().Bodies, 0)
	})
}

func TestACloseDoesNotWaitForAFrameToBeUnpacked(t *testing.T) {
	const count = 12
	withCommitHook(t, func(t *testing.T, s amqptest.StreamScene, setHook func(func())) {
		peer := s.Server.AMQP.Internals().Sessions()[0].Peer()
		running := s.Server.AMQP
		setHook(func() {
			if running.MemoryUse().Bodies > 0 {
				peer.Evict("by the test")
			}
		})
		s.Queue(0, slices.Repeat([]sw.Entry{subEntry(0, amqptest.Entries(0, 1, 1<<20)...)}, count)...)
		amqptest.Check(t, s.Flush())
		synctest.Wait()
		amqptest.WantEqual(t, s.Server.Channel().Count("room"), 4)
	})
}
