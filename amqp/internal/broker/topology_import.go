package broker

import (
	"maps"
	"slices"
)

// importPieceItems is how many definitions one commit of an import holds. That
// keeps a vhost's publishers waiting for a few milliseconds.
const importPieceItems = 512

// plan is the steps that give a vhost what it lacks. They have been checked, and cannot fail.
type plan struct {
	steps []func(*VHost, *change)
	// vhost is set once it exists, and policies are those that the steps have added and replaced.
	vhost    *VHost
	policies []*Policy
}

// Import adds all of the definitions, or none, even if the server crashes. Vhosts,
// users, permissions and policies replace those of the same names; an exchange or
// a queue that exists must mean the same. It checks no permission.
//
// Other changes of topology wait for it. Publishers and consumers do not, and
// may see a part of a large import before it returns.
func (b *Broker) Import(d Definitions) error {
	if err := checkClusterName(d.ClusterName); err != nil {
		return err
	}
	plans, err := b.importAlone(d)
	if err != nil {
		return err
	}
	for _, p := range plans {
		p.vhost.applyPolicies(p.policies)
	}
	return b.awaitChanges()
}

func (b *Broker) importAlone(d Definitions) (map[string]*plan, error) {
	b.importing.Lock()
	defer b.importing.Unlock()
	plans, err := b.validate(d)
	if err != nil {
		return nil, err
	}
	steps := 0
	for _, p := range plans {
		steps += len(p.steps)
	}
	if steps > importPieceItems {
		return plans, b.importInPieces(d, plans)
	}
	return plans, b.commitUnder(&wholeLock{broker: b}, func(c *change) error {
		b.defineAccess(c, d)
		for name, p := range plans {
			p.vhost = b.vhosts[name]
			p.take(c, p.steps)
		}
		return nil
	})
}

// importInPieces first writes down all that it is going to do. The commit that
// defines the vhosts and users then decides the import: from there on, a server
// that starts finds the notes and finishes it.
func (b *Broker) importInPieces(d Definitions, plans map[string]*plan) error {
	notes, err := b.noteImport(d.Topologies)
	if err != nil {
		return err
	}
	err = b.commitUnder(&wholeLock{broker: b}, func(c *change) error {
		b.defineAccess(c, d)
		c.save(recordImport, nil, importDecided)
		return nil
	})
	if err != nil {
		return err
	}
	return b.carryOut(plans, notes)
}

// carryOut takes the steps of an import that has been decided, and then forgets its notes.
func (b *Broker) carryOut(plans map[string]*plan, notes []string) error {
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		p := plans[name]
		p.vhost = b.vhosts[name]
		for steps := range slices.Chunk(p.steps, importPieceItems) {
			err := b.commitUnder(&p.vhost.mu, func(c *change) error {
				p.take(c, steps)
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return b.forgetImport(notes)
}

func (p *plan) take(c *change, steps []func(*VHost, *change)) {
	for _, step := range steps {
		step(p.vhost, c)
	}
}

// wholeLock is Broker.mu and every VHost.mu. Nothing else holds two of the latter.
type wholeLock struct {
	broker *Broker
	held   []*VHost
}

func (l *wholeLock) Lock() {
	l.broker.mu.Lock()
	for _, v := range l.broker.vhosts {
		v.mu.Lock()
		l.held = append(l.held, v)
	}
}

func (l *wholeLock) Unlock() {
	for _, v := range l.held {
		v.mu.Unlock()
	}
	l.broker.mu.Unlock()
}
