package bench

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// BenchmarkCursor replays a stream with a cursor and without, in turn.
func BenchmarkCursor(b *testing.B) {
	count := 5_000_000
	if testing.Short() {
		count = 50_000
	}
	p := startProcess(b)
	names := p.connect().streams("room", 1, nil)
	p.fill(filler{queues: names, count: count, bodyBytes: smallBodyBytes})
	d := p.connect()
	var plain, remembered []time.Duration
	for run := range 5 {
		plain = append(plain, d.timeRead(names[0], firstWith(nil), count))
		remembered = append(remembered, d.timeRead(names[0], firstWith(wire.Table{"x-stream-cursor": strconv.Itoa(run)}), count))
	}
	report(b, goal{unit: "cursor/plain-rate", value: float64(percentile(plain, 50)) / float64(percentile(remembered, 50)), least: 0.9})
}

// BenchmarkSidebar summarises 200 rooms, in each of which 20 messages are unread.
func BenchmarkSidebar(b *testing.B) {
	const rooms, unread = 200, 20
	each := 5000
	if testing.Short() {
		each = 500
	}
	p := startProcess(b)
	names := p.connect().streams("room", rooms, nil)
	p.fill(filler{queues: names, count: rooms * each, bodyBytes: smallBodyBytes, properties: func(number int) (wire.Properties, wire.Headers) {
		return wire.Properties(wire.NoProperties), wire.Headers(nil).Append(wire.FilterValueHeader, []string{"say", "edit"}[number/rooms%2])
	}})
	for _, name := range names {
		p.send(http.MethodPut, "/api/streams/%2F/"+name+"/cursors/ada", map[string]any{"offset": each - unread - 1})
	}
	p.restart(syscall.SIGTERM) // so that all of it is on disk
	summarize := func(tags string, want int) float64 {
		return milliseconds(medianOf(21, func() time.Duration {
			start := time.Now()
			answer := p.send(http.MethodPost, "/api/summaries/%2F", map[string]any{"streams": names, "cursor": "ada", "tags": tags})
			took := time.Since(start)
			var got struct{ Streams []struct{ Unread int } }
			must(b, json.Unmarshal(answer, &got))
			if len(got.Streams) != rooms || got.Streams[rooms-1].Unread != want {
				b.Fatalf("got %+v", got)
			}
			return took
		}))
	}
	report(b, goal{unit: "sidebar-ms", value: summarize("*", unread), most: 20}, goal{unit: "filtered-sidebar-ms", value: summarize("say", unread/2), most: 20})
}

// send makes a request with a JSON body, and returns the answer.
func (p *process) send(method, path string, fields map[string]any) []byte {
	body, err := json.Marshal(fields)
	must(p.b, err)
	request, err := http.NewRequest(method, p.httpURL+path, bytes.NewReader(body))
	must(p.b, err)
	response, err := http.DefaultClient.Do(request)
	must(p.b, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(p.b, err)
	if response.StatusCode >= http.StatusMultipleChoices {
		p.b.Fatalf("%s: %s: %s", path, response.Status, answer)
	}
	return answer
}
