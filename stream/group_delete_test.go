package stream

import (
	"testing"

	"github.com/runnel/runnel/stream/internal/format"
)

func TestAGroupIsDeletedWithItsBatchOrNotAtAll(t *testing.T) {
	f := newFixture(t, Options{})
	log, other := f.createLog(LogOptions{}), f.createLog(LogOptions{})
	group := f.createGroup(log, "workers")
	f.createGroup(log, "taken")
	f.fill(log, 100, 1)
	takeAll(t, group)
	check(t, f.Tidy())

	var b Batch
	b.DeleteGroup(group)
	b.DeleteLog(other)
	log.CreateGroup(&b, "taken", 0)
	if _, err := f.Commit(&b); err == nil {
		t.Fatal("a group was made twice")
	}
	equal(t, "groups", len(log.Groups()), 2)
	equal(t, "the first message is settled", group.Settled(0), false)

	b.DeleteGroup(group)
	b.DeleteLog(other)
	f.commit(&b)
	b.DeleteGroup(group)
	_, err := f.Commit(&b)
	wantError(t, err, ErrDeleted)
	f.reopenVerified()
	equal(t, "keys left", f.countKeys(format.KindGroup.All())+f.countKeys(format.KindUnsettled.All()), 1)
	equal(t, "the other log", f.Log(other.ID()), nil)
}
