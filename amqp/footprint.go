package amqp

const (
	// leaseBytes is the step in which a connection takes from the server's quota for state.
	leaseBytes = 16 << 10
	// Every connection has freeLeases of its own, so others cannot shut it out,
	// and may have at most this fraction of the quota, so it cannot shut them out.
	freeLeases      = 2
	connectionShare = 2

	// These are what each thing costs, rounded up. A channel keeps a small envelope.
	channelBytes  = 512 + freeEnvelopeBytes
	consumerBytes = 1 << 10
	runBytes      = 64
)

// footprint is the memory of a connection's channels, consumers and unacked
// deliveries. It is under the connection's lock.
type footprint struct {
	quota         *quota
	bytes, leases int64
}

// add counts bytes that are in use already. A call of check must follow soon.
func (f *footprint) add(bytes int64) { f.bytes += bytes }

// take counts the bytes, unless that is over the limit.
func (f *footprint) take(bytes int64) bool {
	f.add(bytes)
	if !f.check() {
		f.give(bytes)
		return false
	}
	return true
}

// check reports whether all that is counted is within the limit.
func (f *footprint) check() bool {
	for f.bytes > (freeLeases+f.leases)*leaseBytes {
		if f.leases >= f.quota.limit/connectionShare || !f.quota.take() {
			return false
		}
		f.leases++
	}
	return true
}

func (f *footprint) give(bytes int64) {
	// One lease of slack keeps a steady consumer from taking and giving all the time.
	for f.bytes -= bytes; f.leases > 0 && f.bytes < (freeLeases+f.leases-2)*leaseBytes+leaseBytes/2; f.leases-- {
		f.quota.give()
	}
}

// errFootprint says why something is refused, and what would help.
func errFootprint(code replyCode, advice string) error {
	return code.errorf("channels, consumers and unacked deliveries have used up their memory (--memory-limit): %s", advice)
}
