package dedupe

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

// unapplied takes writes that no scan ever sees.
type unapplied struct{ keys int }

func (u *unapplied) Set(_, _ []byte) { u.keys++ }

func (u *unapplied) Remove([]byte, int) { u.keys-- }

func scanNothing(format.KeyRange, func(key, value []byte) error) error { return nil }

// inBucketZero makes IDs that all share one filter.
func inBucketZero(random *rand.Rand) format.ID {
	var digest format.Digest
	binary.LittleEndian.PutUint64(digest[8:], random.Uint64())
	return format.NewID(digest, 1, 1, time.Second)
}

func TestIDsAreFoundWhileTheirFilingIsInFlight(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	x := NewIndex(scanNothing, Limits{RecentIDs: 100, RecentCommits: 100})
	var added []format.ID
	var writes unapplied
	for commit := range uint64(500) {
		if err := x.Begin(0); err != nil {
			t.Fatal(err)
		}
		id := inBucketZero(random)
		if found, err := x.Has(id.Digest(), 0); found || err != nil {
			t.Fatalf("a new ID was found: %v", err)
		}
		x.Add(&id)
		x.Save(&writes, commit+1)
		x.Accept()
		added = append(added, id)
	}
	for index, id := range added {
		if found, err := x.Has(id.Digest(), 0); !found || err != nil {
			t.Fatalf("ID %d was not found: %v", index, err)
		}
	}
	if writes.keys != 401 {
		t.Errorf("got %d keys, want one page and the 400 commits that followed it", writes.keys)
	}
}

func TestAFilterIsSelectiveAndBounded(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	probes := make([]uint64, 20_000)
	for index := range probes {
		probes[index] = random.Uint64()
	}
	held := maxFilterWords * idsPerWord
	filter, falseHits := newBloom(probes[:held]), 0
	for _, probe := range probes[held:] {
		if filter.mayHave(probe) {
			falseHits++
		}
	}
	if falseHits > len(probes)/100 {
		t.Errorf("%d false hits in %d tests", falseHits, len(probes)-held)
	}
	filter = newBloom(probes)
	for _, probe := range probes {
		if !filter.mayHave(probe) || len(filter.words) != maxFilterWords {
			t.Fatalf("a filter of %d words has lost a probe, or is too large", len(filter.words))
		}
	}
}
