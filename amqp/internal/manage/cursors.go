package manage

import (
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

func (r *request) getCursor() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	offset, found, err := session.Cursor(r.path["name"], r.path["cursor"])
	if err != nil {
		return err
	}
	if !found {
		return broker.ErrNoCursor(r.path["cursor"])
	}
	return r.reply(map[string]int64{"offset": offset})
}

func (r *request) putCursor() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body struct {
		Offset *int64 `json:"offset"`
		Force  bool   `json:"force"`
	}
	if err := r.decodeStrict(&body); err != nil {
		return err
	}
	if body.Offset == nil {
		return refusal.Invalid.Errorf(`give the field 'offset', the last one that was read, as in {"offset": 41}`)
	}
	return r.changed(session.SetCursor(r.path["name"], r.path["cursor"], *body.Offset, body.Force))
}

func (r *request) deleteCursor() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	return r.done(session.DeleteCursor(r.path["name"], r.path["cursor"]))
}
