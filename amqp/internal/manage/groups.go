package manage

import (
	"encoding/json"
	"strings"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

type groupView struct {
	Name   string `json:"name"`
	Stream string `json:"stream"`
	VHost  string `json:"vhost"`
	// Arguments are all that the members agreed on, and Filters those of them that choose messages.
	Arguments table `json:"arguments"`
	Filters   table `json:"filters"`
	Members   int   `json:"members"`
	Position  int64 `json:"position"`
	Unread    int64 `json:"unread"`
	Unacked   int64 `json:"unacked"`
	Waiting   int64 `json:"waiting"`
	Trimmed   int64 `json:"trimmed"`
}

func describeGroup(q *broker.Queue, g broker.GroupInfo) groupView {
	filters := table{}
	for name, value := range g.Arguments {
		if strings.HasPrefix(name, "x-stream-filter") || name == "x-stream-match-unfiltered" {
			filters[name] = value
		}
	}
	return groupView{
		Name: g.Name, Stream: q.Name, VHost: q.VHost().Name(), Arguments: table(g.Arguments), Filters: filters, Members: len(g.Members),
		Position: g.Position, Unread: g.Unread, Unacked: g.Out, Waiting: g.Waiting, Trimmed: g.Trimmed,
	}
}

func describeGroups(q *broker.Queue) (views []groupView, err error) {
	groups, err := q.Groups()
	for _, g := range groups {
		views = append(views, describeGroup(q, g))
	}
	return views, err
}

func groupName(g groupView) string { return g.Name }

// listGroups leaves out the groups of a damaged stream, whose own route reports it.
func (r *request) listGroups() error {
	streams, err := gather(r, streamsOf)
	if err != nil {
		return err
	}
	var all []groupView
	for _, q := range streams {
		views, _ := describeGroups(q)
		all = append(all, views...)
	}
	return list(r, all, groupName)
}

func (r *request) listStreamGroups() error {
	q, err := r.stream()
	if err != nil {
		return err
	}
	views, err := describeGroups(q)
	if err != nil {
		return err
	}
	return list(r, views, groupName)
}

func (r *request) getGroup() error {
	q, err := r.stream()
	if err != nil {
		return err
	}
	g, err := q.Group(r.path["group"])
	if err != nil {
		return err
	}
	return r.show(describeGroup(q, g))
}

func (r *request) moveGroup() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body struct {
		Offset json.RawMessage `json:"offset"`
	}
	if err := r.decode(&body); err != nil {
		return err
	}
	if body.Offset == nil {
		return refusal.Invalid.Errorf(`give the new position, as in {"offset": "first"}`)
	}
	offset, err := decodeValue(body.Offset)
	if err != nil {
		return err
	}
	to, err := argument.ParseStart("offset", offset, r.Broker.Store().Now())
	if err != nil {
		return err
	}
	return r.changed(session.MoveGroup(r.path["name"], r.path["group"], to))
}

func (r *request) deleteGroup() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	return r.done(session.DeleteGroup(r.path["name"], r.path["group"]))
}
