package manage

import (
	"cmp"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/route"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// exchangeDefinition is an exchange as it is declared and exported.
type exchangeDefinition struct {
	Name       string `json:"name"`
	VHost      string `json:"vhost,omitempty"`
	Type       string `json:"type"`
	Durable    flag   `json:"durable"`
	AutoDelete flag   `json:"auto_delete"`
	Internal   flag   `json:"internal"`
	Arguments  table  `json:"arguments"`
}

func (d exchangeDefinition) parse() broker.ExchangeDefinition {
	return broker.ExchangeDefinition{
		Name: d.Name, Type: cmp.Or(d.Type, route.Direct),
		Durable: bool(d.Durable), AutoDelete: bool(d.AutoDelete), Internal: bool(d.Internal), Arguments: wire.Table(d.Arguments),
	}
}

type exchangeView struct {
	exchangeDefinition
	Policy *string `json:"policy,omitempty"`
}

func describeExchange(v *broker.VHost, e *broker.Exchange) exchangeView {
	return exchangeView{
		exchangeDefinition{e.Name, v.Name(), e.Type, flag(e.Durable), flag(e.AutoDelete), flag(e.Internal), table(e.Arguments)},
		policyName(e.Policy()),
	}
}

// exchangeName reads a name in a path, where the default exchange is amq.default.
func exchangeName(segment string) string {
	if segment == "amq.default" {
		return ""
	}
	return segment
}

func (r *request) listExchanges() error {
	type held struct {
		vhost    *broker.VHost
		exchange *broker.Exchange
	}
	all, err := gatherLazily(r, func(v *broker.VHost) sequence[held] {
		return convert(snapshotOf(v.ExchangeSnapshot()), func(e *broker.Exchange) held { return held{v, e} })
	})
	if err != nil {
		return err
	}
	return listing[held, exchangeView]{
		items: all, name: func(h held) string { return h.exchange.Name },
		describe: func(h held) exchangeView { return describeExchange(h.vhost, h.exchange) },
	}.answer(r)
}

func (r *request) getExchange() error {
	v, err := r.vhost()
	if err != nil {
		return err
	}
	e, err := v.Exchange(exchangeName(r.path["name"]))
	if err != nil {
		return err
	}
	return r.show(describeExchange(v, e))
}

func (r *request) putExchange() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body exchangeDefinition
	if err := r.decode(&body); err != nil {
		return err
	}
	body.Name = exchangeName(r.path["name"])
	return r.changed(session.DeclareExchange(body.parse()))
}

func (r *request) deleteExchange() error {
	name := exchangeName(r.path["name"])
	ifUnused, mistake := r.condition("if-unused")
	session, err := r.session()
	err = cmp.Or(err, mistake)
	if err == nil {
		_, err = session.VHost().Exchange(name) // over AMQP, deleting nothing succeeds
	}
	if err == nil {
		err = session.DeleteExchange(name, ifUnused)
	}
	return r.done(err)
}
