package manage

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/pattern"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

// given is a field that may be absent, but not null. A script that failed to fill
// in a condition would otherwise erase more than it meant to.
type given[Value any] struct {
	value Value
	set   bool
}

func (g *given[Value]) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return badValue("received null; give it a value, or leave it out")
	}
	g.set = true
	return json.Unmarshal(text, &g.value)
}

type eraseBody struct {
	Stream  given[string]         `json:"stream"`
	Pattern given[string]         `json:"pattern"`
	Offsets given[[]given[int64]] `json:"offsets"`
	Before  given[int64]          `json:"before"`
	ID      given[string]         `json:"id"`
	Key     given[string]         `json:"key"`
	Tags    given[string]         `json:"tags"`
	SQL     given[string]         `json:"sql"`
	Delayed given[bool]           `json:"delayed"`
	DryRun  given[bool]           `json:"dry_run"`
}

type erasedView struct {
	Erased  int64            `json:"erased"`
	Streams map[string]int64 `json:"streams"`
	Delayed int64            `json:"delayed"`
}

func (b *eraseBody) parse(now time.Time) (broker.Erasure, error) {
	e := broker.Erasure{Delayed: b.Delayed.value, DryRun: b.DryRun.value}
	if err := b.parseStreams(&e); err != nil {
		return e, err
	}
	if err := b.parseOffsets(&e); err != nil {
		return e, err
	}
	if err := b.parseFilter(&e, now); err != nil {
		return e, err
	}
	if e.Filter == nil && !b.Offsets.set && !b.Before.set {
		return e, refusal.Invalid.Errorf("say which messages to erase: give at least one of 'offsets', 'before', 'id', 'key', 'tags' and 'sql'")
	}
	return e, nil
}

func (b *eraseBody) parseStreams(e *broker.Erasure) (err error) {
	switch {
	case b.Stream.set == b.Pattern.set:
		return refusal.Invalid.Errorf("say where to erase: give either the field 'stream' or the field 'pattern'")
	case b.Stream.set && b.Stream.value == "":
		return refusal.Invalid.Errorf("invalid field 'stream': it is blank; give the name of a stream")
	case b.Stream.set:
		e.Stream = b.Stream.value
		return nil
	case strings.TrimSpace(b.Pattern.value) == "":
		return refusal.Invalid.Errorf("invalid field 'pattern': it is blank; use .* to reach every stream")
	}
	e.Pattern, err = pattern.Compile(b.Pattern.value)
	if err != nil {
		return refusal.Invalid.Errorf("invalid field 'pattern': received %.40q; %v", b.Pattern.value, err)
	}
	return nil
}

func (b *eraseBody) parseOffsets(e *broker.Erasure) error {
	name := "offsets"
	if !b.Offsets.set {
		name = "before"
	}
	for _, offset := range b.Offsets.value {
		e.Offsets = append(e.Offsets, offset.value)
	}
	slices.Sort(e.Offsets)
	if b.Before.set {
		e.Before = &b.Before.value
	}
	switch {
	case !b.Offsets.set && !b.Before.set:
		return nil
	case b.Pattern.set:
		return refusal.Invalid.Errorf("invalid field '%s': an offset belongs to one stream, so give 'stream' in place of 'pattern'", name)
	case e.Delayed:
		return refusal.Invalid.Errorf("invalid field 'delayed': a delayed message has no offset, so it cannot go with '%s'", name)
	case b.Offsets.set && (len(e.Offsets) == 0 || e.Offsets[0] < 0):
		return refusal.Invalid.Errorf("invalid field 'offsets': give an array of one or more whole numbers, each 0 or more")
	case b.Before.value < 0:
		return refusal.Invalid.Errorf("invalid field 'before': received %d; use a whole number, 0 or more", b.Before.value)
	}
	return nil
}

func (b *eraseBody) parseFilter(e *broker.Erasure, now time.Time) error {
	for _, field := range []struct {
		name string
		given[string]
	}{{"id", b.ID}, {"key", b.Key}, {"tags", b.Tags}, {"sql", b.SQL}} {
		if !field.set {
			continue
		}
		if strings.TrimSpace(field.value) == "" {
			return refusal.Invalid.Errorf("invalid field '%s': it is blank; give it a value, or leave it out", field.name)
		}
		var alone lookup
		if err := alone.set(field.name, field.value, now); err != nil {
			return refusal.Invalid.Errorf("invalid field '%s': received %.40q; %v", field.name, field.value, err)
		}
		if matchesAnything(alone.Filter) {
			return refusal.Invalid.Errorf("invalid field '%s': received %.40q, which any message meets; to erase them all, use 'before' or delete the stream", field.name, field.value)
		}
		e.Filter = filter.All(e.Filter, alone.Filter)
	}
	return nil
}

func (r *request) erase() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body eraseBody
	if err := r.decodeStrict(&body); err != nil {
		return err
	}
	erasure, err := body.parse(r.Broker.Store().Now())
	if err != nil {
		return err
	}
	if erasure.Delayed && !r.user.HasTag(auth.Administrator) {
		return refusal.Forbidden.Errorf("only an administrator may erase delayed messages")
	}
	erased, err := session.Erase(r.Context(), erasure)
	view := erasedView{Streams: erased.Streams, Delayed: erased.Delayed}
	for _, count := range erased.Streams {
		view.Erased += count
	}
	// The conditions stay out of the log, as they often name the person.
	if !erasure.DryRun && view.Erased+view.Delayed > 0 {
		r.Logger.Info("erased messages", "user", r.user.Name, "remote", r.RemoteAddr, "vhost", session.VHost().Name(),
			"messages", view.Erased, "streams", len(view.Streams), "delayed", view.Delayed)
	}
	if err != nil {
		return asUnavailable(err)
	}
	return r.reply(view)
}

func (r *request) scrub() error {
	if err := r.decodeStrict(&struct{}{}); err != nil {
		return err
	}
	r.Logger.Info("scrubbing", "user", r.user.Name, "remote", r.RemoteAddr)
	return r.done(asUnavailable(r.Broker.Store().Scrub(r.Context())))
}

// asUnavailable is for the failures after which the same call may succeed later.
func asUnavailable(err error) error {
	if errors.Is(err, stream.ErrNodeUnavailable) || errors.Is(err, stream.ErrNoRoom) {
		return unavailable(err.Error())
	}
	return err
}
