package streamconnection

import (
	"maps"
	"slices"

	"github.com/runnel/runnel/amqp/internal/broker"
)

// Describe implements broker.Peer.
func (c *Connection) Describe() broker.ConnectionInfo {
	info := broker.ConnectionInfo{
		Name: c.socket.Name(), LocalAddress: c.socket.LocalAddr().String(), RemoteAddress: c.socket.RemoteAddr().String(),
		Mechanism: c.terms.mechanism, TLS: c.terms.tls != nil, Blocked: c.blocked.Load(), ConnectedAt: c.terms.connectedAt,
		ClientProperties: toTable(c.terms.clientProperties), FrameMax: c.terms.frameMax, Heartbeat: int(c.terms.heartbeat.Seconds()),
		BytesReceived: c.socket.Received(), BytesSent: c.socket.Sent(), Stream: &broker.StreamInfo{},
	}
	var subscriptions []*broker.Subscription
	c.locked(func() {
		for _, id := range slices.Sorted(maps.Keys(c.publishers)) {
			p := c.publishers[id]
			info.Stream.Publishers = append(info.Stream.Publishers, broker.PublisherInfo{
				ID: int(id), Stream: p.stream, Reference: string(p.Name),
				Published: p.published.Load(), Confirmed: p.confirmed.Load(), Errored: p.errored.Load(),
			})
		}
		for _, id := range slices.Sorted(maps.Keys(c.subscriptions)) {
			s := c.subscriptions[id]
			subscriptions = append(subscriptions, s.Subscription)
			info.Stream.Subscriptions = append(info.Stream.Subscriptions, broker.SubscriptionInfo{
				ID: int(id), Stream: s.request.Stream, Properties: s.request.Properties, SingleActive: s.singleActive(), Active: s.feed != nil,
				Credit: s.credit.Load(), Consumed: s.consumed.Load(), Offset: s.position.Load() - 1,
			})
		}
	})
	for index, each := range subscriptions {
		s := &info.Stream.Subscriptions[index]
		if s.Active {
			s.Offset = each.Reached(s.Offset+1) - 1
		}
		if span, err := each.Queue().Span(); err == nil && s.Active && span.Newest >= 0 {
			s.Lag = max(0, span.Newest-max(s.Offset, span.Oldest-1))
		}
		s.Offset = max(0, s.Offset)
	}
	return info
}
