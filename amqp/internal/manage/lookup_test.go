package manage_test

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"
)

const messagesPath = "/api/streams/%2F/log/messages?"

type messagePage struct {
	Messages []struct {
		Offset       int64
		Payload      string
		Encoding     string `json:"payload_encoding"`
		PayloadBytes int    `json:"payload_bytes"`
	}
	Next *int64
}

func (f fixture) find(query string) messagePage {
	f.t.Helper()
	return decode[messagePage](f.t, f.want(200, "GET "+messagesPath+query).body)
}

func startWithStream(t *testing.T, configure ...func(*site)) (fixture, *client.Channel) {
	f := start(t, configure...)
	f.want(201, "PUT /api/queues/%2F/log", streamBody)
	return f, f.channel()
}

func TestLookup(t *testing.T) {
	f, channel := startWithStream(t)
	for n := range 12 { // one a minute
		publish(t, channel, "log", client.Publishing{MessageId: fmt.Sprint("m", n), Headers: client.Table{
			"x-stream-keys": fmt.Sprint("all order_", n), "x-stream-filter-value": []string{"A", "B", "C"}[n%3], "n": n,
		}})
		f.advance(time.Minute)
	}
	for query, want := range map[string]string{
		"":                                       "[0 1 2 3 4 5 6 7 8 9 10 11]",
		"offset=10&id=&key=*&tags=*&sql=&from=":  "[10 11]",
		"offset=99":                              "[]",
		"limit=2":                                "[0 1] then 2",
		"offset=10&limit=2":                      "[10 11]",
		"id=m7":                                  "[7]",
		"key=order_1":                            "[1]",
		"key=order_1*":                           "[1 10 11]",
		"tags=A||C&limit=3":                      "[0 2 3] then 5",
		"tags=A&sql=" + url.QueryEscape("n > 4"): "[6 9]",
		"from=2025-01-31T08:03:00Z&to=2025-01-31T09:05:00+01:00": "[3 4]",
		fmt.Sprint("offset=1&to=", epoch.UnixMilli()+2*60_000+1): "[1 2]",
		"to=0":                             "[]",
		"last=3":                           "[9 10 11]",
		"last=3&before=9":                  "[6 7 8]",
		"last=3&before=1":                  "[0]",
		"before=0":                         "[]",
		"last=2&tags=B":                    "[7 10]",
		"last=5&from=2025-01-31T08:10:00Z": "[10 11]",
		"last=5&limit=1":                   "[7] then 8",
	} {
		page, offsets := f.find(query), []int64{}
		for _, m := range page.Messages {
			offsets = append(offsets, m.Offset)
		}
		got := fmt.Sprint(offsets)
		if page.Next != nil {
			got += fmt.Sprint(" then ", *page.Next)
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", query, got, want)
		}
	}
	for query, phrase := range map[string]string{
		"tag=A": "no such parameter", "limit=0": "1 to 1000", "limit=1001": "1 to 1000", "offset=-1": "0 or more", "last=x": "'last'",
		"from=today": "RFC 3339", "tags=||": "'tags'", "sql=n+%3E": "'sql'", "id=1&id=2": "give it once", "id=%zz": "invalid query",
	} {
		f.refused(400, phrase, "GET "+messagesPath+query)
	}
	f.shows("/api/streams/%2F/log", fmt.Sprintf(`{"first_offset": 0, "next_offset": 12, "messages": 12, "first_timestamp": %d}`, epoch.UnixMilli()))
	f.want(201, "PUT /api/queues/%2F/work")
	f.refused(404, "not a stream", "GET /api/streams/%2F/work/messages")
}

func TestAwkwardPropertiesStayJSON(t *testing.T) {
	f, channel := startWithStream(t)
	publish(t, channel, "log", client.Publishing{
		ContentType: "text/\xff", DeliveryMode: 2, Priority: 3, Timestamp: epoch, AppId: "shop", Body: []byte("<b>\"\x00"),
		Headers: client.Table{
			"nan": math.NaN(), "huge": int64(math.MaxInt64), "bytes": []byte{0xff}, "void": nil, "price": client.Decimal{Scale: 2, Value: 1999},
			"nested": client.Table{"list": []any{math.Inf(-1), true}}, "far": time.Unix(1<<60, 0), "BCC": []any{"secret"},
		},
	})
	got := f.want(200, "GET "+messagesPath).body
	wantJSON(t, got, `{"next": null, "messages": [{
		"offset": 0, "timestamp": 1738310400000, "exchange": "", "routing_key": "log", "payload": "<b>\"\u0000", "payload_encoding": "string",
		"properties": {"content_type": "Not UTF-8, base64 is: dGV4dC//", "delivery_mode": 2, "priority": 3, "timestamp": 1738310400, "app_id": "shop",
			"headers": {"nan": "NaN", "huge": 9223372036854775807, "bytes": "Not UTF-8, base64 is: /w==", "void": null, "price": 19.99,
				"nested": {"list": ["-Inf", true]}, "far": 1152921504606846976}}}]}`)
	equal(t, strings.Contains(got, "secret"), false)
}

