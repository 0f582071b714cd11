package stream

import (
	"errors"
	"fmt"
)

// errForeign refuses a batch that would write another store's state into this one.
// A store that was closed and opened again is another store.
var errForeign = errors.New("it belongs to another store")

// checkOwner makes sure that the write's store has the log, or is creating it.
func (w *write) checkOwner(log *Log) error {
	if log.store != w.store {
		return fmt.Errorf("log %d: %w", log.id, errForeign)
	}
	if log.uncommitted && !w.created[log] {
		return fmt.Errorf("log %d: the batch that creates it has not been committed", log.id)
	}
	return nil
}

// noteCreated lets the rest of the write, and later ones, use a new log.
func (w *write) noteCreated(log *Log) {
	if w.created == nil {
		w.created = map[*Log]bool{}
	}
	w.created[log] = true
	w.then(func() { log.uncommitted = false })
}

// groupName is what must be unique among groups.
type groupName struct {
	log  *Log
	name string
}

// claimName makes sure that a new group has a name of its own, and is alone if its log is a consumed one.
func (w *write) claimName(g *Group) error {
	log, claim := g.log, groupName{g.log, g.name}
	log.mu.Lock()
	taken := log.groups[g.name] != nil
	if log.options.Consumed {
		taken, claim.name = len(log.groups) > 0, ""
	}
	log.mu.Unlock()
	if taken || w.claimed[claim] {
		return fmt.Errorf("log %d cannot have the group %q: it has one of that name, or is consumed by one", log.id, g.name)
	}
	if w.claimed == nil {
		w.claimed = map[groupName]bool{}
	}
	w.claimed[claim] = true
	return nil
}
