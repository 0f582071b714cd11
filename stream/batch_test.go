package stream

import "testing"

func TestABatchKeepsBoundedMemoryWhateverItsUsesWere(t *testing.T) {
	f := newFixture(t, Options{})
	logs := make([]*Log, 8)
	for index := range logs {
		logs[index] = f.createLog(LogOptions{})
	}
	var b Batch
	for width := len(logs); width > 0; width-- {
		for _, log := range logs[:width] {
			b.Append(log, newEntry("", []byte("small")))
		}
		for range 10 {
			b.Append(logs[width-1], newEntry("", make([]byte, 100<<10)))
		}
		f.commit(&b)
		kept := 0
		for _, each := range b.appends[:cap(b.appends)] {
			kept += cap(each.records)
		}
		if kept == 0 || kept > maxRetainedRecordBytes {
			t.Fatalf("after a commit to %d logs it keeps %d bytes", width, kept)
		}
	}
}
