package main

import (
	"context"
	"maps"
	"strings"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// maxSeenOffsets is more messages than a member writes in the second that an ack may take to reach the disk.
const maxSeenOffsets = 1 << 20

// seenOffsets recognises the messages that a new leader delivers again.
type seenOffsets struct {
	// ordered says that offsets only rise, so that next is all there is to remember. A group's do not.
	ordered bool
	next    int64
	recent  []int64
	// before holds those that were recent when the connection was last lost.
	before map[int64]bool
}

// add reports whether the offset is new.
func (s *seenOffsets) add(offset int64) bool {
	if s.ordered {
		fresh := offset >= s.next
		s.next = max(s.next, offset+1)
		return fresh
	}
	if len(s.recent) == 2*maxSeenOffsets {
		s.recent = append(s.recent[:0], s.recent[maxSeenOffsets:]...)
	}
	s.recent = append(s.recent, offset)
	return !s.before[offset]
}

func (s *seenOffsets) reconnected() {
	s.before = map[int64]bool{}
	for _, offset := range s.recent {
		s.before[offset] = true
	}
}

// pin replaces places that depend on the moment, such as next and now, with offsets. A reading
// that loses its leader before its first message would otherwise miss those that came meanwhile.
// A group or a cursor is placed by the server, once.
func (r *reading) pin(ctx context.Context, s *session) error {
	if r.pinned || !s.clustered || !s.isRunnel() || !r.seen.ordered || r.arguments["x-stream-cursor"] != nil {
		return nil
	}
	newest, found, err := r.firstOffset(ctx, s, amqp091.Table{"x-stream-offset": "last", "x-stream-until": "now"})
	if err != nil {
		return err
	}
	var end int64 // in a stream that holds nothing, 0 is its first message to come
	if found {
		end = newest + 1
	}
	start, err := r.startOffset(ctx, s, end)
	if err != nil {
		return err
	}
	if isKeyword(r.arguments["x-stream-until"], "now") {
		r.arguments["x-stream-until"] = end
	}
	delete(r.arguments, "x-stream-last")
	r.arguments["x-stream-offset"] = start
	r.pinned = true
	return nil
}

// startOffset finds where the reading starts in a stream that ends before end.
func (r *reading) startOffset(ctx context.Context, s *session, end int64) (int64, error) {
	from := r.arguments["x-stream-offset"]
	if offset, isOffset := from.(int64); isOffset {
		return min(offset, end), nil
	}
	if isKeyword(from, "first") {
		return 0, nil
	}
	if isKeyword(from, "next") {
		return end, nil
	}
	probe := maps.Clone(r.arguments)
	if until := probe["x-stream-until"]; until == nil || isKeyword(until, "now") {
		probe["x-stream-until"] = end
	}
	start, found, err := r.firstOffset(ctx, s, probe)
	if !found {
		return end, err
	}
	return start, err
}

func isKeyword(value any, keyword string) bool {
	text, _ := value.(string)
	return strings.EqualFold(strings.TrimSpace(text), keyword)
}

// firstOffset finds the first message that a consumer with an end would get.
func (r *reading) firstOffset(ctx context.Context, s *session, arguments amqp091.Table) (offset int64, found bool, err error) {
	arguments["x-stream-limit"] = 1
	deliveries, err := s.Consume(r.stream, "", false, false, false, false, arguments)
	if err != nil {
		return 0, false, s.explain(err)
	}
	select {
	case delivery, open := <-deliveries:
		if open {
			return offsetOf(&delivery), true, s.explain(delivery.Ack(false))
		}
		if s.IsClosed() {
			return 0, false, s.explain(amqp091.ErrClosed)
		}
		return 0, false, nil
	case <-ctx.Done():
		return 0, false, context.Cause(ctx)
	}
}
