package stream

// followGroups lets retention drop what every group has settled, if the policy asks for that.
func (l *Log) followGroups() error {
	placements, v := l.placements.Load(), l.view()
	if !v.policy.UntilSettled {
		return nil
	}
	groups, below := l.Groups(), v.visible.Next
	for _, g := range groups {
		unsettled, err := g.lowestUnsettled()
		if err != nil {
			return err
		}
		below = min(below, unsettled)
	}
	if len(groups) == 0 || below <= v.settledBelow {
		return nil
	}
	// Groups are placed under this lock. One that was placed meanwhile may want more, and marks the log untidy.
	l.store.writing.Lock()
	defer l.store.writing.Unlock()
	if l.placements.Load() == placements {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.settledBelow = below
	}
	return nil
}

// lowestUnsettled returns the offset below which the group has settled everything.
// It saves the group first, so that no crash can leave it expecting a message that is gone.
func (g *Group) lowestUnsettled() (int64, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.skipUnselected()
	lowest := g.unsettled.lowest(g.cursor.position)
	if !g.saving.queued {
		return lowest, nil
	}
	return lowest, g.saveAlone()
}

// groupsChanged notes that a group has been made, moved or deleted.
func (l *Log) groupsChanged() {
	l.placements.Add(1)
	l.markUntidy()
}
