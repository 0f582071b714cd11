package broker

// UnackedBytes returns the size of an ordinary queue's messages that are with
// consumers. Unlike Stats it reads them, and so is only for those who ask.
func (q *Queue) UnackedBytes() (total int64, err error) {
	if q.backlog == nil {
		return 0, nil
	}
	for _, l := range q.backlog.lanes {
		size, err := l.OutBytes()
		if err != nil {
			return 0, q.explain(err)
		}
		total += size
	}
	return total, nil
}
