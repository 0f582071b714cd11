package stream

import "sync/atomic"

// Totals adds up what some logs hold, so that reading the sum does not visit
// them. It follows them in the background, about a second behind: call
// [Store.Recount] first for exact figures. The zero value counts no log, and it
// is safe for concurrent use.
type Totals struct{ messages, bytes atomic.Int64 }

// Stats returns the sums of the logs' Messages and Bytes.
func (t *Totals) Stats() Stats {
	return Stats{Messages: t.messages.Load(), Bytes: t.bytes.Load()}
}

// share is what a log has added to its totals.
type share struct {
	totals          *Totals
	messages, bytes int64
}

// CountIn makes the log part of the totals, and of no others, until it is deleted.
func (l *Log) CountIn(totals *Totals) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setShare(Stats{})
	l.share.totals = totals
	l.updateShare()
}

// Recount brings all Totals up to date, after applying retention. It visits only
// the logs that have changed since they were last tidied.
func (s *Store) Recount() {
	s.markExpired()
	for _, log := range s.untidy.waiting() {
		_, _ = log.retainedView() // a failure is damage, which Health reports
		log.recount()
	}
}

func (l *Log) recount() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.updateShare()
}

// updateShare is recount for a caller that holds the log's lock.
func (l *Log) updateShare() {
	if l.deleted.Load() {
		l.setShare(Stats{})
		return
	}
	v := view{front: l.front, visible: l.visible}
	l.setShare(v.stats())
}

func (l *Log) setShare(held Stats) {
	old := l.share
	if old.totals == nil {
		return
	}
	old.totals.messages.Add(held.Messages - old.messages)
	old.totals.bytes.Add(held.Bytes - old.bytes)
	l.share = share{totals: old.totals, messages: held.Messages, bytes: held.Bytes}
}
