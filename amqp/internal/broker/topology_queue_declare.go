package broker

import (
	"cmp"
	"crypto/rand"
	"maps"
	"strings"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// UndefinedType is how RabbitMQ spells the absence of a queue type. Its clients and exports send it back.
const UndefinedType = "undefined"

// Declared is the answer to a declare.
type Declared struct {
	Name    string
	Created bool
	QueueStats
}

// InspectQueue is a passive declare, which as in RabbitMQ 4.2 needs no permission.
func (s *Session) InspectQueue(name string) (Declared, error) {
	if s.vhost.hasReplier(name) {
		return Declared{Name: name, QueueStats: QueueStats{Consumers: 1}}, nil
	}
	if err := s.broker.awaitChanges(); err != nil {
		return Declared{}, err
	}
	q, err := s.vhost.Queue(name)
	if err != nil {
		return Declared{}, err
	}
	if err := s.checkOwner(q); err != nil {
		return Declared{}, err
	}
	return q.describe(false)
}

func (q *Queue) describe(created bool) (Declared, error) {
	if created {
		return Declared{Name: q.Name, Created: true}, nil
	}
	q.touch()
	stats, err := q.settledStats()
	return Declared{Name: q.Name, QueueStats: stats}, err
}

// DeclareQueue makes a queue or a stream, or checks that the one of its name
// means the same. If the name is empty it makes one up.
func (s *Session) DeclareQueue(d QueueDefinition) (Declared, error) {
	if strings.HasPrefix(d.Name, ReplyQueue) {
		return s.InspectQueue(d.Name)
	}
	v, serverNamed := s.vhost, d.Name == ""
	if serverNamed {
		d.Name = "amq.gen-" + rand.Text()
	} else if strings.HasPrefix(d.Name, reservedPrefix) { // even if it exists, as in RabbitMQ
		return Declared{}, errReservedName(queueKind, d.Name)
	}
	if err := s.requireToDeclare(d); err != nil {
		return Declared{}, err
	}
	var q *Queue
	var created bool
	err := v.change(func(c *change) error {
		q = v.queues[d.Name]
		if q != nil && (q.Exclusive != d.Exclusive || s.checkOwner(q) != nil) {
			return q.errLocked()
		}
		settings, err := v.checkQueue(&d, serverNamed)
		created = err == nil && q == nil
		if created {
			s.own(v.addQueue(c, d, settings))
			q = v.queues[d.Name]
		}
		return err
	})
	if err != nil {
		return Declared{}, err
	}
	declared, err := q.describe(created)
	if refusal.KindOf(err) == refusal.NotFound { // it was deleted just now, so this declare comes after that
		return s.DeclareQueue(d)
	}
	return declared, err
}

func (s *Session) requireToDeclare(d QueueDefinition) error {
	err := s.require(auth.Configure, queueKind, d.Name)
	if exchange, ok := argument.Text(d.Arguments["x-dead-letter-exchange"]); ok {
		return cmp.Or(err, s.require(auth.Read, queueKind, d.Name), s.requireToForward(exchange))
	}
	return err
}

func (s *Session) own(q *Queue) {
	if !q.Exclusive {
		return
	}
	if s.owned == nil {
		s.owned = map[*Queue]struct{}{}
	}
	q.owner, s.owned[q] = s, struct{}{}
}

// checkQueue reports whether a declare can succeed. It changes nothing but the
// definition, to which it may give the vhost's default type.
func (v *VHost) checkQueue(d *QueueDefinition, serverNamed bool) (*declaration, error) {
	if named, _ := argument.Text(d.Arguments[argument.TypeArgument]); named == UndefinedType {
		d.Arguments = maps.Clone(d.Arguments)
		delete(d.Arguments, argument.TypeArgument)
	}
	_, typed := d.Arguments[argument.TypeArgument]
	if fallback := v.definition.DefaultQueueType; !typed && fallback != "" && d.stored() && !d.AutoDelete && !serverNamed {
		arguments := wire.Table{argument.TypeArgument: fallback}
		maps.Copy(arguments, d.Arguments)
		d.Arguments = arguments
	}
	settings, err := v.broker.declarations.parse(d.Arguments)
	current := v.queues[d.Name]
	switch {
	case err != nil:
	case current != nil:
		_, held, _ := argument.ParseQueue(current.Arguments)
		_, meanings, _ := argument.ParseQueue(d.Arguments)
		if current.Type() != settings.Type { // the cause of any other difference
			held, meanings = argument.Meanings{argument.TypeArgument: held[argument.TypeArgument]}, argument.Meanings{argument.TypeArgument: meanings[argument.TypeArgument]}
			return settings, v.checkEquivalent(queueKind, d.Name, held, meanings)
		}
		if current.declared.FilterBytes == 0 || settings.FilterBytes == 0 { // it is only a hint, which a declare need not repeat
			delete(held, argument.FilterBytesArgument)
			delete(meanings, argument.FilterBytesArgument)
		}
		err = v.checkEquivalent(queueKind, d.Name, current.meanings(held), d.meanings(meanings))
	case !serverNamed && strings.HasPrefix(d.Name, reservedPrefix):
		err = errReservedName(queueKind, d.Name)
	case settings.Type != argument.Stream && d.Name == UnroutableStream:
		err = errKeptName(d.Name, "messages with no route")
	case settings.Type != argument.Stream && v.isDeadStreamName(d.Name):
		err = errKeptName(d.Name, "a group's dead messages")
	case len(v.queues)+v.omitted.queues >= MaxQueues:
		err = refusal.Invalid.Errorf("vhost '%s' has reached its limit of %d queues and streams", v.name, MaxQueues)
	default:
		err = cmp.Or(checkName(queueKind, d.Name), d.checkFlags(settings.Type, serverNamed), v.checkRoom(memory.QueueCost(d.Arguments, settings.MaxPriority)))
	}
	return settings, err
}

func errKeptName(name, use string) error {
	return refusal.Invalid.Errorf("invalid arg '%s': '%.80s' is kept for %s; declare it with x-queue-type 'stream'", argument.TypeArgument, name, use)
}

func (d *QueueDefinition) meanings(arguments argument.Meanings) argument.Meanings {
	return withFlags(arguments, map[string]bool{"durable": d.stored(), "auto_delete": d.AutoDelete})
}

func (d *QueueDefinition) checkFlags(queueType argument.QueueType, serverNamed bool) error {
	var property string
	switch {
	case queueType == argument.Classic:
		return nil
	case d.Exclusive:
		property = "exclusive-owner"
	case d.AutoDelete:
		property = "auto-delete"
	case !d.Durable:
		property = "non-durable"
	case serverNamed:
		property = "server-named"
	default:
		return nil
	}
	return refusal.Invalid.Errorf("invalid property '%s': x-queue-type '%s' needs a name, and to be durable, not exclusive and not auto-delete", property, queueType)
}

func (v *VHost) addQueue(c *change, d QueueDefinition, settings *declaration) *Queue {
	isStream := settings.Type == argument.Stream
	options := stream.LogOptions{Async: settings.Async, Transient: !d.stored(), Consumed: !isStream, MinFilterBytes: settings.FilterBytes}
	var logs []*stream.Log
	var groups []*stream.Group
	for range settings.MaxPriority + 1 {
		log := v.broker.store.CreateLog(&c.batch, options)
		logs = append(logs, log)
		if !isStream {
			groups = append(groups, log.CreateGroup(&c.batch, "", 0))
		}
	}
	if d.stored() {
		v.saveQueue(c, d, logs, argument.OwnSettings{})
	}
	q := v.insertQueue(d, settings, logs, groups)
	c.then(q.start)
	return q
}

func (v *VHost) saveQueue(c *change, d QueueDefinition, logs []*stream.Log, own argument.OwnSettings) {
	var ids []int64
	for _, log := range logs {
		ids = append(ids, int64(log.ID()))
	}
	c.save(recordQueue, wire.Table{
		"vhost": v.name, "name": d.Name, "auto_delete": d.AutoDelete, "arguments": nested(d.Arguments), "logs": toArray(ids),
		"settings": nested(own.Table()),
	}, v.name, d.Name)
}

func (v *VHost) insertQueue(d QueueDefinition, settings *declaration, logs []*stream.Log, groups []*stream.Group) *Queue {
	d.Arguments = settings.arguments
	q := &Queue{QueueDefinition: d, vhost: v, declared: settings, logs: logs}
	q.choosePolicy()
	if !q.IsStream() {
		q.backlog = newBacklog(q, groups)
	} else {
		for _, stored := range groups {
			q.addGroup(stored)
		}
	}
	v.list(q)
	v.memory.Add(memory.QueueCost(d.Arguments, settings.MaxPriority))
	return q
}

// loadQueue reads the record in place, as there may be millions.
func (v *VHost) loadQueue(r wire.Headers) error {
	settings, err := v.broker.declarations.decode(r.Get("arguments").Data)
	if err != nil {
		return err
	}
	autoDelete, _ := r.Get("auto_delete").Value().(bool)
	d := QueueDefinition{Name: string(r.Get("name").Data), Durable: true, AutoDelete: autoDelete}
	var logs []*stream.Log
	var groups []*stream.Group
	for element := range r.Get("logs").Elements {
		id, _ := element.Integer()
		log := v.broker.store.Log(uint64(id))
		if log == nil {
			return v.dropQueueRecord(record(r.Table()), "its messages")
		}
		logs, groups = append(logs, log), append(groups, log.Groups()...)
	}
	if settings.Type != argument.Stream && len(groups) != len(logs) {
		return v.dropQueueRecord(record(r.Table()), "its position")
	}
	q := v.insertQueue(d, settings, logs, groups)
	if own := wire.Headers(r.Get("settings").Data); len(own) > 0 {
		return q.loadOwnSettings(own.Table())
	}
	return nil
}

// streamOnDemand finds a queue, or makes a stream of that name for the server's own use.
func (v *VHost) streamOnDemand(name string, arguments wire.Table) (q *Queue, err error) {
	q, err = v.Queue(name)
	if err == nil {
		return q, nil
	}
	arguments[argument.TypeArgument] = string(argument.Stream)
	// What is then written to it comes later in the same write-ahead log, so there is no need to wait.
	err = v.broker.apply(&v.mu, v.ifAlive(func(c *change) error {
		settings, err := v.broker.declarations.parse(arguments)
		q = v.queues[name]
		if q == nil && err == nil {
			q = v.addQueue(c, QueueDefinition{Name: name, Durable: true, Arguments: arguments}, settings)
		}
		return err
	}))
	return q, err
}
