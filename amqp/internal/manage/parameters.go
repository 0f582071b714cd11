package manage

import (
	"cmp"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// clusterNameParameter is the only one of RabbitMQ's parameters that has a meaning here.
const clusterNameParameter = "cluster_name"

type parameterView struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

func (s *server) clusterName() string { return cmp.Or(s.Broker.ClusterName(), s.node) }

func (r *request) getClusterName() error { return r.reply(map[string]string{"name": r.clusterName()}) }

func (r *request) putClusterName() error {
	var body parameterView
	if err := r.decode(&body); err != nil {
		return err
	}
	if body.Name == "" {
		return refusal.Invalid.Errorf(`give a name, as in {"name": "production"}`)
	}
	return r.done(r.Broker.SetClusterName(body.Name))
}

func (s *server) globalParameters() []parameterView {
	if name := s.Broker.ClusterName(); name != "" {
		return []parameterView{{Name: clusterNameParameter, Value: name}}
	}
	return nil
}

func (r *request) listGlobalParameters() error {
	return list(r, r.globalParameters(), func(p parameterView) string { return p.Name })
}

func (r *request) globalParameter() (parameterView, error) {
	for _, p := range r.globalParameters() {
		if p.Name == r.path["parameter"] {
			return p, nil
		}
	}
	return parameterView{}, refusal.NotFound.Errorf("no global parameter '%s'", r.path["parameter"])
}

func (r *request) getGlobalParameter() error {
	p, err := r.globalParameter()
	if err != nil {
		return err
	}
	return r.show(p)
}

func (r *request) putGlobalParameter() error {
	if r.path["parameter"] != clusterNameParameter {
		return refusal.Unsupported.Errorf("the only global parameter that Runnel has is %s", clusterNameParameter)
	}
	var body parameterView
	if err := r.decode(&body); err != nil {
		return err
	}
	if body.Value == "" {
		return refusal.Invalid.Errorf(`give a value, as in {"value": "production"}`)
	}
	created := r.Broker.ClusterName() == ""
	return r.changed(created, r.Broker.SetClusterName(body.Value))
}

func (r *request) deleteGlobalParameter() error {
	if _, err := r.globalParameter(); err != nil {
		return err
	}
	return r.done(r.Broker.SetClusterName(""))
}

// listNothing, findNothing and refuseFeature serve the kinds of thing that only
// RabbitMQ has. Tools list them all before they do anything else.
func (r *request) listNothing() error {
	if _, err := r.vhosts(); err != nil {
		return err
	}
	return list(r, nil, func(name string) string { return name })
}

func (r *request) findNothing() error {
	_, err := r.vhosts()
	return cmp.Or(err, errNotFound)
}

func refuseFeature(feature string) func(*request) error {
	return func(r *request) error {
		_, err := r.vhosts()
		return cmp.Or(err, refusal.Unsupported.Errorf("Runnel has no %s", feature))
	}
}
