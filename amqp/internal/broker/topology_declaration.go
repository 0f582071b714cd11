package broker

import (
	"sync"
	"sync/atomic"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// These bound the memory of the declarations that are remembered to about 2 MiB.
const (
	maxSharedDeclarations  = 1024
	maxSharedArgumentBytes = 512
)

// declaration is a queue's arguments and what they ask for. It is immutable, so
// queues that were declared alike share one. That is half the memory of a stream.
type declaration struct {
	argument.Queue
	arguments wire.Table
	// lastMerged lets the queues that have one policy share their settings too.
	lastMerged atomic.Pointer[mergedSettings]
}

type mergedSettings struct {
	policy   *Policy
	settings argument.Queue
}

// under returns the settings that hold under a policy, which may be nil.
func (d *declaration) under(policy *Policy) *argument.Queue {
	if policy == nil {
		return &d.Queue
	}
	merged := d.lastMerged.Load()
	if merged == nil || merged.policy != policy {
		merged = &mergedSettings{policy, d.Under(policy.settings)}
		d.lastMerged.Store(merged)
	}
	return &merged.settings
}

// declarations remembers recent declarations by their encoded arguments. Its
// lock is the last to be taken. The zero value is empty.
type declarations struct {
	mu     sync.Mutex
	recent map[string]*declaration
}

// parse reads a queue's arguments, which must not change afterwards.
func (s *declarations) parse(arguments wire.Table) (*declaration, error) {
	return s.find(arguments.Encode(), func() wire.Table { return arguments })
}

// decode is parse for arguments that are stored.
func (s *declarations) decode(encoded wire.Headers) (*declaration, error) {
	return s.find(encoded, encoded.Table)
}

func (s *declarations) find(encoded wire.Headers, arguments func() wire.Table) (*declaration, error) {
	if len(encoded) > maxSharedArgumentBytes {
		return newDeclaration(arguments())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.recent[string(encoded)]; known != nil {
		return known, nil
	}
	d, err := newDeclaration(arguments())
	if err != nil {
		return nil, err
	}
	if s.recent == nil || len(s.recent) == maxSharedDeclarations {
		s.recent = map[string]*declaration{}
	}
	s.recent[string(encoded)] = d
	return d, nil
}

func newDeclaration(arguments wire.Table) (*declaration, error) {
	settings, _, err := argument.ParseQueue(arguments)
	if err != nil {
		return nil, err
	}
	return &declaration{Queue: settings, arguments: arguments}, nil
}
