package wire

// BasicQos is basic.qos.
type BasicQos struct {
	PrefetchSize  uint32
	PrefetchCount uint16
	Global        bool
}

// ID implements Method.
func (*BasicQos) ID() MethodID { return classBasic<<16 | 10 }

func (m *BasicQos) arguments(c *codec) {
	c.number32(&m.PrefetchSize)
	c.number16(&m.PrefetchCount)
	c.bits(&m.Global)
}

// BasicQosOk is basic.qos-ok.
type BasicQosOk struct{}

// ID implements Method.
func (*BasicQosOk) ID() MethodID     { return classBasic<<16 | 11 }
func (*BasicQosOk) arguments(*codec) {}

// BasicConsume is basic.consume.
type BasicConsume struct {
	Queue       string
	ConsumerTag string
	NoLocal     bool
	NoAck       bool
	Exclusive   bool
	NoWait      bool
	Arguments   Table
}

// ID implements Method.
func (*BasicConsume) ID() MethodID { return classBasic<<16 | 20 }

func (m *BasicConsume) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Queue, &m.ConsumerTag)
	c.bits(&m.NoLocal, &m.NoAck, &m.Exclusive, &m.NoWait)
	c.table(&m.Arguments)
}

// BasicConsumeOk is basic.consume-ok.
type BasicConsumeOk struct {
	ConsumerTag string
}

// ID implements Method.
func (*BasicConsumeOk) ID() MethodID         { return classBasic<<16 | 21 }
func (m *BasicConsumeOk) arguments(c *codec) { c.shortText(&m.ConsumerTag) }

// BasicCancel is basic.cancel.
type BasicCancel struct {
	ConsumerTag string
	NoWait      bool
}

// ID implements Method.
func (*BasicCancel) ID() MethodID { return classBasic<<16 | 30 }

func (m *BasicCancel) arguments(c *codec) {
	c.shortText(&m.ConsumerTag)
	c.bits(&m.NoWait)
}

// BasicCancelOk is basic.cancel-ok.
type BasicCancelOk struct {
	ConsumerTag string
}

// ID implements Method.
func (*BasicCancelOk) ID() MethodID         { return classBasic<<16 | 31 }
func (m *BasicCancelOk) arguments(c *codec) { c.shortText(&m.ConsumerTag) }

// BasicPublish is basic.publish.
type BasicPublish struct {
	Exchange   string
	RoutingKey string
	Mandatory  bool
	Immediate  bool
}

// ID implements Method.
func (*BasicPublish) ID() MethodID { return IDBasicPublish }

func (m *BasicPublish) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Exchange, &m.RoutingKey)
	c.bits(&m.Mandatory, &m.Immediate)
}

// BasicReturn is basic.return.
type BasicReturn struct {
	Code       uint16
	Text       string
	Exchange   string
	RoutingKey string
}

// ID implements Method.
func (*BasicReturn) ID() MethodID { return classBasic<<16 | 50 }

func (m *BasicReturn) arguments(c *codec) {
	c.number16(&m.Code)
	c.shortText(&m.Text, &m.Exchange, &m.RoutingKey)
}

// BasicDeliver is basic.deliver.
type BasicDeliver struct {
	ConsumerTag string
	DeliveryTag uint64
	Redelivered bool
	Exchange    string
	RoutingKey  string
}

// ID implements Method.
func (*BasicDeliver) ID() MethodID { return IDBasicDeliver }

func (m *BasicDeliver) arguments(c *codec) {
	c.shortText(&m.ConsumerTag)
	c.number64(&m.DeliveryTag)
	c.bits(&m.Redelivered)
	c.shortText(&m.Exchange, &m.RoutingKey)
}

// BasicGet is basic.get.
type BasicGet struct {
	Queue string
	NoAck bool
}

// ID implements Method.
func (*BasicGet) ID() MethodID { return classBasic<<16 | 70 }

func (m *BasicGet) arguments(c *codec) {
	c.reserved16()
	c.shortText(&m.Queue)
	c.bits(&m.NoAck)
}

// BasicGetOk is basic.get-ok.
type BasicGetOk struct {
	DeliveryTag uint64
	Redelivered bool
	Exchange    string
	RoutingKey  string
	Messages    uint32
}

// ID implements Method.
func (*BasicGetOk) ID() MethodID { return classBasic<<16 | 71 }

func (m *BasicGetOk) arguments(c *codec) {
	c.number64(&m.DeliveryTag)
	c.bits(&m.Redelivered)
	c.shortText(&m.Exchange, &m.RoutingKey)
	c.number32(&m.Messages)
}

// BasicGetEmpty is basic.get-empty.
type BasicGetEmpty struct{}

// ID implements Method.
func (*BasicGetEmpty) ID() MethodID       { return classBasic<<16 | 72 }
func (*BasicGetEmpty) arguments(c *codec) { c.reservedText() }

// BasicAck is basic.ack.
type BasicAck struct {
	DeliveryTag uint64
	Multiple    bool
}

// ID implements Method.
func (*BasicAck) ID() MethodID { return IDBasicAck }

func (m *BasicAck) arguments(c *codec) {
	c.number64(&m.DeliveryTag)
	c.bits(&m.Multiple)
}

// BasicReject is basic.reject.
type BasicReject struct {
	DeliveryTag uint64
	Requeue     bool
}

// ID implements Method.
func (*BasicReject) ID() MethodID { return classBasic<<16 | 90 }

func (m *BasicReject) arguments(c *codec) {
	c.number64(&m.DeliveryTag)
	c.bits(&m.Requeue)
}

// BasicRecoverAsync is basic.recover-async.
type BasicRecoverAsync struct {
	Requeue bool
}

// ID implements Method.
func (*BasicRecoverAsync) ID() MethodID         { return classBasic<<16 | 100 }
func (m *BasicRecoverAsync) arguments(c *codec) { c.bits(&m.Requeue) }

// BasicRecover is basic.recover.
type BasicRecover struct {
	Requeue bool
}

// ID implements Method.
func (*BasicRecover) ID() MethodID         { return classBasic<<16 | 110 }
func (m *BasicRecover) arguments(c *codec) { c.bits(&m.Requeue) }

// BasicRecoverOk is basic.recover-ok.
type BasicRecoverOk struct{}

// ID implements Method.
func (*BasicRecoverOk) ID() MethodID     { return classBasic<<16 | 111 }
func (*BasicRecoverOk) arguments(*codec) {}

// BasicNack is basic.nack.
type BasicNack struct {
	DeliveryTag uint64
	Multiple    bool
	Requeue     bool
}

// ID implements Method.
func (*BasicNack) ID() MethodID { return classBasic<<16 | 120 }

func (m *BasicNack) arguments(c *codec) {
	c.number64(&m.DeliveryTag)
	c.bits(&m.Multiple, &m.Requeue)
}
