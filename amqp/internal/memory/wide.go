package memory

import "sync"

// wideBufferUnits write buffers hold a chunk of 1 MiB, and the 320 KiB that may have been gathered before it.
const wideBufferUnits = 11

// WideBuffer takes the place of a WriteBuffer for a replay, and for a delivery that must be whole before any of it is sent.
type WideBuffer [wideBufferUnits * WriteBufferBytes]byte

var wideBuffers = sync.Pool{New: func() any { return new(WideBuffer) }}

// TakeWideBuffer lends a buffer until GiveWideBuffer, or returns nil. It leaves
// half of the quota to the ordinary write buffers, which serve more connections.
// A caller that needs it only for speed leaves half of the rest too.
func (b *Budget) TakeWideBuffer(needed bool) *WideBuffer {
	limit := b.writeBuffers.limit / 2
	if !needed {
		limit /= 2
	}
	used := b.writeBuffers.used.Add(wideBufferUnits)
	if used > limit {
		b.writeBuffers.used.Add(-wideBufferUnits)
		return nil
	}
	return wideBuffers.Get().(*WideBuffer)
}

// GiveWideBuffer ends a loan. The caller must keep no part of the buffer.
func (b *Budget) GiveWideBuffer(buffer *WideBuffer) {
	wideBuffers.Put(buffer)
	b.writeBuffers.used.Add(-wideBufferUnits)
}
