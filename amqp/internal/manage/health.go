package manage

import (
	"net/http"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// trouble says why publishing is blocked, or is empty if it is not.
func (s *server) trouble() string {
	switch health := s.Broker.Store().Health(); {
	case health.Damage != nil:
		return "stored data is damaged"
	case health.LowDisk:
		return "free disk space is below the limit"
	}
	return ""
}

func (r *request) getHealth() error {
	if trouble := r.trouble(); trouble != "" {
		return unavailable("publishing is blocked: " + trouble)
	}
	r.response.Header().Set("Content-Type", "text/plain; charset=utf-8")
	r.write("ok\n")
	return nil
}

func (r *request) checkHealth() error {
	switch r.path["check"] {
	case "alarms", "local-alarms":
		return r.reportCheck(r.trouble())
	case "virtual-hosts", "is-in-service", "ready-to-serve-clients", "node-is-quorum-critical", "metadata-store-initialized":
		return r.reportCheck("") // these hold for any single node that answers
	}
	return refusal.NotFound.Errorf("no health check '%s'", r.path["check"])
}

func (r *request) checkVHost() error {
	if _, err := r.vhost(); err != nil {
		return err
	}
	return r.reportCheck(r.trouble())
}

func (r *request) reportCheck(trouble string) error {
	if trouble == "" {
		return r.reply(map[string]string{"status": "ok"})
	}
	r.response.WriteHeader(http.StatusServiceUnavailable)
	return r.reply(map[string]string{"status": "failed", "reason": trouble})
}
