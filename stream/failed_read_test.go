package stream

import (
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/stream/internal/format"
)

// newFlakyFixture returns a store without a cache, and a switch that makes every read of a table fail.
func newFlakyFixture(t *testing.T) (*fixture, *errorfs.Toggle) {
	unreadable := &errorfs.Toggle{Injector: errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt {
			return syscall.EIO
		}
		return nil
	})}
	return newFixture(t, Options{FS: errorfs.Wrap(vfs.NewMem(), unreadable), CacheBytes: 1}), unreadable
}

func TestAGroupKeepsItsOrderAfterAFailedRead(t *testing.T) {
	f, unreadable := newFlakyFixture(t)
	log := f.createLog(LogOptions{})
	group := f.createGroup(log, "workers")
	f.append(log, newEntry("a", make([]byte, 40_000)), newEntry("a", make([]byte, 40_000)))
	takeAll(t, group)
	f.reopen()
	group = f.Log(log.ID()).Groups()[0]

	unreadable.On()
	err := group.Configure(GroupOptions{OrderKey: firstByte})
	unreadable.Off()
	wantError(t, err, syscall.EIO)
	offsets, _ := takeAll(t, group)
	equalSlices(t, "offers", offsets, []int64{0})
}

func TestADeletedLogIsDestroyedAfterAFailedRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // so that no pass runs but the test's
		f, unreadable := newFlakyFixture(t)
		log := f.createLog(LogOptions{})
		f.fill(log, 100, 1000)
		f.reopen()

		var b Batch
		b.DeleteLog(f.Log(log.ID()))
		f.commit(&b)
		unreadable.On()
		err := f.Tidy()
		unreadable.Off()
		wantError(t, err, syscall.EIO)
		check(t, f.Tidy())
		equal(t, "heads", f.countKeys(format.KindHead.All()), 0)
	})
}
