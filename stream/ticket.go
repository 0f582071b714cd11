package stream

// Ticket stands for a commit and all before it. Later commits have higher
// tickets. The zero Ticket is always synced.
//
// In a cluster a commit is synced once it is on the disks of a majority. If this
// node loses the lead first, the store ends and the commit may or may not survive.
type Ticket uint64

// Synced reports whether the ticket's commit is on disk.
func (s *Store) Synced(ticket Ticket) bool { return uint64(ticket) <= s.pipeline.synced.Load() }

// Notify calls done once: with nil when the ticket's commit is on disk, or with
// an error that wraps ErrClosed if the store ends first. Done must not block or
// call the store.
func (s *Store) Notify(ticket Ticket, done func(error)) {
	s.pipeline.await(waiter{ticket: ticket, done: done})
}

// OnSynced calls wake once, when the ticket's commit is on disk, and never if the
// store ends first. Wake must not block or call the store.
func (s *Store) OnSynced(ticket Ticket, wake func()) {
	s.pipeline.await(waiter{ticket: ticket, wake: wake})
}

// Await returns nil when the ticket's commit is on disk, or an error that wraps
// ErrClosed if the store ends first.
func (s *Store) Await(ticket Ticket) error {
	if s.Synced(ticket) {
		return nil
	}
	outcome := make(chan error, 1)
	s.Notify(ticket, func(err error) { outcome <- err })
	return <-outcome
}

// Wait is Await without the outcome. That is enough for a store from Open,
// which syncs every commit before it ends.
func (s *Store) Wait(ticket Ticket) { _ = s.Await(ticket) }

// CommitEmpty returns the ticket to wait for before giving an answer that writes
// nothing. In a cluster it commits an empty write, so that a node that has lost
// the lead cannot answer from stale memory. A store from Open returns zero.
func (s *Store) CommitEmpty() (Ticket, error) {
	if !s.replicated() {
		return 0, nil
	}
	return s.write(func(*write) error { return nil })
}
