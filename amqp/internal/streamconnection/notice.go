package streamconnection

import (
	"maps"
	"slices"

	"github.com/runnel/runnel/amqp/internal/streamwire"
)

// streamUse is a publisher or a subscription.
type streamUse interface {
	Gone() bool
	streamName() string
}

// noteStreamGone has the writer call dropGone. The store calls it.
func (c *Connection) noteStreamGone() {
	c.locked(func() { c.streamGone = true })
	c.writer.wake()
}

// dropGone ends the publishers and subscriptions of deleted streams.
func (c *Connection) dropGone() { c.dropWhere(true, streamUse.Gone) }

// dropAll ends every publisher and subscription, and says nothing.
func (c *Connection) dropAll() { c.dropWhere(false, func(streamUse) bool { return true }) }

// dropForbidden ends all use of each stream that has a publisher or a
// subscription which the user may no longer have, since a notice can name only a stream.
func (c *Connection) dropForbidden() {
	var publishers []*publisher
	var subscriptions []*subscription
	c.locked(func() {
		publishers, subscriptions = slices.Collect(maps.Values(c.publishers)), slices.Collect(maps.Values(c.subscriptions))
	})
	forbidden := map[string]bool{}
	for _, p := range publishers {
		forbidden[p.stream] = forbidden[p.stream] || p.Check() != nil
	}
	for _, s := range subscriptions {
		name := s.streamName()
		forbidden[name] = forbidden[name] || c.session.MayConsume(&s.options.ConsumerOptions) != nil ||
			s.singleActive() && c.session.MayUseName(name, "cursor", s.request.Properties["name"]) != nil
	}
	c.dropWhere(true, func(each streamUse) bool { return forbidden[each.streamName()] })
}

// dropWhere ends the chosen publishers and subscriptions. If it announces that,
// the client gets one metadata update for each of their streams.
func (c *Connection) dropWhere(announce bool, chosen func(streamUse) bool) {
	var endings []func()
	c.locked(func() {
		c.releaseConfirms() // a client forgets a publisher when it hears
		streams := map[string]struct{}{}
		for id, p := range c.publishers {
			if chosen(p) {
				streams[p.stream] = struct{}{}
				endings = append(endings, c.removePublisher(id).Close)
			}
		}
		for id, s := range c.subscriptions {
			if chosen(s) {
				streams[s.streamName()] = struct{}{}
				endings = append(endings, c.removeSubscription(id).Cancel)
			}
		}
		for name := range streams {
			if announce {
				c.output = streamwire.Append(c.output, streamwire.KeyMetadataUpdate, &streamwire.Notice{Code: streamwire.StreamNotAvailable, Text: name})
			}
		}
	})
	for _, end := range endings {
		end()
	}
	if len(endings) > 0 {
		c.writer.wake()
	}
}

func (p *publisher) streamName() string    { return p.stream }
func (s *subscription) streamName() string { return s.request.Stream }
