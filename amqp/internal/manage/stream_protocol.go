package manage

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// streamConnections is connections for those of the stream protocol.
func (r *request) streamConnections() ([]connection, error) {
	found, err := r.connections()
	found = slices.DeleteFunc(found, func(c connection) bool { return c.Stream == nil })
	if name, byName := r.path["connection"]; byName && err == nil && len(found) == 0 {
		return nil, refusal.NotFound.Errorf("connection '%s' does not speak the stream protocol", name)
	}
	return found, err
}

func (r *request) listStreamConnections() error {
	found, err := r.streamConnections()
	if err != nil {
		return err
	}
	name := func(c connection) string { return c.Name }
	return listing[connection, connectionView]{items: sequenceOf(found), name: name, describe: r.describeConnection}.answer(r)
}

// ofStreamConnection restricts a route for one connection to those of the stream protocol.
func ofStreamConnection(handle func(*request) error) func(*request) error {
	return func(r *request) error {
		if _, err := r.streamConnections(); err != nil {
			return err
		}
		return handle(r)
	}
}

// streamUseView is what publishers and consumers have in common.
type streamUseView struct {
	Queue      queueDetails            `json:"queue"`
	Connection streamConnectionDetails `json:"connection_details"`
}

type streamConnectionDetails struct {
	connectionDetails
	User string `json:"user"`
	Node string `json:"node"`
}

func (r *request) describeStreamUse(c connection, stream string) streamUseView {
	return streamUseView{queueDetails{stream, c.session.VHost().Name()}, streamConnectionDetails{c.details(), c.session.User().Name, r.node}}
}

type streamPublisherView struct {
	streamUseView
	ID        int    `json:"publisher_id"`
	Reference string `json:"reference"`
	Published int64  `json:"published"`
	Confirmed int64  `json:"confirmed"`
	Errored   int64  `json:"errored"`
}

func (r *request) listStreamPublishers() error {
	found, err := r.streamConnections()
	if err != nil {
		return err
	}
	var views []streamPublisherView
	stream, byStream := r.path["queue"]
	for _, c := range found {
		for _, p := range c.Stream.Publishers {
			if !byStream || p.Stream == stream {
				views = append(views, streamPublisherView{r.describeStreamUse(c, p.Stream), p.ID, p.Reference, p.Published, p.Confirmed, p.Errored})
			}
		}
	}
	return list(r, views, func(p streamPublisherView) string { return p.Queue.Name })
}

type streamConsumerView struct {
	streamUseView
	ID         int               `json:"subscription_id"`
	Properties map[string]string `json:"properties"`
	Active     bool              `json:"active"`
	Status     string            `json:"activity_status"`
	Credits    int64             `json:"credits"`
	Consumed   int64             `json:"consumed"`
	Offset     int64             `json:"offset"`
	Lag        int64             `json:"offset_lag"`
}

func (r *request) listStreamConsumers() error {
	found, err := r.streamConnections()
	if err != nil {
		return err
	}
	var views []streamConsumerView
	for _, c := range found {
		for _, s := range c.Stream.Subscriptions {
			view := streamConsumerView{
				streamUseView: r.describeStreamUse(c, s.Stream), ID: s.ID, Properties: s.Properties, Active: s.Active, Status: "up",
				Credits: s.Credit, Consumed: s.Consumed, Offset: s.Offset, Lag: s.Lag,
			}
			if s.SingleActive && s.Active {
				view.Status = "single_active"
			} else if s.SingleActive {
				view.Status = "waiting"
			}
			views = append(views, view)
		}
	}
	return list(r, views, func(s streamConsumerView) string { return s.Queue.Name })
}

// getTracking gives a stream's stored offsets and its publishers' sequences, or with a type just one of them.
func (r *request) getTracking() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	tracking := map[string]map[string]int64{}
	if r.query.Get("type") != "writer" {
		tracking["offsets"], err = session.Cursors(r.path["name"])
	}
	if r.query.Get("type") != "offset" && err == nil {
		tracking["writers"], err = session.Sequences(r.path["name"])
	}
	if err != nil {
		return err
	}
	return r.show(tracking)
}

// superStreamBody has a number of partitions, or else binding keys with commas between.
type superStreamBody struct {
	Partitions  json.Number `json:"partitions"`
	BindingKeys *string     `json:"binding-keys"`
	// Arguments are text or numbers.
	Arguments map[string]json.RawMessage `json:"arguments"`
	// Node has no effect.
	Node string `json:"node"`
}

func (b *superStreamBody) keys() (keys []string, err error) {
	if (b.Partitions == "") == (b.BindingKeys == nil) {
		return nil, refusal.Invalid.Errorf("give either 'partitions' or 'binding-keys'")
	}
	if b.BindingKeys != nil {
		for key := range strings.SplitSeq(*b.BindingKeys, ",") {
			if trimmed := strings.TrimSpace(key); trimmed != "" {
				keys = append(keys, trimmed)
			}
		}
		return keys, nil
	}
	count, err := b.Partitions.Int64()
	if err != nil || count < 1 || count > broker.MaxPartitions {
		return nil, refusal.Invalid.Errorf("invalid 'partitions': use a whole number from 1 to %d", broker.MaxPartitions)
	}
	for index := range count {
		keys = append(keys, strconv.FormatInt(index, 10))
	}
	return keys, nil
}

func (r *request) putSuperStream() error {
	var body superStreamBody
	if err := r.decodeStrict(&body); err != nil {
		return err
	}
	session, err := r.session()
	if err != nil {
		return err
	}
	given := map[string]string{}
	for name, raw := range body.Arguments {
		text := string(raw)
		_ = json.Unmarshal(raw, &text) // what is not a string stays as it was written
		given[strings.TrimPrefix(name, "x-")] = text
	}
	d := broker.SuperStream{Name: r.path["name"], Arguments: argument.FromCreation(given)}
	d.BindingKeys, err = body.keys()
	if err != nil {
		return err
	}
	for _, key := range d.BindingKeys {
		d.Partitions = append(d.Partitions, d.Name+"-"+key)
	}
	return r.changed(true, session.CreateSuperStream(d))
}
