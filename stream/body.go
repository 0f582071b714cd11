package stream

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/runnel/runnel/stream/internal/format"
)

// Body reads a large body a part at a time. The body stays readable, even if
// its message is removed, until Close.
type Body struct {
	store *Store
	whole format.Extent
	read  int64
	// closed is set once the body may have been reclaimed, which a read would take for damage.
	closed atomic.Bool
}

// OpenBody opens the body of a Large message. Call it during the visit that
// shows the message, but read only after the visit.
func (m *Message) OpenBody() *Body {
	body := &Body{store: m.store, whole: m.record.LargeBody}
	m.store.pins.add(body)
	return body
}

// Remaining is the number of bytes not yet read.
func (b *Body) Remaining() int { return int(b.whole.Length - b.read) }

// Next shows the next part, of at most LargeBody bytes, to use.
func (b *Body) Next(use func(part []byte)) error {
	if err := b.store.beginRead(); err != nil {
		return err
	}
	defer b.store.endRead()
	if b.closed.Load() {
		return errors.New("the body is closed")
	}
	part := format.Extent{Address: b.whole.Address + uint64(b.read), Length: min(b.whole.Length-b.read, LargeBody)}
	return b.store.engine.ReadPayload(part, func(value []byte) error {
		use(value)
		b.read += part.Length
		return nil
	})
}

// ReadAll reads the rest of the body, and closes it.
func (b *Body) ReadAll() ([]byte, error) {
	defer b.Close()
	whole := make([]byte, 0, b.Remaining())
	for b.Remaining() > 0 {
		if err := b.Next(func(part []byte) { whole = append(whole, part...) }); err != nil {
			return nil, err
		}
	}
	return whole, nil
}

// Close lets the body be reclaimed.
func (b *Body) Close() {
	b.closed.Store(true)
	b.store.pins.remove(b)
}

// pinSet is the large bodies that are open.
type pinSet struct {
	mu     sync.Mutex
	bodies map[*Body]struct{}
}

func (p *pinSet) add(body *Body) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bodies == nil {
		p.bodies = map[*Body]struct{}{}
	}
	p.bodies[body] = struct{}{}
}

func (p *pinSet) remove(body *Body) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.bodies, body)
}

func (p *pinSet) holds(address uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for body := range p.bodies {
		if address >= body.whole.Address && address < body.whole.Address+uint64(body.whole.Length) {
			return true
		}
	}
	return false
}
