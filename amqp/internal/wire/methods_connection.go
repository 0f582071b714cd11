package wire

// ConnectionStart is connection.start.
type ConnectionStart struct {
	VersionMajor     uint8
	VersionMinor     uint8
	ServerProperties Table
	Mechanisms       string
	Locales          string
}

// ID implements Method.
func (*ConnectionStart) ID() MethodID { return classConnection<<16 | 10 }

func (m *ConnectionStart) arguments(c *codec) {
	c.octet(&m.VersionMajor)
	c.octet(&m.VersionMinor)
	c.table(&m.ServerProperties)
	c.longText(&m.Mechanisms)
	c.longText(&m.Locales)
}

// ConnectionStartOk is connection.start-ok.
type ConnectionStartOk struct {
	ClientProperties Table
	Mechanism        string
	Response         string
	Locale           string
}

// ID implements Method.
func (*ConnectionStartOk) ID() MethodID { return classConnection<<16 | 11 }

func (m *ConnectionStartOk) arguments(c *codec) {
	c.table(&m.ClientProperties)
	c.shortText(&m.Mechanism)
	c.longText(&m.Response)
	c.shortText(&m.Locale)
}

// ConnectionSecure is connection.secure.
type ConnectionSecure struct {
	Challenge string
}

// ID implements Method.
func (*ConnectionSecure) ID() MethodID         { return classConnection<<16 | 20 }
func (m *ConnectionSecure) arguments(c *codec) { c.longText(&m.Challenge) }

// ConnectionSecureOk is connection.secure-ok.
type ConnectionSecureOk struct {
	Response string
}

// ID implements Method.
func (*ConnectionSecureOk) ID() MethodID         { return classConnection<<16 | 21 }
func (m *ConnectionSecureOk) arguments(c *codec) { c.longText(&m.Response) }

// ConnectionTune is connection.tune.
type ConnectionTune struct {
	ChannelMax uint16
	FrameMax   uint32
	Heartbeat  uint16
}

// ID implements Method.
func (*ConnectionTune) ID() MethodID { return classConnection<<16 | 30 }

func (m *ConnectionTune) arguments(c *codec) {
	c.number16(&m.ChannelMax)
	c.number32(&m.FrameMax)
	c.number16(&m.Heartbeat)
}

// ConnectionTuneOk is connection.tune-ok.
type ConnectionTuneOk struct {
	ChannelMax uint16
	FrameMax   uint32
	Heartbeat  uint16
}

// ID implements Method.
func (*ConnectionTuneOk) ID() MethodID { return classConnection<<16 | 31 }

func (m *ConnectionTuneOk) arguments(c *codec) {
	c.number16(&m.ChannelMax)
	c.number32(&m.FrameMax)
	c.number16(&m.Heartbeat)
}

// ConnectionOpen is connection.open.
type ConnectionOpen struct {
	VirtualHost string
}

// ID implements Method.
func (*ConnectionOpen) ID() MethodID { return classConnection<<16 | 40 }

func (m *ConnectionOpen) arguments(c *codec) {
	c.shortText(&m.VirtualHost)
	c.reservedText()
	c.bits()
}

// ConnectionOpenOk is connection.open-ok.
type ConnectionOpenOk struct{}

// ID implements Method.
func (*ConnectionOpenOk) ID() MethodID       { return classConnection<<16 | 41 }
func (*ConnectionOpenOk) arguments(c *codec) { c.reservedText() }

// ConnectionClose is connection.close.
type ConnectionClose struct {
	Code  uint16
	Text  string
	Cause MethodID
}

// ID implements Method.
func (*ConnectionClose) ID() MethodID { return classConnection<<16 | 50 }

func (m *ConnectionClose) arguments(c *codec) {
	c.number16(&m.Code)
	c.shortText(&m.Text)
	c.number32((*uint32)(&m.Cause))
}

// ConnectionCloseOk is connection.close-ok.
type ConnectionCloseOk struct{}

// ID implements Method.
func (*ConnectionCloseOk) ID() MethodID     { return classConnection<<16 | 51 }
func (*ConnectionCloseOk) arguments(*codec) {}

// ConnectionBlocked is connection.blocked.
type ConnectionBlocked struct {
	Reason string
}

// ID implements Method.
func (*ConnectionBlocked) ID() MethodID         { return classConnection<<16 | 60 }
func (m *ConnectionBlocked) arguments(c *codec) { c.shortText(&m.Reason) }

// ConnectionUnblocked is connection.unblocked.
type ConnectionUnblocked struct{}

// ID implements Method.
func (*ConnectionUnblocked) ID() MethodID     { return classConnection<<16 | 61 }
func (*ConnectionUnblocked) arguments(*codec) {}

// ConnectionUpdateSecret is connection.update-secret.
type ConnectionUpdateSecret struct {
	Secret string
	Reason string
}

// ID implements Method.
func (*ConnectionUpdateSecret) ID() MethodID { return classConnection<<16 | 70 }

func (m *ConnectionUpdateSecret) arguments(c *codec) {
	c.longText(&m.Secret)
	c.shortText(&m.Reason)
}

// ConnectionUpdateSecretOk is connection.update-secret-ok.
type ConnectionUpdateSecretOk struct{}

// ID implements Method.
func (*ConnectionUpdateSecretOk) ID() MethodID     { return classConnection<<16 | 71 }
func (*ConnectionUpdateSecretOk) arguments(*codec) {}
