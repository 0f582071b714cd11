package stream

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/format"
)

var seedFactor = flag.Int("seeds", 1, "multiplies the number of seeds in each seeded test")

// forSeeds runs a subtest for each seed; with -short, for a quarter of them.
func forSeeds(t *testing.T, count int, test func(*testing.T, *rand.Rand)) {
	if testing.Short() {
		count = (count + 3) / 4
	}
	for seed := range count * *seedFactor {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(uint64(seed), 0))) })
	}
}

func pick[T comparable](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// logModel is what a log should hold: a slice.
type logModel struct {
	id       uint64
	messages []received
	floor    int64
	// holes are the offsets in messages that have none, and placed follows the last that AppendAt stored.
	holes     map[int64]bool
	placed    int64
	policy    retention.Policy
	sequences map[string]int64
	bookmarks bookmarkModel
	// cursor reads a little at a time, while all else happens around it.
	cursor   *Cursor
	followed int64
}

func (m *logModel) retain(now int64) {
	held := m.stats()
	for _, oldest := range m.held() {
		m.floor = oldest.offset
		expired := m.policy.MaxAge > 0 && now-oldest.arrival > m.policy.MaxAge.Microseconds()
		over := m.policy.MaxMessages > 0 && held.Messages > m.policy.MaxMessages || m.policy.MaxBytes > 0 && held.Bytes > m.policy.MaxBytes
		if !expired && (!over || held.Messages == 1) {
			return
		}
		held.Messages, held.Bytes = held.Messages-1, held.Bytes-oldest.size
	}
	m.floor = held.Next
}

func (m *logModel) stats() Stats {
	stats := Stats{First: m.floor, Next: int64(len(m.messages))}
	for _, message := range m.held() {
		stats.Messages, stats.Bytes = stats.Messages+1, stats.Bytes+message.size
	}
	return stats
}

func (m *logModel) read(options CursorOptions) (selected []received) {
	for _, message := range m.held() {
		if until := options.Until; until != nil {
			if until.Time.IsZero() && message.offset >= until.Offset || !until.Time.IsZero() && message.arrival >= until.Time.UnixMicro() {
				break
			}
		}
		if (options.Last > 0 || message.offset >= options.From) && (options.Filter == nil || options.Filter.Match(headFields(message.head))) {
			selected = append(selected, message)
		}
	}
	if options.Last > 0 {
		return selected[max(0, int64(len(selected))-options.Last):]
	}
	return selected
}

// unskippable hides a filter's requirements, which turns Bloom skipping off.
type unskippable struct{ filter.Filter }

func (unskippable) Requirements() []filter.Requirement { return nil }

type logHistory struct {
	*fixture
	random *rand.Rand
	models []*logModel
}

func TestLogsAgreeWithASlice(t *testing.T) { testLogsAgreeWithASlice(t, 16, newFixture) }

func TestLogsAgreeWithASliceWhenCommitsAreDelayed(t *testing.T) {
	testLogsAgreeWithASlice(t, 6, newDelayedFixture)
}

func testLogsAgreeWithASlice(t *testing.T, seeds int, newFixture fixtureMaker) {
	forSeeds(t, seeds, func(t *testing.T, random *rand.Rand) {
		options := Options{ChunkBytes: pick(random, 64, 256, 2048, 0), CacheBytes: pick[int64](random, 4, 2048, 0)}
		h := &logHistory{fixture: newFixture(t, options), random: random}
		for range 3 {
			h.models = append(h.models, h.newModel())
		}
		for range 400 {
			h.step()
		}
		for _, model := range h.models {
			h.compare(model, CursorOptions{})
			h.delete(model)
		}
		h.settle()
		equal(t, "keys left beside the counters", h.countKeys(format.Between(format.KindCounters.All().Upper, format.KindPayload.All().Upper)), 0)
	})
}

func (h *logHistory) newModel() *logModel {
	log := h.createLog(LogOptions{Async: h.random.IntN(3) == 0, MinFilterBytes: pick(h.random, 0, 16, 255)})
	return &logModel{id: log.ID(), sequences: map[string]int64{}, bookmarks: bookmarkModel{}}
}

func (h *logHistory) delete(model *logModel) {
	var b Batch
	log := h.Log(model.id)
	b.DeleteLog(log)
	h.commit(&b)
	model.bookmarks.closeAll(h.clock.Load())
	_, err := log.Stats()
	wantError(h.t, err, ErrDeleted)
	equal(h.t, "a deleted log", h.Log(model.id), nil)
}

func (h *logHistory) step() {
	index := h.random.IntN(len(h.models))
	model := h.models[index]
	switch roll := h.random.IntN(220); {
	case roll < 15 && h.delayed:
		h.appendAhead()
	case roll < 80:
		h.commit(h.someAppends())
	case roll < 100:
		h.advance(time.Duration(h.random.IntN(2000)) * time.Millisecond)
	case roll < 104:
		h.compareStats() // what has expired by now stays so
		h.advance(-time.Duration(h.random.IntN(5000)) * time.Millisecond)
	case roll < 110:
		model.policy = retention.Policy{
			MaxAge:      pick(h.random, 0, 0, 2*time.Second, 20*time.Second),
			MaxBytes:    pick[int64](h.random, 0, 0, 0, 100, 20_000, 500_000),
			MaxMessages: pick[int64](h.random, 0, 0, 0, 1, 50, 700),
		}
		h.Log(model.id).SetRetention(model.policy)
	case roll < 130:
		for range pick(h.random, 1, 1, calmTidyPasses+1) {
			check(h.t, h.Tidy())
		}
	case roll < 133:
		h.compareStats()
		for _, each := range h.models {
			each.bookmarks.closeAll(h.clock.Load())
		}
		h.reopenVerified()
		for _, each := range h.models {
			equal(h.t, "stats before a policy is given again", h.stats(h.Log(each.id)), each.stats())
			h.Log(each.id).SetRetention(each.policy)
			each.cursor = nil
		}
	case roll < 134:
		h.delete(model)
		h.models[index] = h.newModel()
	case roll < 142:
		h.compareStats()
	case roll < 152:
		h.compareSeek(model)
	case roll < 170:
		h.follow(model)
	case roll < 182:
		h.stepBookmarks(model)
	case roll < 200:
		h.compare(model, h.randomCursor(model))
	case roll < 208:
		h.eraseSome()
	case roll < 209:
		check(h.t, h.Scrub(h.t.Context()))
	case roll < 213:
		h.placeSome(model)
	default:
		h.compareCounts(model)
	}
	for _, each := range h.models {
		each.retain(h.clock.Load())
	}
}

func (h *logHistory) randomValue() string {
	return fmt.Sprint("v", h.random.IntN(pick(h.random, 3, 300)))
}

// appendAhead evaluates appends, and perhaps a pass of tidying, while earlier ones are not applied.
func (h *logHistory) appendAhead() {
	h.delays.hold()
	var last Ticket
	var tidying sync.WaitGroup
	for range 2 + h.random.IntN(6) {
		last = h.submit(h.someAppends())
		switch h.random.IntN(6) {
		case 0:
			h.delays.step(1)
		case 1:
			h.read(h.Log(pick(h.random, h.models...).id), CursorOptions{Last: 1})
		case 2:
			tidying.Go(func() {
				if err := h.Tidy(); err != nil {
					h.t.Error(err)
				}
			})
		}
	}
	h.delays.resume()
	check(h.t, h.Await(last))
	tidying.Wait()
}

// someAppends returns a batch of appends, which the models already have.
func (h *logHistory) someAppends() *Batch {
	var b Batch
	for range pick(h.random, 1, 1, 3, 20, 120) {
		model := pick(h.random, h.models...)
		values := make([]string, pick(h.random, 0, 1, 1, 2))
		for index := range values {
			values[index] = h.randomValue()
		}
		size, offset := h.random.IntN(80), int64(len(model.messages))
		if h.random.IntN(600) == 0 {
			size = pick(h.random, LargeBody, LargeBody+1, 2*LargeBody, 2*LargeBody+77)
		}
		entry := newEntry(strings.Join(values, " "), bodyFor(model.id, offset, size))
		duplicate := false
		if h.random.IntN(5) == 0 || size >= LargeBody {
			name := pick(h.random, "a", "b")
			highest, known := model.sequences[name]
			entry.Producer, entry.Sequence = []byte(name), highest+h.random.Int64N(5)-1
			duplicate = known && entry.Sequence <= highest
			if !duplicate {
				model.sequences[name] = entry.Sequence
			}
		}
		b.Append(h.Log(model.id), entry)
		if duplicate {
			continue
		}
		arrival := h.clock.Load()
		if offset > 0 {
			arrival = max(arrival, model.messages[offset-1].arrival)
		}
		model.messages = append(model.messages, received{offset, arrival, entry.Size, string(entry.Head), string(entry.Body)})
	}
	return &b
}

func (h *logHistory) randomTime(model *logModel) time.Time {
	if len(model.messages) == 0 {
		return h.Now()
	}
	return time.UnixMicro(pick(h.random, model.messages...).arrival + h.random.Int64N(3) - 1)
}

func (h *logHistory) randomCursor(model *logModel) (options CursorOptions) {
	offset := func() int64 { return h.random.Int64N(int64(len(model.messages))+10) - 5 }
	options.From, options.Last = offset(), pick[int64](h.random, 0, 0, 0, 1, 7, 500)
	switch h.random.IntN(4) {
	case 0:
		options.Until = &Bound{Offset: offset()}
	case 1:
		options.Until = &Bound{Time: h.randomTime(model)}
	}
	if h.random.IntN(2) == 0 {
		options.Selection = having(h.random.IntN(4) == 0, h.randomValue(), h.randomValue())
	}
	return options
}

func (h *logHistory) compare(model *logModel, options CursorOptions) {
	log, want := h.Log(model.id), model.read(options)
	equalSlices(h.t, fmt.Sprintf("reading %+v until %+v", options, options.Until), h.read(log, options), want)
	equalSlices(h.t, "reading by bursts", h.readBursts(log, options), offsetsAndHeads(want))
	if options.Filter != nil {
		options.Filter = unskippable{options.Filter}
		equalSlices(h.t, "reading without skipping", h.read(log, options), want)
	}
}

// readBursts takes most of the messages that are offered the quick way.
func (h *logHistory) readBursts(log *Log, options CursorOptions) (got []received) {
	cursor, err := log.NewCursor(options)
	check(h.t, err)
	visit := func(m *Message) bool {
		got = append(got, received{offset: m.Offset, head: string(m.Head)})
		return true
	}
	takeNext := func(head, _ []byte) bool {
		if len(got)%7 == 0 {
			return false
		}
		got = append(got, received{offset: got[len(got)-1].offset + 1, head: string(head)})
		return true
	}
	for progress := Yielded; progress == Yielded; {
		progress, err = cursor.ReadBursts(visit, takeNext)
		check(h.t, err)
	}
	return got
}

func offsetsAndHeads(messages []received) (brief []received) {
	for _, m := range messages {
		brief = append(brief, received{offset: m.offset, head: m.head})
	}
	return brief
}

func (h *logHistory) compareStats() {
	for _, model := range h.models {
		equal(h.t, "stats", h.stats(h.Log(model.id)), model.stats())
	}
}

func (h *logHistory) compareSeek(model *logModel) {
	at := h.randomTime(model)
	held := append(model.held(), received{offset: int64(len(model.messages)), arrival: math.MaxInt64})
	index := slices.IndexFunc(held, func(m received) bool { return m.arrival >= at.UnixMicro() })
	got, err := h.Log(model.id).OffsetAt(at)
	check(h.t, err)
	equal(h.t, "the offset at a time", got, held[index].offset)
}

func (h *logHistory) follow(model *logModel) {
	if model.cursor == nil {
		var err error
		model.cursor, err = h.Log(model.id).NewCursor(CursorOptions{From: model.followed})
		check(h.t, err)
	}
	limit := h.random.IntN(100)
	got, _, err := drain(model.cursor, limit)
	check(h.t, err)
	want := model.read(CursorOptions{From: model.followed})
	equalSlices(h.t, "following", got, want[:min(limit, len(want))])
	if len(got) > 0 {
		model.followed = got[len(got)-1].offset + 1
	}
}
