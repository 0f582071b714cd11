package manage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"slices"
	"strings"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// maxDefinitionsBytes holds some hundreds of thousands of queues.
const maxDefinitionsBytes = 64 << 20

func (r *request) importDefinitions() error {
	if _, err := r.vhosts(); err != nil {
		return err
	}
	file, err := r.decodeDefinitions()
	if err != nil {
		return err
	}
	i := importer{
		broker: r.Broker, file: file, target: r.path["vhost"], parsed: broker.Definitions{Topologies: map[string]*broker.Topology{}},
		ignored: []string{}, dropped: map[end]bool{}, queues: map[end]bool{}, sources: map[string]bool{},
	}
	if err := i.read(); err != nil {
		return err
	}
	if err := r.Broker.Import(i.parsed); err != nil {
		return asBadRequest(err)
	}
	return r.reply(map[string][]string{"ignored": i.ignored})
}

// decodeDefinitions reads a body that is the file, or a form whose field "file" is, as curl -F sends it.
func (r *request) decodeDefinitions() (*definitions, error) {
	body, err := r.awaitBody(maxDefinitionsBytes)
	if err != nil {
		return nil, err
	}
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // any other type is taken for JSON
	if mediaType == "multipart/form-data" {
		body, err = formFile(multipart.NewReader(bytes.NewReader(body), parameters["boundary"]))
	}
	if err != nil {
		return nil, refusal.Invalid.Errorf("the form has no readable field 'file': %v", err)
	}
	var file definitions
	if err := decodeJSON(body, &file); err != nil {
		return nil, err
	}
	if file.empty() {
		return nil, refusal.Invalid.Errorf("the body has none of users, vhosts, permissions, policies, queues, exchanges and bindings")
	}
	return &file, nil
}

func formFile(form *multipart.Reader) ([]byte, error) {
	for {
		part, err := form.NextPart()
		if err != nil {
			return nil, err
		}
		if part.FormName() == "file" {
			return io.ReadAll(part)
		}
	}
}

// exported tells a file that a server wrote from one that a person did.
func (d *definitions) exported() bool {
	return d.RabbitVersion != "" || d.RabbitMQVersion != "" || d.Format != "" || d.Product == "RabbitMQ"
}

// strictness is that of a policy which does not say. It is nil, to keep what the policy has, unless a server wrote the file.
func (d *definitions) strictness() *flag {
	if !d.exported() {
		return nil
	}
	return new(flag(d.Product != product))
}

// empty reports whether the file is some other JSON altogether.
func (d *definitions) empty() bool {
	return d.Users == nil && d.VHosts == nil && d.Permissions == nil && d.Policies == nil && d.Queues == nil && d.Exchanges == nil &&
		d.Bindings == nil && d.TopicPermissions == nil && d.Parameters == nil && d.GlobalParameters == nil
}

// importer sorts a file into what the broker can take and what it cannot.
type importer struct {
	broker *broker.Broker
	file   *definitions
	// target is the vhost that everything goes to, or empty if each item names its own.
	target  string
	parsed  broker.Definitions
	ignored []string
	// dropped are the ignored queues and exchanges, whose bindings go with them.
	dropped map[end]bool
	// queues are those that the file defines.
	queues map[end]bool
	// sources are the vhosts that the items name, and unplaced is set if some item names none.
	sources  map[string]bool
	unplaced bool
}

func (i *importer) read() error {
	named := i.target != ""
	if err := cmp.Or(i.readAccess(), i.readTopology()); err != nil {
		return err
	}
	// In the wrong vhost, the file's policies could trim streams that they were never meant for.
	switch ofOneVHost := i.file.Format == vhostFormat || i.file.exported() && i.file.VHosts == nil; {
	case named && len(i.sources) > 1:
		return refusal.Invalid.Errorf("the file is of several vhosts (%.200s): import it without naming one", strings.Join(slices.Sorted(maps.Keys(i.sources)), ", "))
	case !named && i.unplaced && i.file.OriginalVHost == "" && ofOneVHost:
		return refusal.Invalid.Errorf("the file is an export of one vhost, and does not say which: name the vhost to import it into")
	}
	i.noteForeign()
	return i.readGlobalParameters()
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
	if vhost == "" {
		i.unplaced = true
	} else {
		i.sources[vhost] = true
	}
	vhost = cmp.Or(i.target, vhost, i.file.OriginalVHost, broker.DefaultVHost)
	if i.parsed.Topologies[vhost] == nil {
		i.parsed.Topologies[vhost] = &broker.Topology{}
	}
	return end{vhost, kind, name}, i.parsed.Topologies[vhost]
}

