package argument

import (
	"math"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

var now = time.Date(2025, 6, 1, 12, 0, 0, 0, time.UTC)

func clock() time.Time { return now }

func TestInteger(t *testing.T) {
	for _, value := range []any{int64(70), 70.0, "70", []byte("70"), " 070 ", wire.Decimal{Scale: 1, Value: 700}} {
		if got, ok := Integer(value); !ok || got != 70 {
			t.Errorf("%#v is %d, %v", value, got, ok)
		}
	}
	for _, value := range []any{nil, true, 1.5, 1e19, math.NaN(), math.Inf(1), "", "7.0", "7e1", "0x10", "9223372036854775808", now, []any{int64(1)}} {
		if got, ok := Integer(value); ok {
			t.Errorf("%#v is read as %d", value, got)
		}
	}
}

func TestTime(t *testing.T) {
	for _, value := range []any{now, now.UnixMilli(), "1748779200000", "2025-06-01T12:00:00Z", "2025-06-01 14:00:00.000+02:00", []byte("2025-06-01t12:00:00z")} {
		if got, ok := Time(value); !ok || !got.Equal(now) {
			t.Errorf("%#v is %v, %v", value, got, ok)
		}
	}
	for _, value := range []any{"2025-06-01", "2025-06-01T12:00:00", "noon", true, nil} {
		if got, ok := Time(value); ok {
			t.Errorf("%#v is read as %v", value, got)
		}
	}
	// The zero Time means "none" to callers, and the store counts in microseconds.
	for _, value := range []any{time.Time{}, "0001-01-01T00:00:00Z", int64(math.MinInt64), int64(math.MaxInt64), time.Unix(math.MaxInt64/2, 0)} {
		if got, _ := Time(value); got.IsZero() || !time.UnixMicro(got.UnixMicro()).Equal(got) {
			t.Errorf("%#v is %v", value, got)
		}
	}
}

func TestTheLatestDelayHolds(t *testing.T) {
	headers := wire.Table{DelayLevelHeader: 2, DeliverAtHeader: now.Add(3 * time.Second), DelayHeader: 7000}.Encode()
	for delayedExchange, want := range map[bool]time.Duration{false: 5 * time.Second, true: 7 * time.Second} {
		if got, err := ReadDirections(headers, delayedExchange, clock); err != nil || got.Due.Sub(now) != want {
			t.Errorf("delayed exchange %v: due in %v, %v; want %v", delayedExchange, got.Due.Sub(now), err, want)
		}
	}
}

func TestCommonHeadersAreReadWithoutAllocating(t *testing.T) {
	headers := wire.Table{
		wire.FilterValueHeader: []any{"a", 7}, wire.KeysHeader: "k", CopyHeader: []any{"b"}, ProducerHeader: "p", SequenceHeader: 1 << 20, "city": "Oslo",
	}.Encode()
	var got Directions
	if count := testing.AllocsPerRun(10, func() { got, _ = ReadDirections(headers, true, clock) }); count > 0 || got.Sequence != 1<<20 || !got.Copied {
		t.Errorf("%v allocations to read %+v", count, got)
	}
}

var awkwardValues = rapid.OneOf(
	rapid.Int64().AsAny(), rapid.Float64().AsAny(), rapid.Bool().AsAny(), rapid.StringN(0, 400, -1).AsAny(), rapid.SliceOf(rapid.Byte()).AsAny(),
	rapid.SampledFrom([]any{
		nil, now, time.Unix(1<<60, 0), wire.Decimal{Scale: 255, Value: -1}, wire.Table{}, []any{}, []any{[]any{}}, []any{strings.Repeat("北", 99), 1.5},
		"stream", "quorum", "1h", "first", "now", "a = ", "a || b", strings.Repeat("\x00", 300), strings.Repeat("(", 99),
	}),
)

var refusalForm = regexp.MustCompile(`(?s)^invalid (?:arg|header) '([^']+)': received .+; .{8,}$`)

// Whatever is sent, a refusal names an argument, its value and some advice, and fits a close text uncut.
func TestRefusalsExplainThemselves(t *testing.T) {
	const room = wire.MaxShort - len("PRECONDITION_FAILED - ")
	for names, read := range map[string]func(wire.Table) error{
		"x-queue-type x-max-age x-max-length x-max-length-bytes x-stream-flush x-stream-filter-size-bytes x-stream-other x-message-ttl x-expires x-overflow " +
			"x-dead-letter-exchange x-dead-letter-routing-key x-max-priority x-delivery-limit x-single-active-consumer x-queue-leader-locator": func(table wire.Table) error {
			_, _, err := ParseQueue(table)
			return err
		},
		"x-stream-offset x-stream-last x-stream-until x-stream-limit x-stream-filter x-stream-filter-tags x-stream-filter-sql x-stream-match-unfiltered " +
			"x-stream-timestamps x-stream-group x-stream-order-by x-stream-retry-delays x-stream-max-retries x-stream-other x-priority": func(table wire.Table) error {
			_, err := ParseReading(table, now)
			return err
		},
		"CC BCC x-stream-filter-value x-stream-keys x-stream-producer x-stream-sequence x-stream-retry-delays x-delay x-delay-level x-deliver-at": func(table wire.Table) error {
			_, err := ReadDirections(table.Encode(), true, clock)
			return err
		},
	} {
		for _, name := range strings.Fields(names) {
			rapid.Check(t, func(t *rapid.T) {
				table := rapid.MapOfN(rapid.SampledFrom(strings.Fields(names)), awkwardValues, 0, 1).Draw(t, "another")
				table[name] = awkwardValues.Draw(t, name)
				err := read(table)
				if err == nil {
					return
				}
				text := err.Error()
				named := refusalForm.FindStringSubmatch(text)
				if named == nil || !strings.Contains(names, named[1]) || refusal.KindOf(err) != refusal.Invalid || len(text) > room || !utf8.ValidString(text) {
					t.Fatalf("a poor refusal of %d bytes: %s", len(text), text)
				}
			})
		}
	}
}
