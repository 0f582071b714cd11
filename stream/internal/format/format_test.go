package format

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/runnel/runnel/filter"
)

// value is a stored value that needs no key to be read.
type value interface {
	Append([]byte) []byte
	Decode([]byte) error
}

// samples pairs each kind of value with its bytes. The first of each kind is as in format 1.
var samples = []struct {
	value value
	bytes string
}{
	{&Counters{Clean: true, Commit: 300, LastID: 2, NextAddress: 3, DeadBytes: 4, Scheduled: 5}, "01ac0202030405"},
	{&Counters{Commit: 1, HighestStamp: 6, ErasedAt: 7, ScrubCommit: 8}, "000100000000060708"},
	{&HeadRecord{Head: Head{Tally{1, 2, 3, 0}, 4, 5, 6, 0, 0}, Options: LogOptions{Consumed: true, MinFilterBytes: 16}, Deleted: true}, "0c10010203040506"},
	{&HeadRecord{Head: Head{Tally{1, 2, 3, 8}, 4, 5, 6, 7, 0}}, "00000102030405060708"},
	{&HeadRecord{Head: Head{Tally{1, 2, 300, 0}, 4, 5, 6, 0, 200}}, "00000102ac020405060000c801"},
	{&Front{1, 2, 3, 4, 5, 6, Range{7, 8}}, "0102030405060708"},
	{&Group{Log: 1, Position: 2, SuspectBelow: 3, PassedBytes: 4, Trimmed: 5, Name: "g", Settings: []byte("s")}, "010203040501670173"},
	{&Word{Unsettled: 6, Unsent: 2, Failed: []Failure{{Bit: 2, Count: 1, Due: 9}}}, "0602020109"},
	{&Segment{Live: 1, Garbage: 2}, "0102"},
}

func newLike(sample value) value {
	return reflect.New(reflect.TypeOf(sample).Elem()).Interface().(value)
}

func TestValuesKeepTheirBytes(t *testing.T) {
	for _, sample := range samples {
		encoded := sample.value.Append(nil)
		if got := hex.EncodeToString(encoded); got != sample.bytes {
			t.Errorf("%T is encoded as %s, want %s", sample.value, got, sample.bytes)
		}
		decoded := newLike(sample.value)
		if err := decoded.Decode(encoded); err != nil || !reflect.DeepEqual(decoded, sample.value) {
			t.Errorf("decoded %+v with error %v, want %+v", decoded, err, sample.value)
		}
		if err := decoded.Decode(encoded[:len(encoded)-1]); !errors.Is(err, ErrDamaged) {
			t.Errorf("%T cut short gave %v", sample.value, err)
		}
	}
}

func TestKeysSortByKindAndThenByNumber(t *testing.T) {
	keys := [][]byte{KindCounters.Key(), KindSummary.Key(1, 255), KindSummary.Key(1, 256), KindSummary.Key(2, 0), KindPayload.Key(0)}
	if !slices.IsSortedFunc(keys, bytes.Compare) {
		t.Errorf("out of order: %x", keys)
	}
	for index, key := range keys {
		ofLog, small := KindSummary.Of(1).Overlaps(Only(key)), SmallKeys().Overlaps(Only(key))
		if ofLog != (index == 1 || index == 2) || small != (index < 4) || !AllKeys().Overlaps(Only(key)) {
			t.Errorf("%x: in log 1 is %v, and small is %v", key, ofLog, small)
		}
	}
}

// sampleChunk has offsets 10 to 13, of which the last has a large body at address 77.
func sampleChunk() []byte {
	var records []byte
	for _, body := range []string{"a", "b", "c"} {
		records = AppendRecord(records, 5, []filter.Term{7}, []byte("head"), []byte(body))
	}
	records = AppendRecord(records, 100, nil, nil, make([]byte, PartBytes+1))
	SetBodyAddress(records, 77)
	return append(Burst{First: 10, Arrival: 1000, Count: 4, Length: int64(len(records))}.AppendHead(nil), records...)
}

func TestFilteringMakesHoles(t *testing.T) {
	chunk, err := FilterChunk(sampleChunk(), func(m *Record) bool { return m.Offset != 11 })
	var firsts []int64
	for burst := range Bursts(chunk) {
		firsts = append(firsts, burst.First)
	}
	if err != nil || !slices.Equal(firsts, []int64{10, 12}) {
		t.Fatalf("bursts start at %v, with error %v", firsts, err)
	}
	var m Record
	reader := ReadChunk(chunk, 11)
	if !reader.Next(&m) || m.Offset != 12 || m.Arrival != 1000 || string(m.Head)+string(m.Body) != "headc" || !slices.Equal(m.AppendTerms(nil), []filter.Term{7}) {
		t.Errorf("after the hole came %+v", m)
	}
}

func TestASummaryDescribesItsChunkAndNoOther(t *testing.T) {
	var summarizer Summarizer
	made, chunk := Summary{First: 10, End: 14}, sampleChunk()
	var stored Summary
	if err := summarizer.Summarize(&made, chunk, 0); err != nil {
		t.Fatal(err)
	}
	if err := stored.Decode(KindSummary.Key(1, 14), made.Append(nil)); err != nil {
		t.Fatal(err)
	}
	if stored.Messages != 4 || stored.Bytes != 115 || !stored.HasTerms() || !stored.Describes(chunk) || stored.Describes(chunk[:len(chunk)-1]) {
		t.Errorf("the summary is %+v", stored)
	}
	bodies := slices.Collect(stored.LargeBodies())
	if len(bodies) != 1 || !slices.Equal(slices.Collect(bodies[0].Parts()), []Extent{{77, PartBytes}, {77 + PartBytes, 1}}) {
		t.Errorf("the large bodies are %v", bodies)
	}
}

func TestAlteredChunksAreReadOrCalledDamaged(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		chunk := AppendRecord(Burst{First: 1, Count: 1, Length: 12}.AppendHead(nil), 1, []filter.Term{1}, []byte("hh"), []byte("bb"))
		chunk[random.IntN(len(chunk))] = byte(random.Uint32())
		if _, err := FilterChunk(chunk, func(*Record) bool { return true }); err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatalf("%x gave %v", chunk, err)
		}
	}
}
