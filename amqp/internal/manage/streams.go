package manage

import (
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

type streamView struct {
	Name        string `json:"name"`
	VHost       string `json:"vhost"`
	State       string `json:"state"`
	FirstOffset int64  `json:"first_offset"`
	NextOffset  int64  `json:"next_offset"`
	Messages    int64  `json:"messages"`
	Bytes       int64  `json:"bytes"`
	Consumers   int    `json:"consumers"`
	// FirstTimestamp is when the oldest message arrived, in milliseconds.
	FirstTimestamp *int64        `json:"first_timestamp"`
	Retention      retentionView `json:"retention"`
	Policy         *string       `json:"policy"`
	Arguments      table         `json:"arguments"`
	// Settings are the stream's own. DedupeWindow is the one that holds now, or zero.
	Settings     table `json:"settings"`
	DedupeWindow int64 `json:"dedupe_window_ms"`
}

// retentionView is what holds now, from the arguments, the policy and the stream's own settings. Zero is no limit.
type retentionView struct {
	MaxAge       int64 `json:"max_age_ms"`
	MaxBytes     int64 `json:"max_bytes"`
	MaxMessages  int64 `json:"max_messages"`
	UntilSettled bool  `json:"until_settled,omitempty"`
}

func describeStream(q *broker.Queue) streamView {
	stats, err := q.Stats()
	settings := q.Settings()
	limits := settings.Retention
	return streamView{
		Name: q.Name, VHost: q.VHost().Name(), State: stateAfter(err),
		FirstOffset: stats.First, NextOffset: stats.Next, Messages: stats.Ready, Bytes: stats.Bytes, Consumers: stats.Consumers,
		Retention: retentionView{limits.MaxAge.Milliseconds(), limits.MaxBytes, limits.MaxMessages, limits.UntilSettled},
		Policy:    policyName(q.Policy()), Arguments: table(q.Arguments),
		Settings: table(q.OwnSettings().Table()), DedupeWindow: settings.DedupeWindow.Milliseconds(),
	}
}

// addAge reads the oldest message.
func addAge(q *broker.Queue, view *streamView) {
	if arrived, err := q.Oldest(); err != nil {
		view.State = stateAfter(err)
	} else if !arrived.IsZero() {
		view.FirstTimestamp = new(arrived.UnixMilli())
	}
}

func streamsOf(v *broker.VHost) sequence[*broker.Queue] {
	queues := v.QueueSnapshot()
	return sequence[*broker.Queue]{v.StreamCount(), func(yield func(*broker.Queue) bool) {
		for q := range queues.All {
			if q.IsStream() && !yield(q) {
				return
			}
		}
	}}
}

// streamSortKeys are for the columns of the page.
var streamSortKeys = map[string]func(*broker.Queue) sortKey{
	"name":      byName,
	"consumers": queueSortKeys["consumers"],
	"messages":  queueSortKeys["messages"],
	"bytes":     byStat(func(s broker.QueueStats) int64 { return s.Bytes }),
}

// stream returns the stream in the path, if the user may read it.
func (r *request) stream() (*broker.Queue, error) {
	session, err := r.session()
	if err != nil {
		return nil, err
	}
	return session.Stream(r.path["name"])
}

func (r *request) listStreams() error {
	streams, err := gatherLazily(r, streamsOf)
	if err != nil {
		return err
	}
	return listing[*broker.Queue, streamView]{items: streams, name: queueName, describe: describeStream, sortKeys: streamSortKeys, complete: addAge}.answer(r)
}

func (r *request) getStream() error {
	q, err := r.stream()
	if err == nil {
		_, err = q.Stats() // offsets that are not known must not pass for zeros
	}
	if err != nil {
		return err
	}
	view := describeStream(q)
	addAge(q, &view)
	return r.show(view)
}

func (r *request) patchStream() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var changes table
	if err := r.decode(&changes); err != nil {
		return err
	}
	return r.done(session.PatchStream(broker.StreamPatch{Stream: r.path["name"], Changes: wire.Table(changes)}))
}
