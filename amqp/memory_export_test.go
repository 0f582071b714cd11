package amqp

import "github.com/runnel/runnel/amqp/internal/broker"

// MemoryUse is the server's accounting, in bytes but for Waiting.
type MemoryUse struct {
	// Buffers is all that counts against the limit, and Bodies the part that publishers wait for.
	Buffers, Bodies int64
	State           int64
	Waiting         int
}

func (s *Server) MemoryUse() MemoryUse {
	m := s.memory
	use := MemoryUse{Buffers: m.inUse(), Bodies: m.bodies.inUse(), State: m.state.used.Load() * leaseBytes}
	m.bodies.mu.Lock()
	defer m.bodies.mu.Unlock()
	use.Waiting = len(m.bodies.waiting)
	return use
}

func (s *Server) Internals() *broker.Broker { return s.broker }
