package memory

const (
	// leaseBytes is the step in which a State takes from the budget.
	leaseBytes = 16 << 10
	// Every connection has freeLeases of its own, so others cannot shut it out,
	// and may have at most this fraction of the rest, so it cannot shut them out.
	freeLeases      = 2
	connectionShare = 2
)

// State counts the memory of a connection's channels, consumers and unacked
// deliveries. It changes with every delivery, so it has no lock of its own:
// whatever guards those guards it.
type State struct {
	quota         *quota
	bytes, leases int64
}

// Bytes is what is counted.
func (s *State) Bytes() int64 { return s.bytes }

// Add counts bytes that are in use already. A call of Cover must follow soon.
func (s *State) Add(bytes int64) { s.bytes += bytes }

// Take counts the bytes, unless that is over the limit.
func (s *State) Take(bytes int64) bool {
	s.Add(bytes)
	covered := s.Cover()
	if !covered {
		s.Give(bytes)
	}
	return covered
}

// Cover takes from the budget for all that is counted, and reports whether that is within the limit.
func (s *State) Cover() bool {
	for s.bytes > (freeLeases+s.leases)*leaseBytes {
		leased := s.leases < s.quota.limit/connectionShare && s.quota.take()
		if !leased {
			return false
		}
		s.leases++
	}
	return true
}

// Give stops counting the bytes.
func (s *State) Give(bytes int64) {
	s.bytes -= bytes
	// One lease of slack keeps a steady consumer from taking and giving all the time.
	for s.leases > 0 && s.bytes < (freeLeases+s.leases-2)*leaseBytes+leaseBytes/2 {
		s.quota.give()
		s.leases--
	}
}
