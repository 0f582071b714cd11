package connection

import (
	"cmp"
	"math"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// count32 saturates where clients that read the field as signed still see a count.
func count32(count int64) uint32 { return uint32(min(count, math.MaxInt32)) }

// queueName takes an empty name for the queue that was last declared on the channel.
func (ch *channel) queueName(name string) (string, error) {
	name = cmp.Or(oneLine(name), ch.lastQueue)
	if name == "" {
		return "", notFound.errorf("no previously declared queue")
	}
	return name, nil
}

func (ch *channel) declareQueue(m *wire.QueueDeclare) (err error) {
	session := ch.connection.session
	var declared broker.Declared
	if m.Passive {
		declared, err = session.InspectQueue(oneLine(m.Queue))
	} else {
		declared, err = session.DeclareQueue(broker.QueueDefinition{
			Name: oneLine(m.Queue), Durable: m.Durable, Exclusive: m.Exclusive, AutoDelete: m.AutoDelete, Arguments: m.Arguments,
		})
	}
	if err != nil {
		return err
	}
	ch.lastQueue = declared.Name
	return ch.reply(m.NoWait, &wire.QueueDeclareOk{Queue: declared.Name, Messages: count32(declared.Ready), Consumers: uint32(declared.Consumers)})
}

// changeBinding binds or unbinds. With neither a queue nor a key, the last declared queue's name is both.
func (ch *channel) changeBinding(m *wire.QueueUnbind, change func(broker.BindingDefinition) error) error {
	name, err := ch.queueName(m.Queue)
	if err != nil {
		return err
	}
	definition := broker.BindingDefinition{Source: oneLine(m.Exchange), Destination: name, Key: m.RoutingKey, Arguments: m.Arguments}
	if m.Queue == "" {
		definition.Key = cmp.Or(m.RoutingKey, name)
	}
	return change(definition)
}

func (ch *channel) bindQueue(m *wire.QueueBind) error {
	ends := &wire.QueueUnbind{Queue: m.Queue, Exchange: m.Exchange, RoutingKey: m.RoutingKey, Arguments: m.Arguments}
	if err := ch.changeBinding(ends, ch.connection.session.Bind); err != nil {
		return err
	}
	return ch.reply(m.NoWait, &wire.QueueBindOk{})
}

func (ch *channel) unbindQueue(m *wire.QueueUnbind) error {
	if err := ch.changeBinding(m, ch.connection.session.Unbind); err != nil {
		return err
	}
	return ch.reply(false, &wire.QueueUnbindOk{})
}

func (ch *channel) purgeQueue(m *wire.QueuePurge) error {
	name, err := ch.queueName(m.Queue)
	if err != nil {
		return err
	}
	purged, err := ch.connection.session.Purge(name)
	if err != nil {
		return err
	}
	return ch.reply(m.NoWait, &wire.QueuePurgeOk{Messages: count32(purged)})
}

func (ch *channel) deleteQueue(m *wire.QueueDelete) error {
	name, err := ch.queueName(m.Queue)
	if err != nil {
		return err
	}
	deleted, err := ch.connection.session.DeleteQueue(name, broker.Conditions{IfUnused: m.IfUnused, IfEmpty: m.IfEmpty})
	if err != nil {
		return err
	}
	return ch.reply(m.NoWait, &wire.QueueDeleteOk{Messages: count32(deleted)})
}
