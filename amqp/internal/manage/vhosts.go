package manage

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// vhostDefinition has its settings twice, as RabbitMQ's has.
type vhostDefinition struct {
	Name string `json:"name"`
	vhostSettings
	Metadata vhostSettings `json:"metadata"`
	// JoinedQueueType is an older spelling that is still read.
	JoinedQueueType *string `json:"defaultqueuetype,omitempty"`
}

// vhostSettings are nil where a body leaves them out.
type vhostSettings struct {
	Description      *string `json:"description"`
	Tags             words   `json:"tags"`
	DefaultQueueType *string `json:"default_queue_type"`
	Protected        *flag   `json:"protected_from_deletion"`
}

func defineVHost(v *broker.VHost) vhostDefinition {
	d := v.Definition()
	settings := vhostSettings{
		Description: &d.Description, Tags: d.Tags,
		DefaultQueueType: new(cmp.Or(d.DefaultQueueType, string(argument.Classic))), Protected: new(flag(d.IsProtected())),
	}
	return vhostDefinition{Name: d.Name, vhostSettings: settings, Metadata: settings}
}

// parse takes what the definition leaves out from kept.
func (d vhostDefinition) parse(kept broker.VHostDefinition) broker.VHostDefinition {
	parsed := broker.VHostDefinition{
		Name: d.Name, Description: chooseText(kept.Description, d.Description, d.Metadata.Description), Tags: kept.Tags,
		DefaultQueueType: parseQueueType(chooseText(kept.DefaultQueueType, d.DefaultQueueType, d.JoinedQueueType, d.Metadata.DefaultQueueType)),
		Protected:        (*bool)(cmp.Or(d.Protected, d.Metadata.Protected)),
	}
	if len(d.Tags) == 0 && d.Metadata.Tags != nil {
		parsed.Tags = d.Metadata.Tags
	} else if d.Tags != nil {
		parsed.Tags = d.Tags
	}
	return parsed
}

// chooseText returns the first of the given texts that is not empty, or kept if none was given at all.
func chooseText(kept string, given ...*string) string {
	for _, text := range given {
		if text == nil {
			continue
		}
		if *text != "" {
			return *text
		}
		kept = ""
	}
	return kept
}

type vhostView struct {
	vhostDefinition
	messageTotals
	Tracing      bool              `json:"tracing"`
	ClusterState map[string]string `json:"cluster_state"`
}

func (s *server) describeVHost(v *broker.VHost) vhostView {
	view := vhostView{vhostDefinition: defineVHost(v), ClusterState: map[string]string{s.node: "running"}}
	view.add(v.Stats())
	return view
}

// listedVHosts are all of them for a monitor, who may not see inside.
func (r *request) listedVHosts() []*broker.VHost {
	return slices.DeleteFunc(r.Broker.VHosts(), func(v *broker.VHost) bool { return !r.sees(v) && !monitors.includes(r.user) })
}

func (r *request) listVHosts() error {
	r.Broker.Store().Recount()
	return listing[*broker.VHost, vhostView]{items: sequenceOf(r.listedVHosts()), name: (*broker.VHost).Name, describe: r.describeVHost}.answer(r)
}

func (r *request) getVHost() error {
	v, err := r.vhost()
	if err != nil {
		return err
	}
	r.Broker.Store().Recount()
	return r.show(r.describeVHost(v))
}

// putVHost keeps the settings that are left out. Like RabbitMQ, it gives a new vhost's maker every permission in it.
func (r *request) putVHost() error {
	var body vhostDefinition
	if err := r.decode(&body); err != nil {
		return err
	}
	var kept broker.VHostDefinition
	if v, err := r.vhost(); err == nil {
		kept = v.Definition()
	}
	body.Name = r.path["vhost"]
	everything, err := auth.NewPermission(".*", ".*", ".*")
	if err != nil {
		return err
	}
	created, err := r.Broker.PutVHost(body.parse(kept))
	if err == nil && created && r.user.Token == nil {
		_, err = r.Broker.SetPermission(r.user.Name, body.Name, everything)
	}
	return r.changed(created, err)
}

func (r *request) deleteVHost() error {
	err := r.Broker.DeleteVHost(r.path["vhost"])
	if refusal.KindOf(err) == refusal.InUse {
		return &problem{status: http.StatusPreconditionFailed, Code: "precondition_failed", Reason: err.Error()}
	}
	return r.done(err)
}

func (r *request) protectVHost() error { return r.done(r.Broker.ProtectVHost(r.path["vhost"], true)) }

func (r *request) unprotectVHost() error {
	return r.done(r.Broker.ProtectVHost(r.path["vhost"], false))
}
