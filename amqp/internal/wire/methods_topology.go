package wire

// ExchangeDeclare is exchange.declare.
type ExchangeDeclare struct {
	Exchange   string
	Type       string
	Passive    bool
	Durable    bool
	AutoDelete bool
	Internal   bool
	NoWait     bool
	Arguments  Table
}

// ID implements Method.
func (*ExchangeDeclare) ID() MethodID { return classExchange<<16 | 10 }

func (m *ExchangeDeclare) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Exchange, &m.Type)
	c.bits(&m.Passive, &m.Durable, &m.AutoDelete, &m.Internal, &m.NoWait)
	c.table(&m.Arguments)
}

// ExchangeDeclareOk is exchange.declare-ok.
type ExchangeDeclareOk struct{}

// ID implements Method.
func (*ExchangeDeclareOk) ID() MethodID     { return classExchange<<16 | 11 }
func (*ExchangeDeclareOk) arguments(*codec) {}

// ExchangeDelete is exchange.delete.
type ExchangeDelete struct {
	Exchange string
	IfUnused bool
	NoWait   bool
}

// ID implements Method.
func (*ExchangeDelete) ID() MethodID { return classExchange<<16 | 20 }

func (m *ExchangeDelete) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Exchange)
	c.bits(&m.IfUnused, &m.NoWait)
}

// ExchangeDeleteOk is exchange.delete-ok.
type ExchangeDeleteOk struct{}

// ID implements Method.
func (*ExchangeDeleteOk) ID() MethodID     { return classExchange<<16 | 21 }
func (*ExchangeDeleteOk) arguments(*codec) {}

// ExchangeBind is exchange.bind.
type ExchangeBind struct {
	Destination string
	Source      string
	RoutingKey  string
	NoWait      bool
	Arguments   Table
}

// ID implements Method.
func (*ExchangeBind) ID() MethodID { return classExchange<<16 | 30 }

func (m *ExchangeBind) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Destination, &m.Source, &m.RoutingKey)
	c.bits(&m.NoWait)
	c.table(&m.Arguments)
}

// ExchangeBindOk is exchange.bind-ok.
type ExchangeBindOk struct{}

// ID implements Method.
func (*ExchangeBindOk) ID() MethodID     { return classExchange<<16 | 31 }
func (*ExchangeBindOk) arguments(*codec) {}

// ExchangeUnbind is exchange.unbind.
type ExchangeUnbind struct {
	Destination string
	Source      string
	RoutingKey  string
	NoWait      bool
	Arguments   Table
}

// ID implements Method.
func (*ExchangeUnbind) ID() MethodID { return classExchange<<16 | 40 }

func (m *ExchangeUnbind) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Destination, &m.Source, &m.RoutingKey)
	c.bits(&m.NoWait)
	c.table(&m.Arguments)
}

// ExchangeUnbindOk is exchange.unbind-ok.
type ExchangeUnbindOk struct{}

// ID implements Method.
func (*ExchangeUnbindOk) ID() MethodID     { return classExchange<<16 | 51 }
func (*ExchangeUnbindOk) arguments(*codec) {}

// QueueDeclare is queue.declare.
type QueueDeclare struct {
	Queue      string
	Passive    bool
	Durable    bool
	Exclusive  bool
	AutoDelete bool
	NoWait     bool
	Arguments  Table
}

// ID implements Method.
func (*QueueDeclare) ID() MethodID { return classQueue<<16 | 10 }

func (m *QueueDeclare) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Queue)
	c.bits(&m.Passive, &m.Durable, &m.Exclusive, &m.AutoDelete, &m.NoWait)
	c.table(&m.Arguments)
}

// QueueDeclareOk is queue.declare-ok.
type QueueDeclareOk struct {
	Queue     string
	Messages  uint32
	Consumers uint32
}

// ID implements Method.
func (*QueueDeclareOk) ID() MethodID { return classQueue<<16 | 11 }

func (m *QueueDeclareOk) arguments(c *codec) {
	c.shortText(&m.Queue)
	c.number32(&m.Messages)
	c.number32(&m.Consumers)
}

// QueueBind is queue.bind.
type QueueBind struct {
	Queue      string
	Exchange   string
	RoutingKey string
	NoWait     bool
	Arguments  Table
}

// ID implements Method.
func (*QueueBind) ID() MethodID { return classQueue<<16 | 20 }

func (m *QueueBind) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Queue, &m.Exchange, &m.RoutingKey)
	c.bits(&m.NoWait)
	c.table(&m.Arguments)
}

// QueueBindOk is queue.bind-ok.
type QueueBindOk struct{}

// ID implements Method.
func (*QueueBindOk) ID() MethodID     { return classQueue<<16 | 21 }
func (*QueueBindOk) arguments(*codec) {}

// QueuePurge is queue.purge.
type QueuePurge struct {
	Queue  string
	NoWait bool
}

// ID implements Method.
func (*QueuePurge) ID() MethodID { return classQueue<<16 | 30 }

func (m *QueuePurge) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Queue)
	c.bits(&m.NoWait)
}

// QueuePurgeOk is queue.purge-ok.
type QueuePurgeOk struct {
	Messages uint32
}

// ID implements Method.
func (*QueuePurgeOk) ID() MethodID         { return classQueue<<16 | 31 }
func (m *QueuePurgeOk) arguments(c *codec) { c.number32(&m.Messages) }

// QueueDelete is queue.delete.
type QueueDelete struct {
	Queue    string
	IfUnused bool
	IfEmpty  bool
	NoWait   bool
}

// ID implements Method.
func (*QueueDelete) ID() MethodID { return classQueue<<16 | 40 }

func (m *QueueDelete) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Queue)
	c.bits(&m.IfUnused, &m.IfEmpty, &m.NoWait)
}

// QueueDeleteOk is queue.delete-ok.
type QueueDeleteOk struct {
	Messages uint32
}

// ID implements Method.
func (*QueueDeleteOk) ID() MethodID         { return classQueue<<16 | 41 }
func (m *QueueDeleteOk) arguments(c *codec) { c.number32(&m.Messages) }

// QueueUnbind is queue.unbind.
type QueueUnbind struct {
	Queue      string
	Exchange   string
	RoutingKey string
	Arguments  Table
}

// ID implements Method.
func (*QueueUnbind) ID() MethodID { return classQueue<<16 | 50 }

func (m *QueueUnbind) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Queue, &m.Exchange, &m.RoutingKey)
	c.table(&m.Arguments)
}

// QueueUnbindOk is queue.unbind-ok.
type QueueUnbindOk struct{}

// ID implements Method.
func (*QueueUnbindOk) ID() MethodID     { return classQueue<<16 | 51 }
func (*QueueUnbindOk) arguments(*codec) {}
