package manage

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// trouble says why this node cannot store what is published, or is empty if it is not.
func (s *server) trouble() string {
	switch status := s.cluster.Status(); {
	case status.Damage != nil:
		return "stored data is damaged"
	case status.LowDisk:
		return "free disk space is below the limit"
	case status.Leader == "":
		return cmp.Or(status.Waiting, "the cluster has no leader")
	}
	return ""
}

func (r *request) getHealth() error {
	if trouble := r.trouble(); trouble != "" {
		return unavailable("publishing is blocked: " + trouble)
	}
	return r.checkLive()
}

// checkResult is the answer of a health check. The check has failed if there is a reason.
type checkResult struct {
	Status    string          `json:"status"`
	Reason    string          `json:"reason,omitempty"`
	Alarms    []alarmView     `json:"alarms,omitzero"`
	Port      int64           `json:"port,omitzero"`
	Ports     []int64         `json:"ports,omitzero"`
	Protocols []string        `json:"protocols,omitzero"`
	Missing   missingListener `json:"missing,omitzero"`
	Expiring  []expiringView  `json:"expired,omitzero"`
}

type alarmView struct {
	Node     string `json:"node"`
	Resource string `json:"resource"`
}

// missingListener is a port, or else a list of protocols.
type missingListener struct {
	port      int64
	protocols []string
}

func (m missingListener) MarshalJSON() ([]byte, error) {
	if m.protocols != nil {
		return json.Marshal(m.protocols)
	}
	return json.Marshal(m.port)
}

func (r *request) checkHealth() error {
	switch r.path["check"] {
	case "alarms", "local-alarms":
		return r.checkAlarms()
	case "below-node-connection-limit", "ready-to-serve-clients":
		if !r.HasRoom() {
			return r.reportCheck(checkResult{Reason: "the limit on connections is reached"})
		}
		return r.passCheck()
	case "virtual-hosts", "is-in-service", "reached-target-cluster-size", "metadata-store-initialized":
		return r.passCheck()
	}
	return refusal.NotFound.Errorf("no health check '%s'", r.path["check"])
}

// checkAlarms also needs the vhost in the path, if there is one.
func (r *request) checkAlarms() error {
	if _, err := r.vhosts(); err != nil {
		return err
	}
	result := checkResult{Reason: r.trouble()}
	if result.Reason != "" {
		result.Alarms = []alarmView{{Node: r.node, Resource: "disk"}}
	}
	return r.reportCheck(result)
}

// passCheck answers a check of what holds whenever this server answers at all.
func (r *request) passCheck() error {
	if _, err := r.vhosts(); err != nil {
		return err
	}
	return r.reportCheck(checkResult{})
}

func (r *request) reportCheck(result checkResult) error {
	result.Status = "ok"
	if result.Reason != "" {
		result.Status = "failed"
		r.response.WriteHeader(http.StatusServiceUnavailable)
	}
	return r.reply(result)
}
