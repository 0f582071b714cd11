package amqp

import (
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
)

func (s *Server) MemoryUse() memory.Use { return s.memory.Use() }

func (s *Server) Internals() *broker.Broker { return s.broker }
