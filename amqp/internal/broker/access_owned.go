package broker

import (
	"sync"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

const (
	// maxOwnedNames is how many cursors, and how many producers, a confined token may have in one stream.
	maxOwnedNames = 100
	// maxRememberedProducers bounds tokenNames.producers to a few MiB.
	maxRememberedProducers = 16 << 10
)

// tokenNames holds confined tokens to maxOwnedNames.
type tokenNames struct {
	// creating is held from counting a token's cursors until its new one exists.
	creating sync.Mutex

	mu sync.Mutex
	// producers are the names that have been admitted. The store learns of one
	// only when its message is committed, which in a transaction may be much later.
	producers  map[producerOwner]map[string]bool
	remembered int
}

type producerOwner struct {
	log  uint64
	user string
}

func (s *Session) errTooManyNames(q *Queue, kind string) error {
	return refusal.Forbidden.Errorf("access to a new %s of %s refused for user '%s': a token may have %d, so reuse one", kind, q.label(), s.User().Name, maxOwnedNames)
}

// admitCursor refuses a new cursor to a confined token that has its fill. The caller holds tokenNames.creating.
func (s *Session) admitCursor(q *Queue, name string) error {
	log, user := q.logs[0], s.User().Name
	owned, err := log.Marks(user+"/", maxOwnedNames)
	if err != nil {
		return err
	}
	for _, each := range []string{user, name} {
		mark, err := log.Mark(each)
		if err != nil || mark.Exists && each == name {
			return err
		}
		if mark.Exists {
			owned[each] = mark
		}
	}
	if len(owned) >= maxOwnedNames {
		return s.errTooManyNames(q, "cursor")
	}
	return nil
}

// MayProduce refuses a confined token a producer that is another's, or one too many.
func (s *Session) MayProduce(q *Queue, name string) error {
	user := s.User()
	if !user.Confined(s.vhost.name, q.Name) {
		return nil
	}
	if err := s.MayUseName(q.Name, "producer", name); err != nil {
		return err
	}
	owned := &s.vhost.tokenNames
	owned.mu.Lock()
	defer owned.mu.Unlock()
	names, err := owned.producersOf(q, user.Name)
	if err != nil || names[name] {
		return q.explain(err)
	}
	if len(names) >= maxOwnedNames {
		return s.errTooManyNames(q, "producer")
	}
	names[name] = true
	owned.remembered++
	return nil
}

func (o *tokenNames) producersOf(q *Queue, user string) (map[string]bool, error) {
	log := q.logs[0]
	owner := producerOwner{log.ID(), user}
	if names := o.producers[owner]; names != nil {
		return names, nil
	}
	stored, err := log.Producers(user+"/", maxOwnedNames)
	if err != nil {
		return nil, err
	}
	first, err := log.Producers(user, 1)
	if err != nil {
		return nil, err
	}
	if len(first) > 0 && first[0] == user {
		stored = append(stored, user)
	}
	if o.producers == nil || o.remembered >= maxRememberedProducers {
		o.producers, o.remembered = map[producerOwner]map[string]bool{}, 0
	}
	names := map[string]bool{}
	for _, name := range stored {
		names[name] = true
	}
	o.producers[owner] = names
	o.remembered += len(names)
	return names, nil
}
