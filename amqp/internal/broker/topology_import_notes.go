package broker

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// A large import is written down before it is carried out. Each note is a record
// of kind recordImport, named by its number, with the fields vhost, section and
// items. One more record of that kind, with no fields, says that it was decided.
const importDecided = "decided"

// noteImport stores the topologies, and returns the keys of the notes.
func (b *Broker) noteImport(topologies map[string]*Topology) (notes []string, err error) {
	w := noteWriter{broker: b}
	for vhost, t := range topologies {
		w.vhost = vhost
		writeNotes(&w, "policies", t.Policies, (*Policy).noteFields)
		writeNotes(&w, "exchanges", t.Exchanges, ExchangeDefinition.fields)
		writeNotes(&w, "queues", t.Queues, QueueDefinition.noteFields)
		writeNotes(&w, "patches", t.Patches, StreamPatch.noteFields)
		writeNotes(&w, "bindings", t.Bindings, BindingDefinition.fields)
	}
	return w.notes, w.err
}

// noteWriter remembers its first failure.
type noteWriter struct {
	broker *Broker
	vhost  string
	notes  []string
	err    error
}

func writeNotes[Item any](w *noteWriter, section string, items []Item, fields func(Item) wire.Table) {
	for some := range slices.Chunk(items, importPieceItems) {
		if w.err != nil {
			return
		}
		tables := make([]any, len(some))
		for index, item := range some {
			tables[index] = fields(item)
		}
		var c change
		name := fmt.Sprintf("%07d", len(w.notes))
		c.save(recordImport, wire.Table{"vhost": w.vhost, "section": section, "items": tables}, name)
		w.err = w.broker.commit(&c)
		w.notes = append(w.notes, recordImport.key(name))
	}
}

func (b *Broker) forgetImport(notes []string) error {
	var c change
	c.forget(recordImport, importDecided)
	for _, key := range notes {
		c.batch.DeleteMetadata(key)
	}
	return b.commit(&c)
}

// unfinishedImport is what a start finds of an import that was cut short.
type unfinishedImport struct {
	decided    bool
	notes      []string
	topologies map[string]*Topology
	// unreadable is why some note could not be read.
	unreadable error
}

func (u *unfinishedImport) load(key string, r record) {
	if key == recordImport.key(importDecided) {
		u.decided = true
		return
	}
	u.notes = append(u.notes, key)
	vhost := field[string](r, "vhost")
	if u.topologies == nil {
		u.topologies = map[string]*Topology{}
	}
	if u.topologies[vhost] == nil {
		u.topologies[vhost] = &Topology{}
	}
	for _, item := range field[[]any](r, "items") {
		fields, _ := item.(wire.Table)
		u.unreadable = cmp.Or(u.unreadable, u.topologies[vhost].addNoted(field[string](r, "section"), record(fields)))
	}
}

func (t *Topology) addNoted(section string, r record) error {
	switch section {
	case "policies":
		policy, err := decodePolicy(r)
		if err != nil {
			return err
		}
		if field[bool](r, "inherits") {
			policy.Strict = nil
		}
		t.Policies = append(t.Policies, policy)
	case "exchanges":
		t.Exchanges = append(t.Exchanges, decodeExchange(r))
	case "queues":
		t.Queues = append(t.Queues, QueueDefinition{
			Name: field[string](r, "name"), Durable: field[bool](r, "durable"), AutoDelete: field[bool](r, "auto_delete"), Arguments: r.nested("arguments"),
		})
	case "patches":
		t.Patches = append(t.Patches, StreamPatch{Stream: field[string](r, "name"), Changes: r.nested("changes")})
	case "bindings":
		t.Bindings = append(t.Bindings, decodeBinding(r))
	}
	return nil
}

func (d QueueDefinition) noteFields() wire.Table {
	return wire.Table{"name": d.Name, "durable": d.Durable, "auto_delete": d.AutoDelete, "arguments": nested(d.Arguments)}
}

// noteFields also says whether the policy takes its strictness from the one that it replaces.
func (p *Policy) noteFields() wire.Table {
	fields := p.fields()
	fields["inherits"] = p.Strict == nil
	return fields
}

func (p StreamPatch) noteFields() wire.Table {
	return wire.Table{"name": p.Stream, "changes": nested(p.Changes)}
}

// finishImport carries out the rest of an import that was decided, or forgets one
// that was not. Only what is not durable has changed since, so the rest is as valid as it was.
// It runs before the queues that were loaded start, so none is trimmed under half of it.
func (b *Broker) finishImport(u *unfinishedImport) error {
	if !u.decided && len(u.notes) == 0 {
		return nil
	}
	if !u.decided {
		return b.forgetImport(u.notes)
	}
	for name, t := range u.topologies {
		if v := b.vhosts[name]; v != nil {
			v.dropLapsedBindings(t)
		}
	}
	plans, err := b.validate(Definitions{Topologies: u.topologies})
	if cause := cmp.Or(u.unreadable, err); cause != nil {
		b.logger.Warn("an import that was cut short cannot be finished: import it again", "error", cause)
		return b.forgetImport(u.notes)
	}
	b.logger.Info("finishing an import that was cut short")
	if err := b.carryOut(plans, u.notes); err != nil {
		return err
	}
	for _, p := range plans {
		p.vhost.applyPolicies(p.policies)
	}
	return nil
}

// dropLapsedBindings takes out of a topology the bindings of what did not outlive
// the restart. They would have gone with it, and must not cost the rest of the import.
func (v *VHost) dropLapsedBindings(t *Topology) {
	exchanges, queues := map[string]bool{}, map[string]bool{}
	for _, d := range t.Exchanges {
		exchanges[d.Name] = true
	}
	for _, d := range t.Queues {
		queues[d.Name] = true
	}
	hasExchange := func(name string) bool { return exchanges[name] || v.exchanges[name] != nil }
	t.Bindings = slices.DeleteFunc(t.Bindings, func(d BindingDefinition) bool {
		if d.ToExchange {
			return !hasExchange(d.Source) || !hasExchange(d.Destination)
		}
		return !hasExchange(d.Source) || !queues[d.Destination] && v.queues[d.Destination] == nil
	})
}