func TestPayloadsSurviveBeingWrittenInPieces(t *testing.T) {
	f, channel := startWithStream(t)
	text := strings.Repeat("a😀é北", 40_000) // its characters straddle the pieces in every way
	bodies := []string{"", "é", text, text[1:], text + "\xff", text[:len(text)-1], "\xff" + text[:1001]}
	for _, body := range bodies {
		publish(t, channel, "log", client.Publishing{Body: []byte(body)})
	}
	page := f.find("")
	equal(t, len(page.Messages), len(bodies))
	for index, m := range page.Messages {
		want, encoding := bodies[index], "string"
		if index >= 4 {
			want, encoding = base64.StdEncoding.EncodeToString([]byte(want)), "base64"
		}
		if m.Payload != want || m.Encoding != encoding || m.PayloadBytes != len(bodies[index]) {
			t.Errorf("message %d: got %d bytes as %d of %s, want %d of %s", index, m.PayloadBytes, len(m.Payload), m.Encoding, len(want), encoding)
		}
	}
	var cut []string
	for _, m := range f.find("truncate=6").Messages {
		cut = append(cut, m.Payload)
	}
	equal(t, cut, []string{"", "é", "a😀", "😀é", "a😀", "a😀", "/2Hwn5iA"})
}

// heapWatcher is a client that measures the live heap now and then while it is written to.
type heapWatcher struct {
	http.ResponseWriter
	written, leaveAfter int
	most                uint64
}

func liveHeap() uint64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC() // The first only moves what pools hold aside.
	runtime.ReadMemStats(&memory)
	return memory.HeapAlloc
}

func (w *heapWatcher) Write(data []byte) (int, error) {
	const interval = 4 << 20
	if w.written%interval+len(data) >= interval {
		w.most = max(w.most, liveHeap())
	}
	w.written += len(data)
	if w.written > w.leaveAfter {
		return 0, io.ErrClosedPipe
	}
	return len(data), nil
}

func onDisk(t testing.TB) func(*site) {
	return func(s *site) { s.storeOptions.FS, s.storeOptions.Dir = nil, t.TempDir() }
}

func TestALookupHoldsNoWholeBodyAndEndsWithItsClient(t *testing.T) {
	const size = 16 << 20
	f, channel := startWithStream(t, onDisk(t), func(s *site) { s.storeOptions.CacheBytes = 1 }) // no cache, which would hold the blocks
	publish(t, channel, "log", filler(2, size)...)
	check(t, channel.Close())
	f.restart()
	before := liveHeap()
	watcher := &heapWatcher{ResponseWriter: httptest.NewRecorder(), leaveAfter: size - 1<<20}
	defer func() {
		equal[any](t, recover(), http.ErrAbortHandler)
		if grown := int64(watcher.most) - int64(before); grown > size/4 || watcher.written > size {
			t.Errorf("the heap grew by %d bytes, and %d were written", grown, watcher.written)
		}
	}()
	f.web.Config.Handler.ServeHTTP(watcher, f.request("GET "+messagesPath, ""))
}

func TestDamageNeverLooksLikeAWholePage(t *testing.T) {
	f, channel := startWithStream(t, onDisk(t))
	random, messages := rand.NewChaCha8([32]byte{}), make([]client.Publishing, 200)
	for index := range messages {
		messages[index].Body = make([]byte, 10_000)
		_, _ = random.Read(messages[index].Body)
	}
	publish(t, channel, "log", messages...)
	f.stop()
	tables, err := filepath.Glob(filepath.Join(f.storeOptions.Dir, "*", "*.sst"))
	check(t, err)
	equal(t, slices.ContainsFunc(tables, func(table string) bool {
		data, err := os.ReadFile(table)
		at := bytes.Index(data, messages[100].Body[5000:5032])
		if at >= 0 {
			data[at] ^= 1
		}
		check(t, cmp.Or(err, os.WriteFile(table, data, 0o600)))
		return at >= 0
	}), true)
	f.open()

	response, err := f.web.Client().Do(f.request("GET "+messagesPath+"limit=200", ""))
	check(t, err)
	defer response.Body.Close()
	_, err = io.ReadAll(response.Body)
	equal(t, err, io.ErrUnexpectedEOF)
	f.refused(500, "'log'", "GET "+messagesPath+"offset=100")
	equal(t, len(f.find("limit=10").Messages), 10)

	f.refused(503, "damaged", "GET /healthz")
	wantJSON(t, f.want(503, "GET /api/health/checks/alarms").body, `{"status": "failed"}`)
	f.refused(503, "damaged", "POST /api/exchanges/%2F/amq.default/publish", `{"payload": ""}`)
	f.refused(500, "damaged", "GET /api/backup")
}

