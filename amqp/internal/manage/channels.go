package manage

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

type channelView struct {
	Name           string            `json:"name"`
	Number         int               `json:"number"`
	VHost          string            `json:"vhost"`
	User           string            `json:"user"`
	Node           string            `json:"node"`
	State          string            `json:"state"`
	Connection     connectionDetails `json:"connection_details"`
	Confirm        bool              `json:"confirm"`
	Transactional  bool              `json:"transactional"`
	Prefetch       int               `json:"prefetch_count"`
	GlobalPrefetch int               `json:"global_prefetch_count"`
	Consumers      int               `json:"consumer_count"`
	Unacked        int64             `json:"messages_unacknowledged"`
	Unconfirmed    int64             `json:"messages_unconfirmed"`
	Uncommitted    int64             `json:"messages_uncommitted"`
}

func channelName(connection string, number int) string {
	return fmt.Sprintf("%s (%d)", connection, number)
}

func (r *request) channels() (views []channelView, err error) {
	connections, err := r.connections()
	for _, c := range connections {
		for _, each := range c.Channels {
			views = append(views, channelView{
				Name: channelName(c.Name, each.Number), Number: each.Number, VHost: c.session.VHost().Name(), User: c.session.User().Name,
				Node: r.node, State: "running", Connection: c.details(), Confirm: each.Confirm, Transactional: each.Transactional,
				Prefetch: each.Prefetch, GlobalPrefetch: each.GlobalPrefetch, Consumers: each.Consumers,
				Unacked: each.Unacked, Unconfirmed: each.Unconfirmed, Uncommitted: each.Uncommitted,
			})
		}
	}
	return views, err
}

func (r *request) listChannels() error {
	views, err := r.channels()
	if err != nil {
		return err
	}
	return list(r, views, func(c channelView) string { return c.Name })
}

func (r *request) getChannel() error {
	views, err := r.channels()
	index := slices.IndexFunc(views, func(c channelView) bool { return c.Name == r.path["name"] })
	if index < 0 {
		return cmp.Or(err, refusal.NotFound.Errorf("no channel '%s'", r.path["name"]))
	}
	return r.show(views[index])
}

type consumerView struct {
	Tag         string         `json:"consumer_tag"`
	Queue       queueDetails   `json:"queue"`
	Channel     channelDetails `json:"channel_details"`
	AckRequired bool           `json:"ack_required"`
	Exclusive   bool           `json:"exclusive"`
	Prefetch    int64          `json:"prefetch_count"`
	Arguments   table          `json:"arguments"`
	// Active is false while the consumer waits to take over from a single active one.
	Active   bool   `json:"active"`
	Activity string `json:"activity_status"`
	// Timeout is how long a delivery may stay unacked, in milliseconds, or 0 for any time.
	Timeout int64 `json:"consumer_timeout"`
}

var activityNames = map[broker.Activity]string{broker.Unrestricted: "up", broker.SingleActive: "single_active", broker.Waiting: "waiting"}

type queueDetails struct {
	Name  string `json:"name"`
	VHost string `json:"vhost"`
}

type channelDetails struct {
	connectionDetails
	Number     int    `json:"number"`
	Connection string `json:"connection_name"`
	User       string `json:"user"`
	Node       string `json:"node"`
}

// describeConsumers describes those whose connections the user watches.
func (r *request) describeConsumers(queues ...*broker.Queue) []consumerView {
	views, described := []consumerView{}, map[*broker.Session]connectionDetails{}
	for _, q := range queues {
		activity := q.Activity()
		for _, c := range q.Consumers() {
			if !r.watches(c.Session) {
				continue
			}
			details, known := described[c.Session]
			if !known {
				details = connection{c.Session, c.Session.Peer().Describe()}.details()
				described[c.Session] = details
			}
			channel := channelDetails{details, int(c.Channel), details.Name, c.Session.User().Name, r.node}
			channel.Name = channelName(details.Name, channel.Number)
			views = append(views, consumerView{
				Tag: c.Tag, Queue: queueDetails{q.Name, q.VHost().Name()}, Channel: channel,
				AckRequired: !c.NoAck, Exclusive: c.Exclusive, Prefetch: c.Prefetch, Arguments: table(c.Arguments),
				Active: activity[c] != broker.Waiting, Activity: activityNames[activity[c]], Timeout: q.Timeout(c).Milliseconds(),
			})
		}
	}
	return views
}

func (r *request) listConsumers() error {
	queues, err := gather(r, activeQueuesOf)
	if err != nil {
		return err
	}
	return list(r, r.describeConsumers(queues...), func(c consumerView) string { return c.Tag })
}
