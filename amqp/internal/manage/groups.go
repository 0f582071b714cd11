package manage

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

type groupView struct {
	Name   string `json:"name"`
	Stream string `json:"stream"`
	VHost  string `json:"vhost"`
	// Arguments are all that the members agreed on, and Filters those of them that choose messages.
	Arguments     table        `json:"arguments"`
	Filters       table        `json:"filters"`
	Members       int          `json:"members"`
	Position      int64        `json:"position"`
	Unread        int64        `json:"unread"`
	Unacked       int64        `json:"unacked"`
	Waiting       int64        `json:"waiting"`
	Trimmed       int64        `json:"trimmed"`
	Version       int64        `json:"version"`
	Dead          int64        `json:"dead"`
	Lag           float64      `json:"lag_seconds"`
	MemberDetails []memberView `json:"member_details"`
}

type memberView struct {
	// Connection is null if the user may not watch it.
	Connection    *string `json:"connection"`
	Tag           string  `json:"consumer_tag"`
	Unacked       int64   `json:"unacked"`
	OldestUnacked float64 `json:"oldest_unacked_seconds"`
}

// seconds is exact to a millisecond.
func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

func (r *request) describeMembers(members []broker.MemberInfo) []memberView {
	views := make([]memberView, len(members))
	for index, m := range members {
		views[index] = memberView{Tag: m.Tag, Unacked: m.Unacked, OldestUnacked: seconds(m.OldestUnacked)}
		if r.watches(m.Session) {
			views[index].Connection = new(m.Session.Peer().Describe().Name)
		}
	}
	return views
}

func (r *request) describeGroup(q *broker.Queue, g broker.GroupInfo) groupView {
	filters := table{}
	for name, value := range g.Arguments {
		if strings.HasPrefix(name, "x-stream-filter") || name == "x-stream-match-unfiltered" {
			filters[name] = value
		}
	}
	return groupView{
		Name: g.Name, Stream: q.Name, VHost: q.VHost().Name(), Arguments: table(g.Arguments), Filters: filters, Members: len(g.Members),
		Position: g.Position, Unread: g.Unread, Unacked: g.Out, Waiting: g.Waiting, Trimmed: g.Trimmed,
		Version: g.Version, Dead: g.Dead, Lag: seconds(g.Lag), MemberDetails: r.describeMembers(g.Members),
	}
}

func (r *request) describeGroups(q *broker.Queue) (views []groupView, err error) {
	groups, err := q.Groups()
	for _, g := range groups {
		views = append(views, r.describeGroup(q, g))
	}
	return views, err
}

func groupName(g groupView) string { return g.Name }

// listGroups leaves out the groups of a damaged stream, whose own route reports it.
func (r *request) listGroups() error {
	streams, err := gather(r, activeQueuesOf)
	if err != nil {
		return err
	}
	var all []groupView
	for _, q := range streams {
		views, _ := r.describeGroups(q)
		all = append(all, views...)
	}
	all = slices.DeleteFunc(all, func(g groupView) bool { return !r.searchFinds(g.Name, g.Stream) })
	return list(r, all, groupName)
}

func (r *request) listStreamGroups() error {
	q, err := r.stream()
	if err != nil {
		return err
	}
	views, err := r.describeGroups(q)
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
	return r.show(r.describeGroup(q, g))
}

func (r *request) moveGroup() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body struct {
		Offset json.RawMessage `json:"offset"`
		Force  bool            `json:"force"`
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
	return r.changed(session.MoveGroup(r.path["name"], r.path["group"], broker.GroupMove{To: to, Force: body.Force}))
}

func (r *request) deleteGroup() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	return r.done(session.DeleteGroup(r.path["name"], r.path["group"]))
}