func TestGroups(t *testing.T) {
	const group = "/api/streams/%2F/log/groups/a%2Fb"
	f, channel := startWithStream(t)
	f.shows("/api/streams/%2F/log/groups", `[]`)
	f.want(404, "GET "+group)
	publish(t, channel, "log", filler(30, 1)...)
	f.want(201, "PUT "+group, `{"offset": 5}`)
	f.shows("/api/groups", `[{"name": "a/b", "stream": "log", "vhost": "/", "members": 0, "position": 5, "unread": 25}]`)

	deliveries, err := channel.Consume("log", "", false, false, false, false, client.Table{"x-stream-group": "a/b", "x-stream-filter-sql": "1 = 1"})
	check(t, err)
	for offset := range int64(10) {
		equal[any](t, receive(t, deliveries).Headers["x-stream-offset"], 5+offset)
	}
	f.shows(group, `{"filters": {"x-stream-filter-sql": "1 = 1"}, "members": 1, "position": 15, "unread": 15, "unacked": 10, "waiting": 0, "trimmed": 0}`)
	f.refused(409, "members", "PUT "+group, `{"offset": "first"}`)
	f.refused(409, "members", "DELETE "+group)
	check(t, channel.Close())

	for offset, position := range map[string]int{`"first"`: 0, `"last"`: 29, `"next"`: 30, `"7"`: 7, `"2025-01-31T08:00:00Z"`: 0} {
		f.want(204, "PUT "+group, `{"offset": `+offset+`}`)
		f.shows(group, fmt.Sprintf(`{"position": %d, "unread": %d}`, position, 30-position))
	}
	f.refused(400, "offset", "PUT "+group, `{}`)
	f.refused(400, "use first, last", "PUT "+group, `{"offset": "soon"}`)
	f.want(204, "DELETE "+group)
	f.want(404, "DELETE "+group)
}

// LIKE never skips data, so it shows what each query would find with no Bloom filters.
func TestSkippingChangesNoAnswer(t *testing.T) {
	f, channel := startWithStream(t, func(s *site) { s.storeOptions.ChunkBytes = 256 })
	random := rand.New(rand.NewPCG(1, 2))
	term := func() string { return fmt.Sprint("t", random.IntN(40)) }
	messages := make([]client.Publishing, 1500)
	for index := range messages {
		if random.IntN(5) > 0 {
			messages[index] = client.Publishing{MessageId: term(), Headers: client.Table{
				"x-stream-keys": term() + " " + term(), "x-stream-filter-value": []any{term(), term()}[:1+random.IntN(2)],
			}}
		}
	}
	publish(t, channel, "log", messages...)
	check(t, f.store.Tidy()) // which summarises runs
	found := 0
	for range 10 {
		terms := strings.NewReplacer("$1", term(), "$2", term())
		for query, plain := range map[string]string{
			"id=$1":                                  "p.message_id LIKE '$1'",
			"key=$1":                                 "KEYS LIKE '$1'",
			"tags=$1||$2":                            "TAGS LIKE '$1' OR TAGS LIKE '$2'",
			"key=$1&tags=$2":                         "KEYS LIKE '$1' AND TAGS LIKE '$2'",
			"sql=KEYS IN ('$1', '$2')":               "KEYS LIKE '$1' OR KEYS LIKE '$2'",
			"sql=TAGS = '$1' OR p.message_id = '$2'": "TAGS LIKE '$1' OR p.message_id LIKE '$2'",
			"sql=TAGS = '$1' AND NOT p.message_id = '$2'": "TAGS LIKE '$1' AND NOT p.message_id LIKE '$2'",
		} {
			page := []string{"&limit=1000", "&last=5"}[random.IntN(2)]
			got := f.find(strings.ReplaceAll(terms.Replace(query), " ", "+") + page)
			equal(t, got, f.find("sql="+url.QueryEscape(terms.Replace(plain))+page))
			found += len(got.Messages)
		}
	}
	equal(t, found > 0 && f.store.Metrics().ChunksSkipped > 0, true)
}
