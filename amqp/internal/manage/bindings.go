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

func defineBindings(v *broker.VHost, bindings sequence[broker.BindingDefinition]) sequence[bindingDefinition] {
	return convert(bindings, func(b broker.BindingDefinition) bindingDefinition {
		kind := toQueue
		if b.ToExchange {
			kind = toExchange
		}
		return bindingDefinition{b.Source, v.Name(), b.Destination, kind, b.Key, table(b.Arguments)}
	})
}

// explicitBindings leaves out those that the default exchange implies.
func explicitBindings(v *broker.VHost) sequence[bindingDefinition] {
	return defineBindings(v, sequence[broker.BindingDefinition]{v.BindingCount(), v.AllBindings})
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

// impliedBinding is a queue's binding from the default exchange.
func impliedBinding(q *broker.Queue) bindingDefinition {
	return bindingDefinition{VHost: q.VHost().Name(), Destination: q.Name, DestinationType: toQueue, RoutingKey: q.Name}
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
func (r *request) bindings() (sequence[bindingDefinition], error) {
	source, bySource := r.path["source"]
	source = exchangeName(source)
	kind, destination := r.destination()
	return gatherLazily(r, func(v *broker.VHost) sequence[bindingDefinition] {
		switch {
		case kind != "":
			found := bindingsTo(v, kind, destination)
			return sequenceOf(slices.DeleteFunc(found, func(b bindingDefinition) bool { return bySource && b.Source != source }))
		case !bySource:
			return concatenate(convert(queuesOf(v), impliedBinding), explicitBindings(v))
		case source == "":
			return convert(queuesOf(v), impliedBinding)
		}
		return defineBindings(v, sequenceOf(v.BindingsFrom(source)))
	})
}

func bindingsTo(v *broker.VHost, kind, name string) []bindingDefinition {
	if kind == toExchange {
		return slices.Collect(defineBindings(v, sequenceOf(v.BindingsToExchange(name))).all)
	}
	q, err := v.Queue(name)
	if err != nil {
		return nil
	}
	return slices.AppendSeq([]bindingDefinition{impliedBinding(q)}, defineBindings(v, sequenceOf(q.Bindings())).all)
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
	between, err := r.bindings()
	all := slices.Collect(between.all)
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
