package manage

import (
	"encoding/json"
	"maps"
	"strconv"
	"strings"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
)

// The values of rabbitmq_definition_format.
const (
	clusterFormat = "cluster"
	vhostFormat   = "single_virtual_host"
)

// definitions is the file that RabbitMQ exports. That of one vhost has no access, and its items name no vhost.
type definitions struct {
	Product string `json:"product_name"`
	Version string `json:"product_version"`
	// RabbitVersion and RabbitMQVersion both say whose format this is.
	RabbitVersion   string `json:"rabbit_version"`
	RabbitMQVersion string `json:"rabbitmq_version"`
	Format          string `json:"rabbitmq_definition_format"`
	// OriginalVHost is where an export of one vhost is from.
	OriginalVHost string `json:"original_vhost_name,omitempty"`

	Users            section[userView]            `json:"users,omitzero"`
	VHosts           section[vhostDefinition]     `json:"vhosts,omitzero"`
	Permissions      section[permissionView]      `json:"permissions,omitzero"`
	TopicPermissions section[topicPermissionView] `json:"topic_permissions,omitzero"`
	GlobalParameters section[globalParameter]     `json:"global_parameters,omitzero"`
	Policies         section[policyView]          `json:"policies"`
	Queues           section[storedQueue]         `json:"queues"`
	Exchanges        section[storedExchange]      `json:"exchanges"`
	Bindings         section[bindingDefinition]   `json:"bindings"`
	// NeedNewPassword are the users whose hashes RabbitMQ cannot check.
	NeedNewPassword []string `json:"users_needing_new_password,omitzero"`

	// These have no meaning here. They are read to say so, and exported empty for the clients that need them.
	Parameters section[foreignItem] `json:"parameters"`
	Limits     table                `json:"limits,omitzero"`
}

type globalParameter struct {
	Name  string          `json:"name"`
	Value json.RawMessage `json:"value"`
}

// In a file, unlike in a PUT, these are durable unless they say otherwise, as in RabbitMQ.
type (
	storedQueue    struct{ queueDefinition }
	storedExchange struct{ exchangeDefinition }
)

func (q *storedQueue) UnmarshalJSON(data []byte) error {
	q.Durable = true
	return json.Unmarshal(data, &q.queueDefinition)
}

func (e *storedExchange) UnmarshalJSON(data []byte) error {
	e.Durable = true
	return json.Unmarshal(data, &e.exchangeDefinition)
}

type foreignItem struct {
	Name      string `json:"name"`
	VHost     string `json:"vhost"`
	Component string `json:"component"`
}

// reserved reports whether a name is one that only a server gives.
func reserved(name string) bool { return name == "" || strings.HasPrefix(name, "amq.") }

func (r *request) exportDefinitions() error {
	vhosts, err := r.vhosts()
	if err != nil {
		return err
	}
	d := definitions{
		Product: product, Version: r.Version, RabbitVersion: RabbitVersion, RabbitMQVersion: RabbitVersion, Format: clusterFormat,
		Policies: []policyView{}, Queues: []storedQueue{}, Exchanges: []storedExchange{}, Bindings: []bindingDefinition{}, Parameters: []foreignItem{},
	}
	if name, single := r.path["vhost"]; single {
		d.Format, d.OriginalVHost = vhostFormat, name
		d.addTopology(vhosts[0], "")
		return r.reply(d)
	}
	d.addAccess(r.Broker.Users())
	d.VHosts, d.GlobalParameters = []vhostDefinition{}, []globalParameter{}
	for _, p := range r.globalParameters() {
		value, _ := json.Marshal(p.Value) // text cannot fail
		d.GlobalParameters = append(d.GlobalParameters, globalParameter{Name: p.Name, Value: value})
	}
	for _, v := range vhosts {
		d.VHosts = append(d.VHosts, defineVHost(v))
		d.addTopology(v, v.Name())
	}
	return r.reply(d)
}

func (d *definitions) addAccess(users []*auth.User) {
	d.Permissions, d.TopicPermissions, d.NeedNewPassword = describePermissions(users...), describeTopicPermissions(users...), []string{}
	for _, user := range users {
		d.Users = append(d.Users, describeUser(user))
		if user.Password != nil && user.Password.Algorithm == auth.Bcrypt {
			d.NeedNewPassword = append(d.NeedNewPassword, user.Name)
		}
	}
}

// addTopology leaves out what belongs to a connection or to the server, and so
// any binding that would have a loose end.
func (d *definitions) addTopology(v *broker.VHost, label string) {
	for _, policy := range describePolicies(v) {
		policy.VHost, policy.Definition = label, portable(policy.Definition, "")
		d.Policies = append(d.Policies, policy)
	}
	queues, exchanges := map[string]bool{}, map[string]bool{}
	for _, q := range v.Queues() {
		if !q.Exclusive && !reserved(q.Name) {
			d.Queues, queues[q.Name] = append(d.Queues, storedQueue{exportQueue(q, label)}), true
		}
	}
	for _, e := range v.Exchanges() {
		exchanges[e.Name] = true
		if !e.System() {
			exchange := describeExchange(v, e).exchangeDefinition
			exchange.VHost = label
			d.Exchanges = append(d.Exchanges, storedExchange{exchange})
		}
	}
	ends := map[string]map[string]bool{toQueue: queues, toExchange: exchanges}
	for b := range explicitBindings(v).all {
		b.VHost = label
		if exchanges[b.Source] && ends[b.DestinationType][b.Destination] {
			d.Bindings = append(d.Bindings, b)
		}
	}
}

func exportQueue(q *broker.Queue, label string) queueDefinition {
	d := defineQueue(q)
	d.VHost, d.Arguments, d.OwnArguments = label, portable(d.Arguments, "x-"), table{}
	d.Arguments[argument.TypeArgument] = d.Type // whatever the default type is where it is imported
	d.OwnSettings = table(q.OwnSettings().Table())
	setAside := func(name string) {
		d.OwnArguments[name] = d.Arguments[name]
		delete(d.Arguments, name)
	}
	if q.IsStream() && d.Arguments["x-max-length"] != nil {
		setAside("x-max-length")
	}
	if age, _ := d.Arguments["x-max-age"].(string); strings.HasSuffix(age, "ms") {
		setAside("x-max-age")
	}
	return d
}

var numericSettings = []string{
	"max-length", "max-length-bytes", "message-ttl", "expires", "max-priority", "delivery-limit",
	"initial-cluster-size", "stream-max-segment-size-bytes", "stream-filter-size-bytes",
}

// portable respells, with the same meaning, the settings that are read more freely here than in RabbitMQ.
func portable(settings table, prefix string) table {
	respelled := table{}
	maps.Copy(respelled, settings)
	for _, name := range numericSettings {
		if number, ok := argument.Integer(settings[prefix+name]); ok {
			respelled[prefix+name] = number
		}
	}
	age, _ := argument.Text(settings[prefix+"max-age"])
	if interval, ok := argument.ParseInterval(age); ok && !isRabbitInterval(age) {
		respelled[prefix+"max-age"] = interval.String()
	}
	return respelled
}

func isRabbitInterval(text string) bool {
	_, err := strconv.ParseUint(text[:len(text)-1], 10, 64)
	return err == nil && strings.ContainsAny(text[len(text)-1:], "YMDhms")
}
