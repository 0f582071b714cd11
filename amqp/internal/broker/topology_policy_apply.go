package broker

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	// maxPolicyHold is about how long applying policies holds a vhost's lock at a time. It
	// holds it only to read, but publishers would queue behind any change that waits for it.
	maxPolicyHold = 2 * time.Millisecond
	// namesPerClockReading keeps reading the clock from costing more than the work.
	namesPerClockReading = 16
	// maxScreeningPolicies is the number up to which it saves work to ask whether a changed
	// policy matches a name at all. Replacing one policy changes two.
	maxScreeningPolicies = 2
)

// applyPolicies gives the queues and exchanges their policies, after some were
// added or removed. It visits only the names that those may match, and takes the
// lock itself. What is made meanwhile has the right policy from the start.
func (v *VHost) applyPolicies(changed []*Policy) {
	if len(changed) == 0 {
		return
	}
	concerns := func(name string) bool {
		return len(changed) > maxScreeningPolicies || slices.ContainsFunc(changed, func(p *Policy) bool { return p.pattern.Matches(name) })
	}
	exchanges, queues := v.ExchangeSnapshot(), v.QueueSnapshot()
	hold := v.holdBriefly()
	defer hold.end()
	for _, names := range nameRanges(changed) {
		exchanges.tree.AscendGreaterOrEqual(&Exchange{ExchangeDefinition: ExchangeDefinition{Name: names.prefix}}, func(e *Exchange) bool {
			if !names.has(e.Name) {
				return false
			}
			hold.renew()
			if concerns(e.Name) {
				e.policy.Store(v.exchangePolicy(e.Name))
			}
			return true
		})
		queues.tree.AscendGreaterOrEqual(&Queue{QueueDefinition: QueueDefinition{Name: names.prefix}}, func(q *Queue) bool {
			if !names.has(q.Name) {
				return false
			}
			hold.renew()
			if concerns(q.Name) {
				q.applyPolicy()
			}
			return true
		})
	}
}

// applyPolicy is for a caller that holds the vhost's lock, at least to read.
func (q *Queue) applyPolicy() {
	if q.unlisted {
		return
	}
	changed := q.choosePolicy()
	if changed {
		q.enforce()
	}
}

// nameRange is the names that begin with a prefix or, if whole is set, only that one.
type nameRange struct {
	prefix string
	whole  bool
}

func (r nameRange) has(name string) bool {
	return name == r.prefix || !r.whole && strings.HasPrefix(name, r.prefix)
}

// nameRanges covers all that the policies may match, with no name twice.
func nameRanges(policies []*Policy) (ranges []nameRange) {
	var all []nameRange
	for _, p := range policies {
		prefix, whole := p.pattern.Prefix()
		all = append(all, nameRange{prefix, whole})
	}
	slices.SortFunc(all, func(x, y nameRange) int { return cmp.Compare(x.prefix, y.prefix) })
	for _, next := range all {
		last := len(ranges) - 1
		switch {
		case last < 0 || !ranges[last].has(next.prefix):
			ranges = append(ranges, next)
		case !next.whole:
			ranges[last].whole = false
		}
	}
	return ranges
}

// briefHold is a vhost's lock, held to read by long work that lets go of it now and then.
type briefHold struct {
	vhost *VHost
	since time.Time
	names int
}

func (v *VHost) holdBriefly() *briefHold {
	v.mu.RLock()
	return &briefHold{vhost: v, since: time.Now()}
}

// renew precedes the work on each name.
func (h *briefHold) renew() {
	h.names++
	if h.names%namesPerClockReading == 0 && time.Since(h.since) > maxPolicyHold {
		h.end()
		h.vhost.mu.RLock()
		h.since = time.Now()
	}
}

func (h *briefHold) end() { h.vhost.mu.RUnlock() }
