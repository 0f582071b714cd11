package stream_test

import (
	"testing"

	"github.com/runnel/runnel/stream"
)

// BenchmarkSerialCommit is a chat room's write: one small message, then its fsync, on a real disk.
func BenchmarkSerialCommit(b *testing.B) {
	store := openOnDisk(b)
	const commits = 2000
	var batch stream.Batch
	log, entry := store.CreateLog(&batch, stream.LogOptions{}), stream.Entry{Body: make([]byte, 128), Size: 128}
	for b.Loop() {
		for range commits {
			batch.Append(log, &entry)
			ticket, err := store.Commit(&batch)
			if err != nil {
				b.Fatal(err)
			}
			store.Wait(ticket)
		}
	}
	b.ReportMetric(float64(b.N*commits)/b.Elapsed().Seconds(), "commits/s")
}

// BenchmarkManyLogs commits a few small messages to each of 200 logs at once.
func BenchmarkManyLogs(b *testing.B) {
	store := openOnDisk(b)
	const commits, messages = 500, 1000
	var batch stream.Batch
	logs, entry := make([]*stream.Log, 200), stream.Entry{Body: make([]byte, 128), Size: 128}
	for index := range logs {
		logs[index] = store.CreateLog(&batch, stream.LogOptions{})
	}
	for b.Loop() {
		for number := range commits * messages {
			batch.Append(logs[number%len(logs)], &entry)
			if (number+1)%messages > 0 {
				continue
			}
			if _, err := store.Commit(&batch); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(float64(b.N*commits*messages)/b.Elapsed().Seconds(), "messages/s")
}

func openOnDisk(b *testing.B) *stream.Store {
	store, err := stream.Open(stream.Options{Dir: b.TempDir()})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { store.Close() })
	return store
}
