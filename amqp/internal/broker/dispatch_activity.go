package broker

// Activity says whether a consumer is given messages.
type Activity uint8

// The activities.
const (
	// Unrestricted is that of a consumer where there is no single active one.
	Unrestricted Activity = iota
	SingleActive
	// Waiting is that of a consumer that may take over from the single active one.
	Waiting
)

// Activity returns that of each of the queue's consumers, leaving out those that are Unrestricted.
func (q *Queue) Activity() map[*ConsumerOptions]Activity {
	activity := map[*ConsumerOptions]Activity{}
	if q.backlog != nil {
		q.backlog.addActivity(activity)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, g := range q.groups {
		g.addActivity(activity)
	}
	return activity
}

func (d *dispatcher) addActivity(activity map[*ConsumerOptions]Activity) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.singleActive {
		return
	}
	for _, m := range d.members {
		activity[m.options] = Waiting
	}
	if d.active != nil {
		activity[d.active.options] = SingleActive
	}
}
