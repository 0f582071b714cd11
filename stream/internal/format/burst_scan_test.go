package format

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/runnel/runnel/filter"
)

// randomChunk has holes, and records on both sides of each limit of the quick loops.
func randomChunk(random *rand.Rand) []byte {
	pick := func(sizes ...int) int { return sizes[random.IntN(len(sizes))] }
	var writer ChunkWriter
	var offset int64
	for range 60 {
		terms := make([]filter.Term, pick(0, 1, 1, 1, 2, 63, 64))
		for index := range terms {
			terms[index] = filter.Term(random.IntN(1000))
		}
		head, body := make([]byte, pick(0, 1, 5, 5, 127, 128)), make([]byte, pick(0, 1, 9, 9, 9, 120, 300, 16_384))
		if random.IntN(200) == 0 {
			body = make([]byte, PartBytes+1)
		}
		for _, part := range [][]byte{head, body} {
			for index := range min(len(part), 9) {
				part[index] = byte(random.Uint32())
			}
		}
		encoded, _ := OpenRecord(AppendRecord(nil, int64(len(body)), terms, head, body))
		offset += int64(pick(1, 1, 1, 1, 1, 1, 1, 3))
		writer.Add(offset, 0, encoded)
	}
	return writer.Take()
}

func TestTheQuickLoopsAgreeWithNext(t *testing.T) {
	type seen struct {
		offset     int64
		head, body string
	}
	var taken, skipped int
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		chunk, end, term := randomChunk(random), random.Int64N(100), filter.Term(random.IntN(1000))
		var m Record
		var all, matches, viaTaking, viaSkipping []seen
		note := func(list *[]seen, wanted bool) {
			if wanted {
				*list = append(*list, seen{m.Offset, string(m.Head), string(m.Body)})
			}
		}
		for reader := ReadChunk(chunk, 0); reader.Next(&m); {
			note(&all, true)
			note(&matches, m.Offset >= end || slices.Contains(m.AppendTerms(nil), term))
		}
		for reader := ReadChunk(chunk, 0); reader.Next(&m); {
			note(&viaTaking, true)
			next := m.Offset + 1
			reader.TakeWhile(end, func(head, body []byte) bool {
				if next >= end {
					t.Fatalf("seed %d: offset %d was offered, with the end at %d", seed, next, end)
				}
				if random.IntN(10) == 0 {
					return false
				}
				viaTaking = append(viaTaking, seen{next, string(head), string(body)})
				next, taken = next+1, taken+1
				return true
			})
			if reader.Position() != next {
				t.Fatalf("seed %d: the position is %d, not %d", seed, reader.Position(), next)
			}
		}
		var wanted TermSet
		wanted.Add(term)
		for reader := ReadChunk(chunk, 0); reader.Next(&m); {
			note(&viaSkipping, m.Offset >= end || slices.Contains(m.AppendTerms(nil), term))
			skipped += reader.SkipUnless(end, &wanted)
		}
		if !reflect.DeepEqual(viaTaking, all) || !reflect.DeepEqual(viaSkipping, matches) {
			t.Fatalf("seed %d: took %d of %d, and found %d of %d", seed, len(viaTaking), len(all), len(viaSkipping), len(matches))
		}
	}
	if taken == 0 || skipped == 0 {
		t.Errorf("the loops took %d records and skipped %d bytes", taken, skipped)
	}
}

func TestTakingQuicklyLeavesWhatIsMalformedToNext(t *testing.T) {
	read := func(chunk []byte, quickly bool) (records int, err error) {
		var m Record
		reader := ReadChunk(chunk, 0)
		for reader.Next(&m) {
			records++
			if quickly {
				reader.TakeWhile(1<<62, func(_, _ []byte) bool { records++; return true })
			}
		}
		return records, reader.Err()
	}
	for at := range sampleChunk() {
		for _, altered := range []byte{0, 1, 0x7E, 0x80, 0xFF} {
			chunk := sampleChunk()
			chunk[at] = altered
			want, wantErr := read(chunk, false)
			got, err := read(chunk, true)
			if got != want || (err == nil) != (wantErr == nil) {
				t.Fatalf("with byte %d as %#x: got %d records and %v, want %d and %v", at, altered, got, err, want, wantErr)
			}
			var m Record
			for reader := ReadChunk(chunk, 0); reader.Next(&m); {
				reader.SkipUnless(1<<62, new(TermSet)) // which must stay within the chunk
			}
		}
	}
}
