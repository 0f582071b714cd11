package broker

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream"
)

func TestLargeCommitsTakeTurnsAndRestBesideSmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, err := stream.Open(stream.Options{Dir: "data", FS: vfs.NewMem()})
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		var creation stream.Batch
		log := store.CreateLog(&creation, stream.LogOptions{})
		var large largeCommits
		large.init()
		commit := func(b *stream.Batch, bodyBytes int) {
			b.Append(log, &stream.Entry{Body: make([]byte, bodyBytes)})
			if _, err := large.commit(store, b); err != nil {
				t.Error(err)
			}
		}
		commit(&creation, 1)

		// Another publisher's turn lasts this long.
		const turn = 100 * time.Millisecond
		for _, besideSmall := range []bool{true, false} {
			<-large.turn
			began := time.Now()
			time.AfterFunc(turn, func() { large.endTurn(began) })
			want := turn
			if besideSmall {
				commit(new(stream.Batch), 1)
				want += turn
			}
			if waited := time.Since(began); waited != 0 {
				t.Errorf("a small commit waited for %v", waited)
			}
			commit(new(stream.Batch), largeCommitBytes)
			if waited := time.Since(began); waited != want {
				t.Errorf("a large commit waited for %v, not %v", waited, want)
			}
		}
	})
}
