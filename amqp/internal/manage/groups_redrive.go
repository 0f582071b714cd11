package manage

import (
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/filter/sql"
)

func (r *request) redriveGroup() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body struct {
		SQL    *string `json:"sql"`
		Limit  *int64  `json:"limit"`
		DryRun bool    `json:"dry_run"`
	}
	if err := r.decodeStrict(&body); err != nil {
		return err
	}
	which := broker.Redrive{DryRun: body.DryRun}
	if body.Limit != nil {
		if *body.Limit < 1 {
			return refusal.Invalid.Errorf("invalid field 'limit': received %d; use a whole number, 1 or more", *body.Limit)
		}
		which.Limit = *body.Limit
	}
	if body.SQL != nil {
		which.Filter, err = sql.Compile(*body.SQL, r.Broker.Store().Now())
		if err != nil {
			return refusal.Invalid.Errorf("invalid field 'sql': %v", err)
		}
	}
	redriven, err := session.Redrive(r.Context(), r.path["name"], r.path["group"], which)
	if err != nil {
		return err
	}
	return r.reply(struct {
		Redriven int64 `json:"redriven"`
	}{redriven})
}
