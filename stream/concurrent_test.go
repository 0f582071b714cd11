package stream

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/runnel/runnel/retention"
)

func TestEverythingAtOnce(t *testing.T) { forJournals(t, testEverythingAtOnce) }

func testEverythingAtOnce(t *testing.T, newFixture fixtureMaker) {
	const writers, rounds, perRound = 3, 300, 7
	const total = writers * rounds * perRound
	f := newFixture(t, Options{ChunkBytes: 512, CacheBytes: 1024})
	whole, trimmed, queue := f.createLog(LogOptions{}), f.createLog(LogOptions{Async: true}), f.createLog(LogOptions{Consumed: true})
	trimmed.SetRetention(retention.Policy{MaxMessages: 50})
	group, moved := f.createGroup(queue, ""), f.createLog(LogOptions{})

	var work, chores sync.WaitGroup
	start := func(on *sync.WaitGroup, task func() error) {
		on.Go(func() {
			if err := task(); err != nil {
				t.Error(err)
			}
		})
	}
	for writer := range writers {
		start(&work, func() error {
			var b Batch
			for sequence := range rounds * perRound {
				entry := newEntry(fmt.Sprint(writer), fmt.Append(nil, sequence))
				for _, log := range []*Log{whole, trimmed, queue} {
					b.Append(log, entry)
				}
				if (sequence+1)%perRound == 0 {
					ticket, err := f.Commit(&b)
					f.Wait(ticket)
					if err != nil {
						return err
					}
				}
			}
			return nil
		})
		start(&work, func() error { return followWriter(whole, writer, rounds*perRound) })
		start(&work, func() error { return followTrimmed(trimmed, total) })
	}
	start(&work, func() error { return moveQueue(group, moved, total) })
	var done atomic.Bool
	for _, chore := range []func() error{f.Tidy, func() error { return f.Backup(io.Discard) }} {
		start(&chores, func() (err error) {
			for round := 0; err == nil && !done.Load() && round < 500; round++ {
				err = chore()
			}
			return err
		})
	}
	work.Wait()
	done.Store(true)
	chores.Wait()

	f.settle()
	equal(t, "the queue", f.stats(queue), Stats{First: total, Next: total})
	equal(t, "messages moved", moved.End(), total)
	f.reopenVerified()
}

// whenReadable repeats a read, waiting for the log when it has caught up, until it is done.
func whenReadable(log *Log, read func() (progress Progress, done bool, err error)) error {
	readable := make(chan struct{}, 1)
	defer log.Watch(func() { signal(readable) })()
	for {
		progress, done, err := read()
		if done || err != nil {
			return err
		}
		if progress == CaughtUp {
			<-readable
		}
	}
}

func followWriter(log *Log, writer, count int) error {
	cursor, err := log.NewCursor(CursorOptions{Selection: having(false, fmt.Sprint(writer))})
	if err != nil {
		return err
	}
	sequence := 0
	return whenReadable(log, func() (Progress, bool, error) {
		messages, progress, err := drain(cursor, 20)
		for _, m := range messages {
			if m.body != fmt.Sprint(sequence) {
				return progress, false, fmt.Errorf("got %s from writer %d, want %d", m.body, writer, sequence)
			}
			sequence++
		}
		return progress, sequence == count, err
	})
}

// followTrimmed checks that only retention makes a reader miss a message.
func followTrimmed(log *Log, end int64) error {
	cursor, err := log.NewCursor(CursorOptions{})
	if err != nil {
		return err
	}
	var next int64
	return whenReadable(log, func() (Progress, bool, error) {
		messages, progress, err := drain(cursor, 20)
		floor := log.view().front.Floor
		for _, m := range messages {
			if m.offset < next || m.offset > max(next, floor) {
				return progress, false, fmt.Errorf("got offset %d, want %d or up to the floor at %d", m.offset, next, floor)
			}
			next = m.offset + 1
		}
		return progress, next == end, err
	})
}

// moveQueue moves each message to another log, after releasing some once.
func moveQueue(group *Group, to *Log, count int) error {
	return whenReadable(group.Log(), func() (Progress, bool, error) {
		var b Batch
		var released []int64
		_, err := group.Offer(func(m *Message, delivery Delivery) bool {
			if m.Offset%5 == 0 && !delivery.Redelivered {
				released = append(released, m.Offset)
				return true
			}
			b.Append(to, &Entry{Body: m.Body})
			b.Settle(group, m.Offset)
			count--
			return true
		})
		if err != nil || b.Empty() && len(released) == 0 {
			return CaughtUp, false, err
		}
		for _, offset := range released {
			group.Release(offset, 1)
		}
		_, err = to.store.Commit(&b)
		return Yielded, count == 0, err
	})
}
