package connection

import "github.com/runnel/runnel/amqp/internal/wire"

// updateSecret renews a token, and cancels the consumers that the new one does not allow.
func (c *Connection) updateSecret(m *wire.ConnectionUpdateSecret) error {
	if c.session.User().Token == nil { // Passwords do not expire, so there is nothing to renew.
		return c.answer(0, &wire.ConnectionUpdateSecretOk{})
	}
	// A renewal may wait for the issuer's keys, and earlier publishes must not wait for that.
	if err := c.flush(); err != nil {
		return err
	}
	if err := c.session.Renew(c.alive, m.Secret, c.socket.RemoteAddr().String()); err != nil {
		e := *asException(err)
		e.method = m.ID()
		return &e
	}
	c.consumers.whilePaused(func() {
		c.send(0, &wire.ConnectionUpdateSecretOk{})
		for _, ch := range c.channels {
			ch.cancelRefused()
		}
	})
	return c.awaitRoom()
}

func (ch *channel) cancelRefused() {
	c := ch.connection
	for _, s := range ch.subscriptions {
		if c.session.MayConsume(&s.options) == nil {
			continue
		}
		s.cancel()
		c.send(ch.number, &wire.BasicCancel{ConsumerTag: s.options.Tag, NoWait: true})
	}
}
