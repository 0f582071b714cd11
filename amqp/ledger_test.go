package amqp

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/runnel/runnel/amqp/internal/broker"
)

// ledgerModel drives a ledger beside a map from each unacked tag to its holder.
type ledgerModel struct {
	ledger  ledger
	holders []*subscription
	lastTag uint64
	unacked map[uint64]*subscription
	// uncommitted were taken while the ledger was pinned.
	uncommitted []span
}

func (m *ledgerModel) deliver(t *rapid.T) {
	holder := rapid.SampledFrom(m.holders).Draw(t, "holder")
	m.lastTag += rapid.Uint64Range(0, 1).Draw(t, "tags of no-ack deliveries")
	for range rapid.SampledFrom([]int{1, 2, runLength - 1, runLength, 3 * runLength}).Draw(t, "count") {
		m.lastTag++
		m.ledger.add(m.lastTag, holder, broker.Receipt{})
		m.unacked[m.lastTag] = holder
	}
}

// settle checks that take shows exactly the chosen tags, in order.
func (m *ledgerModel) settle(t *rapid.T, chosen func(tag uint64) bool, take func(visit func(span))) {
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(m.unacked)), func(tag uint64) bool { return !chosen(tag) })
	var got []uint64
	take(func(s span) {
		for tag := s.tag; tag < s.tag+uint64(s.count); tag++ {
			if got = append(got, tag); m.unacked[tag] != s.holder {
				t.Fatalf("tag %d has the wrong holder", tag)
			}
			delete(m.unacked, tag)
		}
		if m.ledger.pinned {
			m.uncommitted = append(m.uncommitted, s)
		}
	})
	if !slices.Equal(got, want) {
		t.Fatalf("took %v, want %v", got, want)
	}
}

func (m *ledgerModel) ack(t *rapid.T) {
	tag, multiple := rapid.Uint64Range(0, m.lastTag+1).Draw(t, "tag"), rapid.Bool().Draw(t, "multiple")
	known := m.unacked[tag] != nil
	m.settle(t, func(each uint64) bool { return known && (each == tag || multiple && each < tag) }, func(visit func(span)) {
		if m.ledger.take(tag, multiple, visit) != known {
			t.Fatalf("tag %d is unacked: %v", tag, known)
		}
	})
}

func (m *ledgerModel) ackAll(t *rapid.T) {
	m.settle(t, func(uint64) bool { return true }, m.ledger.takeAll)
}

func (m *ledgerModel) rollBack(t *rapid.T) {
	for _, s := range m.uncommitted {
		m.ledger.restore(s)
		for index := range uint64(s.count) {
			m.unacked[s.tag+index] = s.holder
		}
	}
	m.commit(t)
}

func (m *ledgerModel) commit(t *rapid.T) {
	m.uncommitted = nil
	if m.ledger.unpin(); len(m.ledger.runs) > 2*len(m.unacked) {
		t.Fatalf("keeps %d runs for %d deliveries", len(m.ledger.runs), len(m.unacked))
	}
}

func TestLedgerAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ch := &channel{connection: &connection{}}
		m := &ledgerModel{
			ledger: ledger{footprint: &ch.connection.footprint}, holders: []*subscription{{channel: ch}, {channel: ch}}, unacked: map[uint64]*subscription{},
		}
		t.Repeat(map[string]func(*rapid.T){
			"deliver": m.deliver, "ack": m.ack, "ack again": m.ack, "ack all": m.ackAll, "roll back": m.rollBack,
			"begin":  func(*rapid.T) { m.ledger.pinned = true },
			"commit": m.commit,
			"": func(t *rapid.T) {
				if m.ledger.count != int64(len(m.unacked)) {
					t.Fatalf("counts %d, want %d", m.ledger.count, len(m.unacked))
				}
			},
		})
		m.rollBack(t)
		if m.ackAll(t); len(m.ledger.runs) > 0 || ch.connection.footprint.bytes != 0 {
			t.Fatalf("an empty ledger keeps %d runs and %d bytes", len(m.ledger.runs), ch.connection.footprint.bytes)
		}
	})
}
