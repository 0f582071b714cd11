package connection

import (
	"strings"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// oneLine drops the line ends that names read from files carry, as RabbitMQ does.
var oneLine = strings.NewReplacer("\r", "", "\n", "").Replace

func (ch *channel) declareExchange(m *wire.ExchangeDeclare) (err error) {
	session := ch.connection.session
	if m.Passive {
		err = session.InspectExchange(oneLine(m.Exchange))
	} else {
		_, err = session.DeclareExchange(broker.ExchangeDefinition{
			Name: oneLine(m.Exchange), Type: m.Type, Durable: m.Durable, AutoDelete: m.AutoDelete, Internal: m.Internal, Arguments: m.Arguments,
		})
	}
	if err != nil {
		return err
	}
	return ch.reply(m.NoWait, &wire.ExchangeDeclareOk{})
}

func (ch *channel) deleteExchange(m *wire.ExchangeDelete) error {
	if err := ch.connection.session.DeleteExchange(oneLine(m.Exchange), m.IfUnused); err != nil {
		return err
	}
	return ch.reply(m.NoWait, &wire.ExchangeDeleteOk{})
}

func exchangeBinding(m *wire.ExchangeBind) broker.BindingDefinition {
	return broker.BindingDefinition{Source: oneLine(m.Source), Destination: oneLine(m.Destination), ToExchange: true, Key: m.RoutingKey, Arguments: m.Arguments}
}

func (ch *channel) bindExchange(m *wire.ExchangeBind) error {
	if err := ch.connection.session.Bind(exchangeBinding(m)); err != nil {
		return err
	}
	return ch.reply(m.NoWait, &wire.ExchangeBindOk{})
}

func (ch *channel) unbindExchange(m *wire.ExchangeUnbind) error {
	if err := ch.connection.session.Unbind(exchangeBinding((*wire.ExchangeBind)(m))); err != nil {
		return err
	}
	return ch.reply(m.NoWait, &wire.ExchangeUnbindOk{})
}
