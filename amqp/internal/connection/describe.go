package connection

import (
	"cmp"
	"slices"

	"github.com/runnel/runnel/amqp/internal/broker"
)

// Describe implements broker.Peer.
func (c *Connection) Describe() broker.ConnectionInfo {
	t := &c.terms
	info := broker.ConnectionInfo{
		Name: c.socket.Name(), LocalAddress: c.socket.LocalAddr().String(), RemoteAddress: c.socket.RemoteAddr().String(),
		Mechanism: t.mechanism, TLS: t.tls != nil, ConnectedAt: t.connectedAt, ClientProperties: t.clientProperties.Table(),
		ChannelMax: int(t.channelMax), FrameMax: t.frameMax, Heartbeat: int(t.heartbeat.Seconds()),
		BytesReceived: c.socket.Received(), BytesSent: c.socket.Sent(),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	info.Blocked = c.blocks > 0
	for _, ch := range c.channels {
		info.Channels = append(info.Channels, ch.describe())
	}
	slices.SortFunc(info.Channels, func(x, y broker.ChannelInfo) int { return cmp.Compare(x.Number, y.Number) })
	return info
}

func (ch *channel) describe() broker.ChannelInfo {
	info := broker.ChannelInfo{
		Number: int(ch.number), Prefetch: int(ch.window.Prefetch.Load()), GlobalPrefetch: int(ch.window.Limit.Load()),
		Consumers: int(ch.consumerCount.Load()), Unacked: ch.unacked.shown.Load(),
		Confirm: ch.confirms != nil, Transactional: ch.transaction != nil,
	}
	if info.Confirm && len(ch.confirms.committed) > 0 {
		info.Unconfirmed = int64(ch.confirms.committed[len(ch.confirms.committed)-1].tag - ch.confirms.sent)
	}
	if info.Transactional {
		info.Uncommitted = int64(len(ch.transaction.messages))
	}
	return info
}
