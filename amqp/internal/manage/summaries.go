package manage

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

const (
	maxSummaries = 1000
	// maxSummariesBytes holds that many of the longest names, and the longest condition.
	maxSummariesBytes = 512 << 10
)

type summariesBody struct {
	Streams  []string `json:"streams"`
	Cursor   string   `json:"cursor"`
	Tags     string   `json:"tags"`
	SQL      string   `json:"sql"`
	Truncate *int64   `json:"truncate"`
}

// summaryView lacks the field last, which is written as its payload is read.
type summaryView struct {
	Name       string `json:"name"`
	NextOffset int64  `json:"next_offset"`
	Cursor     *int64 `json:"cursor"`
	Unread     int64  `json:"unread"`
	Partial    bool   `json:"partial,omitempty"`
}

func (b *summariesBody) parse(now time.Time) (l lookup, err error) {
	switch {
	case b.Streams == nil || len(b.Streams) > maxSummaries:
		return l, refusal.Invalid.Errorf("invalid field 'streams': give an array of up to %d names", maxSummaries)
	case len(b.Cursor) > wire.MaxShort:
		return l, refusal.Invalid.Errorf("invalid field 'cursor': use a name of up to %d bytes", wire.MaxShort)
	case b.Truncate != nil && *b.Truncate < 1:
		return l, refusal.Invalid.Errorf("invalid field 'truncate': received %d; use a whole number, 1 or more", *b.Truncate)
	case b.Truncate != nil:
		l.truncate = *b.Truncate
	}
	for _, field := range []struct{ name, value string }{{"tags", b.Tags}, {"sql", b.SQL}} {
		if field.value == "" {
			continue
		}
		if err := l.set(field.name, field.value, now); err != nil {
			return l, refusal.Invalid.Errorf("invalid field '%s': received %.40q; %v", field.name, field.value, err)
		}
	}
	return l, nil
}

func (r *request) summarize() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body summariesBody
	if err := r.decodeStrictUpTo(maxSummariesBytes, &body); err != nil {
		return err
	}
	wanted, err := body.parse(r.Broker.Store().Now())
	if err != nil {
		return err
	}
	messages := &messageWriter{out: r.out, truncate: wanted.truncate}
	r.write(`{"streams":[`)
	for index, name := range body.Streams {
		if index > 0 {
			r.write(",")
		}
		summary, err := session.Summarize(r.Context(), name, broker.SummaryQuery{Cursor: body.Cursor, Filter: wanted.Filter})
		switch {
		case err == nil:
			err = r.writeSummary(messages, name, summary)
		case refusal.KindOf(err) != 0: // One text for all, so that it does not show which streams exist.
			err = r.reply(map[string]string{"name": name, "error": "not found, or access refused"})
		case errors.Is(err, stream.ErrDamaged):
			err = r.reply(map[string]string{"name": name, "error": err.Error()})
		}
		if err != nil {
			return err
		}
	}
	r.write("]}")
	return nil
}

func (r *request) writeSummary(messages *messageWriter, name string, s broker.Summary) error {
	if s.Last != nil {
		defer s.Last.Close()
	}
	fields, err := json.Marshal(summaryView{Name: name, NextOffset: s.Next, Cursor: s.Cursor, Unread: s.Unread, Partial: s.Partial})
	if err != nil {
		return err
	}
	r.write(string(fields[:len(fields)-len("}")]) + `,"last":`)
	defer r.write("}")
	if s.Last == nil {
		return r.reply(nil)
	}
	messages.begun = false // It is no element of an array.
	return messages.write(foundView{s.Last.Offset, s.Last.Time.UnixMilli(), describeMessage(s.Last.Content)}, s.Last.Content)
}
