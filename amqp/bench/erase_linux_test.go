package bench

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// timeErasure makes a call that must find that many messages.
func (p *process) timeErasure(fields map[string]any, want int) time.Duration {
	start := time.Now()
	answer := p.send(http.MethodPost, "/api/erase/%2F", fields)
	took := time.Since(start)
	var got struct{ Erased int }
	must(p.b, json.Unmarshal(answer, &got))
	if got.Erased != want {
		p.b.Fatalf("erased %d, want %d", got.Erased, want)
	}
	return took
}

// longestConfirm publishes one message at a time while the work runs.
func (p *process) longestConfirm(name string, work func()) time.Duration {
	d, stop := p.connect(), make(chan struct{})
	var longest time.Duration
	failed := make(chan error)
	go func() {
		last := time.Now()
		_, err := d.fill(filler{queues: []string{name}, count: 1 << 30, bodyBytes: smallBodyBytes, window: 1, stop: stop,
			properties: func(int) (wire.Properties, wire.Headers) {
				longest = max(longest, time.Since(last))
				time.Sleep(time.Millisecond)
				last = time.Now()
				return wire.Properties(wire.NoProperties), nil
			}})
		failed <- err
	}()
	work()
	close(stop)
	must(p.b, <-failed)
	return longest
}

// tables returns the size of each table, and the total of those that hold the text.
func (p *process) tables(text []byte) (sizes map[string]int, holding int) {
	paths, err := filepath.Glob(filepath.Join(p.dir, "pebble", "*.sst"))
	must(p.b, err)
	sizes = map[string]int{}
	for _, path := range paths {
		contents, _ := os.ReadFile(path) // a compaction may have just removed it
		sizes[path] = len(contents)
		if bytes.Contains(contents, text) {
			holding += len(contents)
		}
	}
	return sizes, holding
}

// BenchmarkErase erases one person's 1,000 messages among 10 million in 2,000
// rooms. They were written during a tenth of the time, in a few rooms or in many.
// The cost follows the chunks that hold them, which in the second case is one each.
func BenchmarkErase(b *testing.B) {
	b.Run("in-20-rooms", func(b *testing.B) { benchmarkErase(b, 20) })
	if !testing.Short() {
		b.Run("in-1000-rooms", func(b *testing.B) { benchmarkErase(b, 1000) })
	}
}

func benchmarkErase(b *testing.B, theirRooms int) {
	const theirs, authors = 1000, 50_000
	// The key is noise, so that it shows in a file that is compressed.
	const key = "u:q7Zk2Xw9Vb4Nj8Lr"
	rooms, each := 2000, 5000
	if testing.Short() {
		rooms = 100
	}
	p := startProcess(b)
	names := p.connect().streams("room", rooms, nil)
	probe := p.connect().streams("probe", 1, nil)[0]
	p.fill(filler{queues: names, count: rooms * each, bodyBytes: smallBodyBytes, properties: func(number int) (wire.Properties, wire.Headers) {
		author, room, offset := "u:"+strconv.Itoa(number*7919%authors), number%rooms, number/rooms-each/2
		if room%(rooms/theirRooms) == 0 && offset >= 0 && offset < each/10 && offset%(each/10/(theirs/theirRooms)) == 0 {
			author = key
		}
		return wire.Properties(wire.NoProperties), wire.Headers(nil).Append(wire.KeysHeader, author).AppendInteger("n", int64(number))
	}})
	p.send(http.MethodPost, "/api/scrub", nil) // so that the next has only the erasure to clear
	p.restart(syscall.SIGTERM)
	scan := medianOf(3, func() time.Duration {
		return p.timeErasure(map[string]any{"pattern": "^room", "sql": "n < 0", "dry_run": true}, 0)
	})
	before, holding := p.tables([]byte(key))
	var erasure time.Duration
	erasing := p.longestConfirm(probe, func() { erasure = p.timeErasure(map[string]any{"pattern": "^room", "key": key}, theirs) })
	scrubbing := p.longestConfirm(probe, func() { p.send(http.MethodPost, "/api/scrub", nil) })
	after, left := p.tables([]byte(key))
	if holding == 0 || left > 0 {
		b.Fatalf("tables of %d bytes held the key, and tables of %d still do", holding, left)
	}
	rewritten := 0
	for path, size := range before {
		if _, stays := after[path]; !stays {
			rewritten += size
		}
	}
	report(b,
		goal{unit: "erase-ms", value: milliseconds(erasure)},
		goal{unit: "erase/scan", value: float64(erasure) / float64(scan), most: 0.1},
		goal{unit: "erase-stall-ms", value: milliseconds(erasing), most: 250},
		goal{unit: "scrub-stall-ms", value: milliseconds(scrubbing)},
		goal{unit: "holding-MiB", value: float64(holding) / mebibyte},
		// The tables of small keys are rewritten too, since any of them may hold an old burst.
		goal{unit: "other-rewritten-MiB", value: float64(max(0, rewritten-holding)) / mebibyte, most: 64},
	)
}

// BenchmarkErasedOffsets compares a server's memory with a million holes and without.
func BenchmarkErasedOffsets(b *testing.B) {
	holes := 1_000_000
	if testing.Short() {
		holes = 10_000
	}
	p := startProcess(b)
	names := p.connect().streams("room", 1, nil)
	p.fill(filler{queues: names, count: 2 * holes, bodyBytes: smallBodyBytes, properties: func(number int) (wire.Properties, wire.Headers) {
		return wire.Properties(wire.NoProperties), wire.Headers(nil).Append(wire.KeysHeader, []string{"ada", "eve"}[number%2])
	}})
	p.send(http.MethodPut, "/api/streams/%2F/"+names[0]+"/groups/behind", map[string]any{"offset": 0})
	resident := func() float64 {
		p.restart(syscall.SIGTERM)
		p.get("/api/streams/%2F/" + names[0] + "/groups/behind")
		return p.residentMiB()
	}
	without := resident()
	took := p.timeErasure(map[string]any{"stream": names[0], "key": "eve"}, holes)
	p.send(http.MethodPost, "/api/scrub", nil)
	report(b, goal{unit: "erased/s", value: float64(holes) / took.Seconds()}, goal{unit: "added-MiB", value: max(0, resident()-without), most: 32})
}
