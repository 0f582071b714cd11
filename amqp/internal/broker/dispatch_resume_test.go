package broker

import (
	"math/rand/v2"
	"testing"
)

func TestReadProgressAgreesWithAList(t *testing.T) {
	type delivery struct {
		offset            int64
		settled, answered bool
	}
	for seed := range uint64(200) {
		random, progress := rand.New(rand.NewPCG(seed, 0)), newReadProgress()
		var all []delivery
		for offset := int64(0); offset < 100; {
			if len(all) == 0 || random.IntN(4) == 0 {
				progress.deliver(offset)
				all = append(all, delivery{offset: offset})
				offset += 1 + random.Int64N(4)/3
				continue
			}
			start, count, answered := random.IntN(len(all)), int64(0), random.IntN(100) > 0
			for index := start; index < min(len(all), start+1+random.IntN(4)) && !all[index].settled && all[index].offset == all[start].offset+count; index++ {
				all[index].settled, all[index].answered = true, answered
				count++
			}
			if count > 0 {
				progress.settle(all[start].offset, count, answered)
			}
			want := int64(-1)
			for index := 0; index < len(all) && all[index].answered; index++ {
				want = all[index].offset
			}
			if got := progress.read(); got != want {
				t.Fatalf("seed %d: got %d, want %d, after %v", seed, got, want, all)
			}
		}
	}
}
