package manage

import (
	"crypto/x509"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// Listener is an address at which clients are served.
type Listener struct {
	// Protocol is RabbitMQ's name for it, such as amqp, amqp/ssl, stream or https.
	Protocol string
	Address  net.Addr
	// Certificate returns the one in use. It is nil without TLS.
	Certificate func() *x509.Certificate
}

type listenerView struct {
	Node     string `json:"node"`
	Protocol string `json:"protocol"`
	Host     string `json:"ip_address"`
	Port     int    `json:"port"`
	TLS      bool   `json:"tls"`
}

func (s *server) describeListener(l Listener) listenerView {
	host, port := splitAddress(l.Address.String())
	return listenerView{Node: s.node, Protocol: l.Protocol, Host: host, Port: port, TLS: l.Certificate != nil}
}

func (s *server) describeListeners() []listenerView {
	views := []listenerView{}
	for _, l := range s.Listeners() {
		views = append(views, s.describeListener(l))
	}
	return views
}

const noListener = "No active listener"

func (r *request) checkPortListener() error {
	wanted, err := parseNumber(r.path["port"], 1, 65535)
	if err != nil {
		return refusal.Invalid.Errorf("invalid port: %v", err)
	}
	ports := []int64{}
	for _, l := range r.describeListeners() {
		ports = append(ports, int64(l.Port))
	}
	if slices.Contains(ports, wanted) {
		return r.reportCheck(checkResult{Port: wanted})
	}
	return r.reportCheck(checkResult{Reason: noListener, Missing: missingListener{port: wanted}, Ports: ports})
}

// protocolAliases are the other names that RabbitMQ takes for the protocols here.
var protocolAliases = map[string]string{
	"amqp091": "amqp", "amqp0.9.1": "amqp", "amqp0-9-1": "amqp", "amqp0_9_1": "amqp", "amqps": "amqp/ssl",
	"http1": "http", "http1.1": "http", "http_api": "http", "management": "http", "management_ui": "http", "ui": "http",
}

func (r *request) checkProtocolListeners() error {
	result := checkResult{Protocols: []string{}}
	for _, l := range r.Listeners() {
		result.Protocols = append(result.Protocols, l.Protocol)
	}
	for wanted := range strings.SplitSeq(strings.ToLower(r.path["protocols"]), ",") {
		if !slices.Contains(result.Protocols, wanted) && !slices.Contains(result.Protocols, protocolAliases[wanted]) {
			result.Reason = noListener
			result.Missing.protocols = append(result.Missing.protocols, wanted)
		}
	}
	return r.reportCheck(result)
}

// maxCertificateWindow keeps the sum of a time and a window from overflowing, in any unit.
const maxCertificateWindow = 1_000_000

type expiringView struct {
	listenerView
	Expires time.Time `json:"certfile_expires_on"`
}

func (r *request) checkCertificates() error {
	count, err := parseNumber(r.path["within"], 1, maxCertificateWindow)
	if err != nil {
		return refusal.Invalid.Errorf("invalid number of %.20s: %v", r.path["unit"], err)
	}
	days, known := map[string]int{"days": 1, "weeks": 7, "months": 30, "years": 365}[r.path["unit"]]
	if !known {
		return refusal.Invalid.Errorf("invalid unit '%.20s': use days, weeks, months or years", r.path["unit"])
	}
	end := time.Now().AddDate(0, 0, int(count)*days)
	var result checkResult
	for _, l := range r.Listeners() {
		if l.Certificate == nil {
			continue
		}
		if expires := l.Certificate().NotAfter; expires.Before(end) {
			result.Reason = "Certificates expiring"
			result.Expiring = append(result.Expiring, expiringView{r.describeListener(l), expires})
		}
	}
	return r.reportCheck(result)
}
