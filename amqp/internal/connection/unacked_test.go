package connection

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
)

// unackedModel drives unacked deliveries beside a map from each unacked tag to its holder.
type unackedModel struct {
	unacked unacked
	holders []*subscription
	lastTag uint64
	model   map[uint64]*subscription
	// uncommitted were taken while the blocks were pinned.
	uncommitted []span
}

func (m *unackedModel) deliver(t *rapid.T) {
	holder := rapid.SampledFrom(m.holders).Draw(t, "holder")
	m.lastTag += rapid.Uint64Range(0, 1).Draw(t, "tags of no-ack deliveries")
	for range rapid.SampledFrom([]int{1, 2, blockLength - 1, blockLength, 3 * blockLength}).Draw(t, "count") {
		m.lastTag++
		m.unacked.add(m.lastTag, holder, broker.Receipt{})
		m.model[m.lastTag] = holder
	}
}

// settle checks that take shows exactly the chosen tags, in order.
func (m *unackedModel) settle(t *rapid.T, chosen func(tag uint64) bool, take func(visit func(span))) {
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(m.model)), func(tag uint64) bool { return !chosen(tag) })
	var got []uint64
	take(func(s span) {
		for tag := s.tag; tag < s.tag+uint64(s.count); tag++ {
			got = append(got, tag)
			if m.model[tag] != s.holder {
				t.Fatalf("tag %d has the wrong holder", tag)
			}
			delete(m.model, tag)
		}
		if m.unacked.pinned {
			m.uncommitted = append(m.uncommitted, s)
		}
	})
	if !slices.Equal(got, want) {
		t.Fatalf("took %v, want %v", got, want)
	}
}

func (m *unackedModel) ack(t *rapid.T) {
	tag, multiple := rapid.Uint64Range(0, m.lastTag+1).Draw(t, "tag"), rapid.Bool().Draw(t, "multiple")
	known := m.model[tag] != nil
	m.settle(t, func(each uint64) bool { return known && (each == tag || multiple && each < tag) }, func(visit func(span)) {
		if m.unacked.take(tag, multiple, visit) != known {
			t.Fatalf("tag %d is unacked: %v", tag, known)
		}
	})
}

func (m *unackedModel) ackAll(t *rapid.T) {
	m.settle(t, func(uint64) bool { return true }, m.unacked.takeAll)
}

func (m *unackedModel) rollBack(t *rapid.T) {
	for _, s := range m.uncommitted {
		m.unacked.restore(s)
		for index := range uint64(s.count) {
			m.model[s.tag+index] = s.holder
		}
	}
	m.commit(t)
}

func (m *unackedModel) commit(t *rapid.T) {
	m.uncommitted = nil
	m.unacked.unpin()
	if len(m.unacked.blocks) > 2*len(m.model) {
		t.Fatalf("keeps %d blocks for %d deliveries", len(m.unacked.blocks), len(m.model))
	}
}

func TestUnackedDeliveriesAgreeWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ch := &channel{connection: &Connection{account: memory.NewBudget(memory.Limits{}).NewAccount(nil)}}
		state := &ch.connection.account.State
		m := &unackedModel{
			unacked: unacked{state: state}, holders: []*subscription{{channel: ch}, {channel: ch}}, model: map[uint64]*subscription{},
		}
		t.Repeat(map[string]func(*rapid.T){
			"deliver": m.deliver, "ack": m.ack, "ack again": m.ack, "ack all": m.ackAll, "roll back": m.rollBack,
			"begin":  func(*rapid.T) { m.unacked.pinned = true },
			"commit": m.commit,
			"": func(t *rapid.T) {
				if m.unacked.count != int64(len(m.model)) {
					t.Fatalf("counts %d, want %d", m.unacked.count, len(m.model))
				}
			},
		})
		m.rollBack(t)
		m.ackAll(t)
		if len(m.unacked.blocks) > 0 || state.Bytes() != 0 {
			t.Fatalf("with nothing unacked it keeps %d blocks and %d bytes", len(m.unacked.blocks), state.Bytes())
		}
	})
}
