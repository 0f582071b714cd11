package broker

// Standbys returns the consumers that wait to take over from a single active consumer.
func (q *Queue) Standbys() map[*ConsumerOptions]bool {
	standbys := map[*ConsumerOptions]bool{}
	if q.backlog != nil {
		q.backlog.addStandbys(standbys)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, g := range q.groups {
		g.addStandbys(standbys)
	}
	return standbys
}

func (d *dispatcher) addStandbys(standbys map[*ConsumerOptions]bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.singleActive {
		return
	}
	for _, m := range d.members {
		if m != d.active {
			standbys[m.options] = true
		}
	}
}
