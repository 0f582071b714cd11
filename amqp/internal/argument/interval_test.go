package argument

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var intervalForms = map[string]Interval{
	"1Y": 365 * day, "1M": 30 * day, "7D": 7 * day, "12h": 12 * hour, "1m": minute, "30s": 30 * second,
	"7d": 7 * day, "12H": 12 * hour, "2w": 14 * day, "500ms": 500, "1y": year, "5S": 5 * second,
	"1h30m": 90 * minute, " 1h 30m\t": 90 * minute, "1M1m": 30*day + minute, "0h5m": 5 * minute,
	"7 days": 7 * day, "1 Month": 30 * day, "2mins": 2 * minute, "500 milliseconds": 500, "300Y": 300 * year,

	"": 0, " ": 0, "60": 0, "h": 0, "0s": 0, "-1h": 0, "+1h": 0, "1.5h": 0, "1h30": 0, "1x": 0, "1hs": 0, "1mss": 0, "１h": 0,
	"1H30M": 0, "30m1h": 0, "1h1h": 0, "1000001Y": 0, "9223372036854775807ms": 0, "99999999999999999999s": 0,
}

func TestParseInterval(t *testing.T) {
	for text, want := range intervalForms {
		if got, ok := ParseInterval(text); got != want || ok != (want > 0) {
			t.Errorf("%q is %d, %v; want %d", text, got, ok, want)
		}
	}
}

func TestCompoundIntervalsAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var text strings.Builder
		var want time.Duration
		for _, unit := range []struct {
			name   string
			length time.Duration
		}{{"Y", 8760 * time.Hour}, {"M", 720 * time.Hour}, {"D", 24 * time.Hour}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}} {
			if count := rapid.IntRange(0, 200).Draw(t, unit.name); count > 0 {
				fmt.Fprint(&text, count, unit.name)
				want += time.Duration(count) * unit.length
			}
		}
		if got, _ := ParseInterval(text.String()); got.Duration() != want {
			t.Fatalf("%q is %v, want %v", text.String(), got.Duration(), want)
		}
	})
}

func TestCenturiesDoNotOverflow(t *testing.T) {
	now := time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)
	if got := (300 * year).Duration(); got < math.MaxInt64-time.Millisecond {
		t.Errorf("300Y lasts %v", got)
	}
	if got := (300 * year).Before(now); got.Unix() != 0 {
		t.Errorf("300Y ago is %v", got)
	}
	if got := (1500 * millisecond).Before(now); now.Sub(got) != 1500*time.Millisecond {
		t.Errorf("1500ms ago is %v", got)
	}
}

func TestTheLastDelayRepeats(t *testing.T) {
	for failures, want := range map[int64]time.Duration{1: time.Second, 5: time.Minute, 18: 2 * time.Hour, math.MaxInt64: 2 * time.Hour} {
		if got := DelayLevels.After(failures); got != want {
			t.Errorf("failure %d waits %v, want %v", failures, got, want)
		}
	}
}

func FuzzInterval(f *testing.F) {
	for text := range intervalForms {
		f.Add(text)
	}
	now := time.Unix(1_700_000_000, 0)
	f.Fuzz(func(t *testing.T, text string) {
		interval, ok := ParseInterval(text)
		if !ok {
			return
		}
		if again, _ := ParseInterval(interval.String()); again != interval {
			t.Errorf("%q is %d, but is shown as %q, which is %d", text, interval, interval, again)
		}
		if interval.Duration() <= 0 || !interval.Before(now).Before(now) {
			t.Errorf("%q lasts %v, and began at %v", text, interval.Duration(), interval.Before(now))
		}
	})
}