func (i *importer) readAccess() error {
	file := i.file
	if i.target != "" {
		if len(file.Users)+len(file.VHosts)+len(file.Permissions)+len(file.TopicPermissions) > 0 {
			i.ignore("users, vhosts and permissions: an import into one vhost takes none")
		}
		return nil
	}
	for _, v := range file.VHosts {
		i.parsed.VHosts = append(i.parsed.VHosts, v.parse(broker.VHostDefinition{}))
	}
	for _, user := range file.Users {
		password, err := user.password(i.broker)
		if err != nil {
			return fmt.Errorf("user '%s': %w", user.Name, err)
		}
		i.parsed.Users = append(i.parsed.Users, auth.User{Name: user.Name, Password: password, Tags: user.Tags})
		if len(user.Limits) > 0 {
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
	for _, p := range file.TopicPermissions {
		permission, err := p.parse()
		if err != nil {
			return fmt.Errorf("the topic permissions of user '%s' on exchange '%s' in vhost '%s': %w", p.User, p.Exchange, p.VHost, err)
		}
		i.parsed.TopicGrants = append(i.parsed.TopicGrants, broker.TopicGrant{User: p.User, Exchange: p.topic(), Permission: permission})
	}
	return nil
}

func (i *importer) readTopology() error {
	file := i.file
	for _, p := range file.Policies {
		item, topology := i.locate(p.VHost, "policy", p.Name)
		p.Strict = cmp.Or(p.Strict, file.strictness())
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
		item, topology := i.locate(e.VHost, toExchange, e.Name)
		switch {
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
		item, topology := i.locate(q.VHost, toQueue, q.Name)
		if q.Name != "" && reserved(q.Name) {
			i.drop(item, "its name is reserved")
		} else {
			i.addQueue(item, topology, q.queueDefinition)
		}
	}
	return i.readBindings(file.Bindings)
}

func (i *importer) addQueue(item end, topology *broker.Topology, q queueDefinition) {
	i.queues[item] = true
	topology.Queues = append(topology.Queues, q.parse())
	if len(q.OwnSettings) > 0 {
		topology.Patches = append(topology.Patches, broker.StreamPatch{Stream: q.Name, Changes: wire.Table(q.OwnSettings)})
	}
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
		case i.wasLeftOut(destination):
			i.ignore("the binding from exchange '%s' to %s: the export left that queue out", b.Source, destination)
		default:
			topology.Bindings = append(topology.Bindings, b.parse())
		}
	}
	return nil
}

// wasLeftOut reports whether a binding's end is a queue that belonged to a
// connection. RabbitMQ exports the bindings of such a queue, but not the queue.
func (i *importer) wasLeftOut(item end) bool {
	if item.kind != toQueue || i.queues[item] || !i.file.exported() && !strings.HasPrefix(item.name, "amq.") {
		return false
	}
	v, err := i.broker.VHost(item.vhost)
	if err != nil {
		return true
	}
	q, err := v.Queue(item.name)
	return err != nil || q.Exclusive
}

func (i *importer) readGlobalParameters() error {
	for _, p := range i.file.GlobalParameters {
		if p.Name != clusterNameParameter || i.target != "" {
			i.ignore("the global parameter '%s'", p.Name)
			continue
		}
		err := json.Unmarshal(p.Value, &i.parsed.ClusterName)
		if err != nil {
			return refusal.Invalid.Errorf("the global parameter '%s': invalid field 'value': use text", p.Name)
		}
	}
	return nil
}

func (i *importer) noteForeign() {
	file := i.file
	for _, p := range file.Parameters {
		i.ignore("the %s parameter '%s' in vhost '%s'", p.Component, p.Name, cmp.Or(i.target, p.VHost))
	}
	if len(file.Limits) > 0 {
		i.ignore("the limits of the vhost")
	}
}

// isPluginType tells a type that RabbitMQ may have from one that is mistyped.
func isPluginType(exchangeType string) bool { return strings.HasPrefix(exchangeType, "x-") }

// isStandardExchange reports whether every vhost has the exchange. RabbitMQ has others, such as amq.rabbitmq.event.
func isStandardExchange(name string) bool {
	return slices.Contains([]string{"", "amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match", "amq.rabbitmq.trace"}, name)
}
