package wire

// ChannelOpen is channel.open.
type ChannelOpen struct{}

// ID implements Method.
func (*ChannelOpen) ID() MethodID       { return classChannel<<16 | 10 }
func (*ChannelOpen) arguments(c *codec) { c.reservedText() }

// ChannelOpenOk is channel.open-ok.
type ChannelOpenOk struct{}

// ID implements Method.
func (*ChannelOpenOk) ID() MethodID       { return classChannel<<16 | 11 }
func (*ChannelOpenOk) arguments(c *codec) { c.longText(new(string)) }

// ChannelFlow is channel.flow.
type ChannelFlow struct {
	Active bool
}

// ID implements Method.
func (*ChannelFlow) ID() MethodID         { return classChannel<<16 | 20 }
func (m *ChannelFlow) arguments(c *codec) { c.bits(&m.Active) }

// ChannelFlowOk is channel.flow-ok.
type ChannelFlowOk struct {
	Active bool
}

// ID implements Method.
func (*ChannelFlowOk) ID() MethodID         { return classChannel<<16 | 21 }
func (m *ChannelFlowOk) arguments(c *codec) { c.bits(&m.Active) }

// ChannelClose is channel.close.
type ChannelClose struct {
	Code  uint16
	Text  string
	Cause MethodID
}

// ID implements Method.
func (*ChannelClose) ID() MethodID { return classChannel<<16 | 40 }

func (m *ChannelClose) arguments(c *codec) {
	c.number16(&m.Code)
	c.shortText(&m.Text)
	c.number32((*uint32)(&m.Cause))
}

// ChannelCloseOk is channel.close-ok.
type ChannelCloseOk struct{}

// ID implements Method.
func (*ChannelCloseOk) ID() MethodID     { return classChannel<<16 | 41 }
func (*ChannelCloseOk) arguments(*codec) {}

// AccessRequest is access.request.
type AccessRequest struct {
	Realm string
}

// ID implements Method.
func (*AccessRequest) ID() MethodID { return classAccess<<16 | 10 }

func (m *AccessRequest) arguments(c *codec) {
	c.shortText(&m.Realm)
	c.bits()
}

// AccessRequestOk is access.request-ok.
type AccessRequestOk struct {
	Ticket uint16
}

// ID implements Method.
func (*AccessRequestOk) ID() MethodID         { return classAccess<<16 | 11 }
func (m *AccessRequestOk) arguments(c *codec) { c.number16(&m.Ticket) }

// ConfirmSelect is confirm.select.
type ConfirmSelect struct {
	NoWait bool
}

// ID implements Method.
func (*ConfirmSelect) ID() MethodID         { return classConfirm<<16 | 10 }
func (m *ConfirmSelect) arguments(c *codec) { c.bits(&m.NoWait) }

// ConfirmSelectOk is confirm.select-ok.
type ConfirmSelectOk struct{}

// ID implements Method.
func (*ConfirmSelectOk) ID() MethodID     { return classConfirm<<16 | 11 }
func (*ConfirmSelectOk) arguments(*codec) {}

// TxSelect is tx.select.
type TxSelect struct{}

// ID implements Method.
func (*TxSelect) ID() MethodID     { return classTx<<16 | 10 }
func (*TxSelect) arguments(*codec) {}

// TxSelectOk is tx.select-ok.
type TxSelectOk struct{}

// ID implements Method.
func (*TxSelectOk) ID() MethodID     { return classTx<<16 | 11 }
func (*TxSelectOk) arguments(*codec) {}

// TxCommit is tx.commit.
type TxCommit struct{}

// ID implements Method.
func (*TxCommit) ID() MethodID     { return classTx<<16 | 20 }
func (*TxCommit) arguments(*codec) {}

// TxCommitOk is tx.commit-ok.
type TxCommitOk struct{}

// ID implements Method.
func (*TxCommitOk) ID() MethodID     { return classTx<<16 | 21 }
func (*TxCommitOk) arguments(*codec) {}

// TxRollback is tx.rollback.
type TxRollback struct{}

// ID implements Method.
func (*TxRollback) ID() MethodID     { return classTx<<16 | 30 }
func (*TxRollback) arguments(*codec) {}

// TxRollbackOk is tx.rollback-ok.
type TxRollbackOk struct{}

// ID implements Method.
func (*TxRollbackOk) ID() MethodID     { return classTx<<16 | 31 }
func (*TxRollbackOk) arguments(*codec) {}
