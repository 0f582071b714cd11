package amqp_test

import (
	"bytes"
	"strconv"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

const (
	bulkStream = "bulk"
	// bulkBytes takes more than one entry of the raft log, and fills a memtable.
	bulkBytes = 1200 << 10
	bulkKept  = 3
	// absenceTime is past that for which the others keep their logs for a member.
	absenceTime = 32 * time.Second
)

// bulk is a stream of a few large messages. They make nodes flush, compact and cut their logs.
type bulk struct {
	// sent counts the messages, and confirmed is the highest of them that was.
	sent, confirmed int
}

func bulkBody(id int) []byte { return bytes.Repeat([]byte{byte(id), 1, 2}, bulkBytes/3) }

// publishBulk sends large messages through any node, while later faults go on.
func (s *simulation) publishBulk(count int) {
	p := oneOf(s.random, s.members()...).running.Load()
	if p == nil || !s.founded {
		return
	}
	s.note("%d large messages go to %s", count, p.machine.name)
	first := s.bulk.sent + 1
	s.bulk.sent += count
	s.operating.Go(func() {
		v := s.visit(p)
		defer time.AfterFunc(writerPatience, v.hangUp).Stop()
		v.run(func() {
			channel := v.Channel()
			channel.DeclareStream(bulkStream, amqp091.Table{"x-max-length": bulkKept})
			for id := first; id < first+count; id++ {
				channel.Send("", bulkStream, amqp091.Publishing{MessageId: strconv.Itoa(id), Body: bulkBody(id)})
				s.mu.Lock()
				s.bulk.confirmed = max(s.bulk.confirmed, id)
				s.mu.Unlock()
			}
		})
	})
}

// load is mostly one large message. Now and then it is so many, while a node is down, that the node needs a snapshot.
func (s *simulation) load() {
	if s.random.IntN(8) > 0 {
		s.publishBulk(1)
		return
	}
	s.crash()
	s.publishBulk(6)
	time.Sleep(absenceTime)
}

func (b *bulk) check(l *life) {
	if b.confirmed == 0 {
		return
	}
	kept, found := l.look(bulkStream), false
	for _, d := range kept {
		id, _ := strconv.Atoi(d.MessageId) // a wrong ID has the wrong body
		l.require(bytes.Equal(d.Body, bulkBody(id)), "large message %q came with another body", d.MessageId)
		found = found || id == b.confirmed
	}
	l.require(found || len(kept) == bulkKept, "large message %d is gone", b.confirmed)
}
