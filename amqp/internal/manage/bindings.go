package manage

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	toQueue    = "queue"
	toExchange = "exchange"
)

// bindingDefinition is a binding as it is made and exported.
type bindingDefinition struct {
	Source          string `json:"source"`
	VHost           string `json:"vhost,omitempty"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	RoutingKey      string `json:"routing_key"`
	Arguments       table  `json:"arguments"`
}

func defineBindings(v *broker.VHost) (all []bindingDefinition) {
	for _, b := range v.Bindings() {
		kind := toQueue
		if b.ToExchange {
			kind = toExchange
		}
		all = append(all, bindingDefinition{b.Source, v.Name(), b.Destination, kind, b.Key, table(b.Arguments)})
	}
	return all
}

func (d bindingDefinition) parse() broker.BindingDefinition {
	return broker.BindingDefinition{
		Source: d.Source, Destination: d.Destination, ToExchange: d.DestinationType == toExchange, Key: d.RoutingKey, Arguments: wire.Table(d.Arguments),
	}
}

type bindingView struct {
	bindingDefinition
	PropertiesKey string `json:"properties_key"`
}

func describeBinding(d bindingDefinition) bindingView { return bindingView{d, d.propertiesKey()} }

// propertiesKey tells apart the bindings between two ends. It is RabbitMQ's but for the hash of the arguments.
func (d bindingDefinition) propertiesKey() string {
	key := strings.ReplaceAll(url.QueryEscape(d.RoutingKey), "~", "%7E")
	if len(d.Arguments) == 0 {
		return cmp.Or(key, "~")
	}
	sum := sha256.Sum256(wire.Table(d.Arguments).Encode())
	return key + "~" + base64.RawURLEncoding.EncodeToString(sum[:9])
}

// allBindings includes those that the default exchange implies.
func allBindings(v *broker.VHost) (all []bindingDefinition) {
	for _, q := range v.Queues() {
		all = append(all, bindingDefinition{VHost: v.Name(), Destination: q.Name, DestinationType: toQueue, RoutingKey: q.Name})
	}
	return append(all, defineBindings(v)...)
}

// destination returns that in the path. Its kind is empty if the route has none.
func (r *request) destination() (kind, name string) {
	if name, named := r.path[toQueue]; named {
		return toQueue, name
	}
	if name, named := r.path[toExchange]; named {
		return toExchange, exchangeName(name)
	}
	return "", ""
}

// bindings returns those between the ends that the path names.
func (r *request) bindings() ([]bindingDefinition, error) {
	all, err := gather(r, allBindings)
	source, bySource := r.path["source"]
	kind, destination := r.destination()
	return slices.DeleteFunc(all, func(b bindingDefinition) bool {
		return bySource && b.Source != exchangeName(source) || kind != "" && (b.DestinationType != kind || b.Destination != destination)
	}), err
}

func (r *request) listBindings() error {
	all, err := r.bindings()
	if err != nil {
		return err
	}
	destination := func(b bindingDefinition) string { return b.Destination }
	return listing[bindingDefinition, bindingView]{items: all, name: destination, describe: describeBinding}.answer(r)
}

func (r *request) binding() (bindingDefinition, error) {
	all, err := r.bindings()
	key := r.path["key"]
	index := slices.IndexFunc(all, func(b bindingDefinition) bool { return b.propertiesKey() == key })
	if index < 0 { // scripts also put the bare routing key there
		index = slices.IndexFunc(all, func(b bindingDefinition) bool { return len(b.Arguments) == 0 && b.RoutingKey == key })
	}
	if index < 0 {
		return bindingDefinition{}, cmp.Or(err, errNotFound)
	}
	return all[index], nil
}

func (r *request) getBinding() error {
	b, err := r.binding()
	if err != nil {
		return err
	}
	return r.show(describeBinding(b))
}

func (r *request) bind() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var b bindingDefinition
	if err := r.decode(&b); err != nil {
		return err
	}
	b.Source = exchangeName(r.path["source"])
	b.DestinationType, b.Destination = r.destination()
	err = session.Bind(b.parse())
	if err == nil {
		r.response.Header().Set("Location", url.PathEscape(b.Destination)+"/"+url.PathEscape(b.propertiesKey()))
	}
	return r.changed(true, err)
}

func (r *request) unbind() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	b, err := r.binding()
	if err != nil {
		return err
	}
	return r.done(session.Unbind(b.parse()))
}
