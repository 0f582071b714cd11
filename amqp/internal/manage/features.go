package manage

import (
	"slices"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

type featureFlag struct {
	Name        string `json:"name"`
	Description string `json:"desc"`
	State       string `json:"state"`
	Stability   string `json:"stability"`
	Provider    string `json:"provided_by"`
	// Manual is empty, but rabbitmqadmin reads no flag that lacks it.
	Manual string `json:"doc_url"`
}

// featureFlags are those of RabbitMQ's that clients ask for before they use what is here.
func featureFlags() []featureFlag {
	enabled := func(name, description string) featureFlag {
		return featureFlag{Name: name, Description: description, State: "enabled", Stability: "required", Provider: "runnel"}
	}
	return []featureFlag{
		enabled("detailed_queues_endpoint", "The route queues/detailed"),
		enabled("quorum_queue", "Quorum queues"),
		enabled("stream_filtering", "Filters on streams"),
		enabled("stream_queue", "Streams"),
	}
}

func (r *request) listFeatureFlags() error {
	return list(r, featureFlags(), func(f featureFlag) string { return f.Name })
}

// enableFeatureFlag succeeds for every flag that is listed, since all are enabled.
func (r *request) enableFeatureFlag() error {
	if !slices.ContainsFunc(featureFlags(), func(f featureFlag) bool { return f.Name == r.path["flag"] }) {
		return refusal.Unsupported.Errorf("Runnel has no feature flag '%.80s'", r.path["flag"])
	}
	return r.done(nil)
}

func (r *request) getVersion() error { return r.reply(RabbitVersion) }
