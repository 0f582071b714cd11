package manage

import (
	"cmp"
	"slices"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

type topicPermissionView struct {
	User     string  `json:"user"`
	VHost    string  `json:"vhost"`
	Exchange string  `json:"exchange"`
	Write    *string `json:"write"`
	Read     *string `json:"read"`
}

func describeTopicPermissions(users ...*auth.User) []topicPermissionView {
	views := []topicPermissionView{}
	for _, user := range users {
		for exchange, p := range user.Topics {
			views = append(views, topicPermissionView{user.Name, exchange.VHost, exchange.Exchange, &p.Write, &p.Read})
		}
	}
	slices.SortFunc(views, func(x, y topicPermissionView) int {
		return cmp.Or(cmp.Compare(x.User, y.User), cmp.Compare(x.VHost, y.VHost), cmp.Compare(x.Exchange, y.Exchange))
	})
	return views
}

func (p topicPermissionView) topic() auth.Topic {
	return auth.Topic{VHost: p.VHost, Exchange: p.Exchange}
}

func (p topicPermissionView) parse() (*auth.TopicPermission, error) {
	if p.Exchange == "" || p.Write == nil || p.Read == nil {
		return nil, refusal.Invalid.Errorf(`give the fields exchange, write and read, as in {"exchange": "amq.topic", "write": "^{username}\\.", "read": ".*"}`)
	}
	return auth.NewTopicPermission(p.User, p.VHost, *p.Write, *p.Read)
}

// topicPermissions returns those of the user, vhost and exchange that the path names.
func (r *request) topicPermissions() ([]topicPermissionView, error) {
	users, err := r.usersInPath()
	if err != nil {
		return nil, err
	}
	vhost, byVHost := r.path["vhost"]
	exchange, byExchange := r.path["exchange"]
	return slices.DeleteFunc(describeTopicPermissions(users...), func(p topicPermissionView) bool {
		return byVHost && p.VHost != vhost || byExchange && p.Exchange != exchange
	}), nil
}

func (r *request) listTopicPermissions() error {
	views, err := r.topicPermissions()
	if err != nil {
		return err
	}
	return list(r, views, func(p topicPermissionView) string { return p.User })
}

func (r *request) getTopicPermissions() error {
	views, err := r.topicPermissions()
	if err != nil {
		return err
	}
	if len(views) == 0 {
		return errNotFound
	}
	return r.reply(views)
}

func (r *request) putTopicPermission() error {
	var body struct {
		topicPermissionView
		// RabbitMQ's own page repeats the path's user under this name.
		Username string `json:"username"`
	}
	if err := r.decodeStrict(&body); err != nil {
		return err
	}
	body.User, body.VHost = r.path["user"], r.path["vhost"]
	permission, err := body.parse()
	if err != nil {
		return err
	}
	return asBadRequest(r.changed(r.Broker.SetTopicPermission(body.User, body.topic(), permission)))
}

func (r *request) deleteTopicPermissions() error {
	exchange, single := r.path["exchange"]
	if single && exchange == "" {
		return errNotFound
	}
	return r.done(r.Broker.ClearTopicPermissions(r.path["user"], auth.Topic{VHost: r.path["vhost"], Exchange: exchange}))
}
