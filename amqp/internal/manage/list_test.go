package manage

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAPageIsThatPartOfTheWholeOrder(t *testing.T) {
	type item struct {
		ID   int `json:"id"`
		Size int `json:"size"`
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		items := make([]item, random.IntN(40))
		for index := range items {
			items[index] = item{index, random.IntN(8)}
		}
		split := random.IntN(len(items) + 1)
		l := listing[item, item]{items: concatenate(sequenceOf(items[:split]), sequenceOf(items[split:])), describe: func(i item) item { return i }}
		field, reverse := []string{"", "size"}[random.IntN(2)], random.IntN(2) == 0
		want := slices.Clone(items)
		if field != "" {
			slices.SortStableFunc(want, func(x, y item) int { return x.Size - y.Size })
		}
		if reverse {
			slices.Reverse(want)
		}
		end := random.IntN(len(items) + 1)
		first := random.IntN(end + 1)
		page, whole := l.choose(field, reverse, first, end), l.choose(field, reverse, 0, math.MaxInt)
		if !slices.Equal(page, want[first:end]) || !slices.Equal(whole, want) {
			t.Fatalf("by %q, reversed %v, from %d to %d: got %v of %v, want %v", field, reverse, first, end, page, whole, want)
		}
	}
}

func TestAFirstPageVisitsLittleMoreThanItself(t *testing.T) {
	visited := 0
	numbers := convert(sequenceOf(make([]int, 1000)), func(number int) int {
		visited++
		return number
	})
	page := listing[int, int]{items: numbers}.choose("", false, 0, 10)
	if len(page) != 10 || visited > 11 {
		t.Errorf("%d were visited for a page of %d", visited, len(page))
	}
}
