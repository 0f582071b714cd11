package manage

import (
	"iter"
	"slices"

	"github.com/runnel/runnel/amqp/internal/broker"
)

// sequence is items of a known number that are produced only as far as they are read.
type sequence[Item any] struct {
	count int
	all   iter.Seq[Item]
}

func sequenceOf[Item any](items []Item) sequence[Item] {
	return sequence[Item]{len(items), slices.Values(items)}
}

func snapshotOf[Item any](snapshot broker.Snapshot[Item]) sequence[Item] {
	return sequence[Item]{snapshot.Len(), snapshot.All}
}

// convert makes each item into another as it is read.
func convert[From, To any](s sequence[From], change func(From) To) sequence[To] {
	return sequence[To]{s.count, func(yield func(To) bool) {
		for item := range s.all {
			if !yield(change(item)) {
				return
			}
		}
	}}
}

func concatenate[Item any](parts ...sequence[Item]) (joined sequence[Item]) {
	for _, part := range parts {
		joined.count += part.count
	}
	joined.all = func(yield func(Item) bool) {
		for _, part := range parts {
			for item := range part.all {
				if !yield(item) {
					return
				}
			}
		}
	}
	return joined
}

// gatherLazily is gather for what a vhost may have millions of.
func gatherLazily[Item any](r *request, holdings func(*broker.VHost) sequence[Item]) (sequence[Item], error) {
	parts, err := gather(r, func(v *broker.VHost) []sequence[Item] { return []sequence[Item]{holdings(v)} })
	return concatenate(parts...), err
}

// slice returns the items from first up to, but not including, end.
func (s sequence[Item]) slice(first, end int) []Item {
	items, position := make([]Item, 0, max(0, min(end, s.count)-first)), 0
	for item := range s.all {
		if position >= end {
			break
		}
		if position >= first {
			items = append(items, item)
		}
		position++
	}
	return items
}
