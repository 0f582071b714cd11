package manage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// maxDefinitionsBytes holds some hundreds of thousands of queues.
const maxDefinitionsBytes = 64 << 20

func (r *request) importDefinitions() error {
	if _, err := r.vhosts(); err != nil {
		return err
	}
	var file definitions
	if err := r.decodeUpTo(maxDefinitionsBytes, &file); err != nil {
		return err
	}
	i := importer{target: r.path["vhost"], ignored: []string{}, dropped: map[end]bool{}, sources: map[string]bool{}}
	i.parsed.Topologies = map[string]*broker.Topology{}
	if file.empty() {
		return refusal.Invalid.Errorf("the body has none of users, vhosts, permissions, policies, queues, exchanges and bindings")
	}
	if err := cmp.Or(i.readAccess(&file, r.Broker), i.readTopology(&file)); err != nil {
		return err
	}
	if i.target != "" && len(i.sources) > 1 { // one vhost's policies could trim another's streams
		return refusal.Invalid.Errorf("the file is of several vhosts (%.200s): import it without naming one", strings.Join(slices.Sorted(maps.Keys(i.sources)), ", "))
	}
	i.noteForeign(&file)
	if err := r.Broker.Import(i.parsed); err != nil {
		return asBadRequest(err)
	}
	return r.reply(map[string][]string{"ignored": i.ignored})
}

// empty reports whether the file is some other JSON altogether.
func (d *definitions) empty() bool {
	return d.Users == nil && d.VHosts == nil && d.Permissions == nil && d.Policies == nil && d.Queues == nil && d.Exchanges == nil &&
		d.Bindings == nil && d.TopicPermissions == nil && d.Parameters == nil && d.GlobalParameters == nil
}

// importer sorts a file into what the broker can take and what it cannot.
type importer struct {
	// target is the vhost that everything goes to, or empty if each item names its own.
	target  string
	parsed  broker.Definitions
	ignored []string
	// dropped are the ignored queues and exchanges, whose bindings go with them.
	dropped map[end]bool
	// sources are the vhosts that the items name.
	sources map[string]bool
}

// end is an end of a binding.
type end struct{ vhost, kind, name string }

func (e end) String() string { return fmt.Sprintf("%s '%s' in vhost '%s'", e.kind, e.name, e.vhost) }

func (i *importer) ignore(format string, arguments ...any) {
	i.ignored = append(i.ignored, fmt.Sprintf(format, arguments...))
}

func (i *importer) drop(item end, reason string) {
	i.dropped[item] = true
	i.ignore("%s: %s", item, reason)
}

// locate says which vhost an item goes to.
func (i *importer) locate(vhost, kind, name string) (end, *broker.Topology) {
	if vhost != "" {
		i.sources[vhost] = true
	}
	vhost = cmp.Or(i.target, vhost, broker.DefaultVHost)
	if i.parsed.Topologies[vhost] == nil {
		i.parsed.Topologies[vhost] = &broker.Topology{}
	}
	return end{vhost, kind, name}, i.parsed.Topologies[vhost]
}

func (i *importer) readAccess(file *definitions, b *broker.Broker) error {
	if i.target != "" {
		if len(file.Users)+len(file.VHosts)+len(file.Permissions) > 0 {
			i.ignore("users, vhosts and permissions: an import into one vhost takes none")
		}
		return nil
	}
	for _, v := range file.VHosts {
		i.parsed.VHosts = append(i.parsed.VHosts, v.parse())
	}
	for _, user := range file.Users {
		password, err := user.password(b)
		if err != nil {
			return fmt.Errorf("user '%s': %w", user.Name, err)
		}
		if i.parsed.Users = append(i.parsed.Users, auth.User{Name: user.Name, Password: password, Tags: user.Tags}); len(user.Limits) > 0 {
			i.ignore("the limits of user '%s'", user.Name)
		}
	}
	for _, p := range file.Permissions {
		permission, err := p.parse()
		if err != nil {
			return fmt.Errorf("the permissions of user '%s' in vhost '%s': %w", p.User, p.VHost, err)
		}
		i.parsed.Grants = append(i.parsed.Grants, broker.Grant{User: p.User, VHost: p.VHost, Permission: permission})
	}
	return nil
}

func (i *importer) readTopology(file *definitions) error {
	for _, p := range file.Policies {
		item, topology := i.locate(p.VHost, "policy", p.Name)
		policy, err := p.parse()
		if err != nil {
			return fmt.Errorf("%s: %w", item, err)
		}
		topology.Policies = append(topology.Policies, policy)
		for _, key := range policy.Ignored() {
			i.ignore("the key '%s' of %s", key, item)
		}
	}
	for _, e := range file.Exchanges {
		switch item, topology := i.locate(e.VHost, toExchange, e.Name); {
		case isStandardExchange(e.Name):
		case reserved(e.Name):
			i.drop(item, "its name is reserved")
		case !slices.Contains(exchangeTypes, e.Type) && isPluginType(e.Type):
			i.drop(item, "there is no exchange type '"+e.Type+"'")
		default:
			topology.Exchanges = append(topology.Exchanges, e.parse())
		}
	}
	for _, q := range file.Queues {
		if item, topology := i.locate(q.VHost, toQueue, q.Name); q.Name != "" && reserved(q.Name) {
			i.drop(item, "its name is reserved")
		} else {
			topology.Queues = append(topology.Queues, q.parse())
		}
	}
	return i.readBindings(file.Bindings)
}

func (i *importer) readBindings(bindings []bindingDefinition) error {
	for _, b := range bindings {
		source, topology := i.locate(b.VHost, toExchange, b.Source)
		switch destination := (end{source.vhost, b.DestinationType, b.Destination}); {
		case destination.kind != toQueue && destination.kind != toExchange:
			return refusal.Invalid.Errorf("the binding from '%s' to '%s' needs a destination_type of queue or exchange", b.Source, b.Destination)
		case b.Source == "" && destination.kind == toQueue && b.RoutingKey == b.Destination: // it is implied
		case i.dropped[source] || i.dropped[destination] || reserved(b.Source) && !isStandardExchange(b.Source):
			i.ignore("the binding from exchange '%s' to %s", b.Source, destination)
		default:
			topology.Bindings = append(topology.Bindings, b.parse())
		}
	}
	return nil
}

func (i *importer) noteForeign(file *definitions) {
	for _, p := range file.TopicPermissions {
		i.ignore("the topic permissions of user '%s' on exchange '%s' in vhost '%s': every routing key is allowed", p.User, p.Exchange, cmp.Or(i.target, p.VHost))
	}
	for _, p := range file.Parameters {
		i.ignore("the %s parameter '%s' in vhost '%s'", p.Component, p.Name, cmp.Or(i.target, p.VHost))
	}
	for _, p := range file.GlobalParameters {
		i.ignore("the global parameter '%s'", p.Name)
	}
}

// isPluginType tells a type that RabbitMQ may have from one that is mistyped.
func isPluginType(exchangeType string) bool { return strings.HasPrefix(exchangeType, "x-") }

// isStandardExchange reports whether every vhost has the exchange. RabbitMQ has others, such as amq.rabbitmq.event.
func isStandardExchange(name string) bool {
	return slices.Contains([]string{"", "amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match", "amq.rabbitmq.trace"}, name)
}
