package stream

import "github.com/runnel/runnel/stream/internal/format"

// beginRead must precede any read from outside a write, and endRead follow it.
// They do not nest.
func (s *Store) beginRead() error {
	s.reading.RLock()
	if s.released {
		s.reading.RUnlock()
		return ErrClosed
	}
	return nil
}

func (s *Store) endRead() { s.reading.RUnlock() }

// scan visits the keys of a range in order, until the visitor returns
// engine.ErrStop. What it shows is valid only during the visit.
func (s *Store) scan(keys format.KeyRange, visit func(key, value []byte) error) error {
	if err := s.beginRead(); err != nil {
		return err
	}
	defer s.endRead()
	return s.engine.Scan(keys, visit)
}
