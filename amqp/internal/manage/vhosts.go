package manage

import (
	"cmp"
	"slices"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
)

// vhostDefinition has its settings twice, as RabbitMQ's has.
type vhostDefinition struct {
	Name string `json:"name"`
	vhostSettings
	Metadata vhostSettings `json:"metadata"`
}

type vhostSettings struct {
	Description      string `json:"description"`
	Tags             words  `json:"tags"`
	DefaultQueueType string `json:"default_queue_type"`
}

func defineVHost(v *broker.VHost) vhostDefinition {
	d := v.Definition()
	settings := vhostSettings{d.Description, d.Tags, cmp.Or(d.DefaultQueueType, string(argument.Classic))}
	return vhostDefinition{d.Name, settings, settings}
}

func (d vhostDefinition) parse() broker.VHostDefinition {
	parsed := broker.VHostDefinition{
		Name: d.Name, Description: cmp.Or(d.Description, d.Metadata.Description), Tags: d.Tags,
		DefaultQueueType: cmp.Or(d.DefaultQueueType, d.Metadata.DefaultQueueType),
	}
	if len(d.Tags) == 0 {
		parsed.Tags = d.Metadata.Tags
	}
	if parsed.DefaultQueueType == "undefined" { // as RabbitMQ 3.13 exports none
		parsed.DefaultQueueType = ""
	}
	return parsed
}

type vhostView struct {
	vhostDefinition
	messageTotals
	Tracing      bool              `json:"tracing"`
	ClusterState map[string]string `json:"cluster_state"`
}

func (s *server) describeVHost(v *broker.VHost) vhostView {
	view := vhostView{vhostDefinition: defineVHost(v), ClusterState: map[string]string{s.node: "running"}}
	for _, q := range v.Queues() {
		stats, _ := q.Stats() // what cannot be read counts for nothing
		view.add(stats)
	}
	return view
}

// listedVHosts are all of them for a monitor, who may not see inside.
func (r *request) listedVHosts() []*broker.VHost {
	return slices.DeleteFunc(r.Broker.VHosts(), func(v *broker.VHost) bool { return !r.sees(v) && !monitors.includes(r.user) })
}

func (r *request) listVHosts() error {
	return listing[*broker.VHost, vhostView]{items: r.listedVHosts(), name: (*broker.VHost).Name, describe: r.describeVHost}.answer(r)
}

func (r *request) getVHost() error {
	v, err := r.vhost()
	if err != nil {
		return err
	}
	return r.show(r.describeVHost(v))
}

// putVHost keeps the settings that are left out. Like RabbitMQ, it gives a new vhost's maker every permission in it.
func (r *request) putVHost() error {
	var body vhostDefinition
	if v, err := r.vhost(); err == nil {
		body.vhostSettings = defineVHost(v).vhostSettings
	}
	if err := r.decode(&body); err != nil {
		return err
	}
	body.Name = r.path["vhost"]
	everything, err := auth.NewPermission(".*", ".*", ".*")
	if err != nil {
		return err
	}
	created, err := r.Broker.PutVHost(body.parse())
	if err == nil && created {
		_, err = r.Broker.SetPermission(r.user.Name, body.Name, everything)
	}
	return r.changed(created, err)
}

func (r *request) deleteVHost() error { return r.done(r.Broker.DeleteVHost(r.path["vhost"])) }
