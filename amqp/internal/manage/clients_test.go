package manage_test

import (
	"crypto/x509"
	"net"
	"strings"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"
)

// The tests in this file hold what clients of RabbitMQ's management API rely on.

func TestEmptyAnswersHaveNoContentType(t *testing.T) {
	f := start(t)
	for _, step := range []struct {
		status int
		line   string
	}{{201, "PUT /api/queues/%2F/q"}, {204, "PUT /api/queues/%2F/q"}, {201, "POST /api/bindings/%2F/e/amq.topic/q/q"}, {204, "DELETE /api/queues/%2F/q"}} {
		equal(t, f.want(step.status, step.line).header["Content-Type"], nil)
	}
}

func TestRefusalsBeginWithRabbitMQsWords(t *testing.T) {
	f := start(t)
	for _, line := range []string{"GET /api/queues/%2F/none", "DELETE /api/queues/%2F/none"} {
		wantJSON(t, f.want(404, line).body, `{"error": "Object Not Found", "reason": "Not Found", "detail": "no queue 'none' in vhost '/'"}`)
	}
	wantJSON(t, f.want(404, "GET /api/streams/%2F/none").body, `{"reason": "Not Found: no queue 'none' in vhost '/'"}`)
	f.addUser("ada", management).refused(401, "Not administrator user", "GET /api/users")
	f.addUser("bob", "").refused(401, "Not management user", "GET /api/overview")

	closed := f.channel().NotifyClose(make(chan *client.Error, 1))
	f.want(204, "DELETE /api/connections/username/guest")
	contains(t, receive(t, closed).Reason, "CONNECTION_FORCED - Closed via management plugin")
}

func TestAListsNameMayLookAhead(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/exchanges/%2F/orders")
	f.shows("/api/exchanges?use_regex=true&name=%5E(?!AMQ%5C.).", `[{"name": "orders"}]`)
}

func TestAVHostsSettings(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/vhosts/v", `{"defaultqueuetype": "quorum"}`)
	f.want(201, "PUT /api/queues/v/work", `{"durable": true, "arguments": {"x-queue-type": "undefined"}}`)
	f.shows("/api/queues/detailed", `[{"name": "work", "type": "quorum"}]`)
	f.want(204, "POST /api/vhosts/v/deletion/protection")
	f.want(204, "PUT /api/vhosts/v", `{"defaultqueuetype": "stream", "metadata": {"description": "Logs"}}`)
	f.want(200, "POST /api/definitions", `{"vhosts": [{"name": "v", "description": "Logs", "default_queue_type": "stream"}]}`)
	f.restart()
	f.shows("/api/vhosts/v", `{"default_queue_type": "stream", "description": "Logs", "protected_from_deletion": true}`)
	f.refused(412, "protected from deletion", "DELETE /api/vhosts/v")
	f.want(200, "GET /api/queues/v/work")
	f.want(204, "DELETE /api/vhosts/v/deletion/protection")
	f.want(204, "DELETE /api/vhosts/v")
}

func TestTheClusterName(t *testing.T) {
	f := start(t)
	unnamed := f.want(200, "GET /api/cluster-name").body
	f.shows("/api/global-parameters", `[]`)
	f.refused(400, "give a name", "PUT /api/cluster-name")
	f.want(204, "PUT /api/cluster-name", `{"name": "shop"}`)
	f.restart()
	f.shows("/api/cluster-name/", `{"name": "shop"}`)
	f.shows("/api/overview", `{"cluster_name": "shop"}`)
	f.shows("/api/global-parameters/cluster_name", `{"value": "shop"}`)
	f.refused(400, "only global parameter", "PUT /api/global-parameters/other", `{"value": "x"}`)
	f.want(204, "DELETE /api/global-parameters/cluster_name")
	equal(t, f.want(200, "GET /api/cluster-name").body, unnamed)
}

func TestWhatOnlyRabbitMQHasIsListedAsEmpty(t *testing.T) {
	f := start(t)
	for _, path := range []string{"parameters", "parameters/shovel/%2F", "operator-policies", "vhost-limits/%2F", "user-limits/guest", "deprecated-features/used"} {
		f.shows("/api/"+path, `[]`)
	}
	f.want(404, "GET /api/operator-policies/none")
	f.refused(400, "no operator policies", "PUT /api/operator-policies/%2F/p", policyBody)
}

func TestUsersAreDeletedInBulk(t *testing.T) {
	f := start(t)
	f.addUser("ada", "")
	f.addUser("bob", "")
	f.want(204, "POST /api/users/bulk-delete", `{"users": ["ada", "nobody", "bob"]}`)
	f.shows("/api/users", `[{"name": "guest"}]`)
}

func TestAQueuesBytesIncludeWhatIsUnacked(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/work", `{"durable": true, "arguments": {"x-max-priority": 1}}`)
	channel := f.channel()
	for index, size := range []int{1, 10, 100, 1000, 200_000} {
		publish(t, channel, "work", client.Publishing{Body: make([]byte, size), Priority: uint8(index / 4)})
	}
	var taken []client.Delivery
	for range 4 {
		delivery, _, err := channel.Get("work", false)
		check(t, err)
		taken = append(taken, delivery)
	}
	check(t, taken[1].Ack(false))
	check(t, taken[2].Nack(false, true))
	_, err := channel.QueueDeclarePassive("work", true, false, false, false, nil) // it is answered after those
	check(t, err)
	f.shows("/api/queues/%2F/work", `{"message_bytes": 201110, "message_bytes_ready": 1010, "message_bytes_unacknowledged": 200100}`)
	f.shows("/api/overview", `{"queue_totals": {"message_bytes": 201110}}`)
}

func TestConsumersSayWhetherTheyAreActive(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/shared")
	f.want(201, "PUT /api/queues/%2F/single", `{"arguments": {"x-single-active-consumer": true}}`)
	channel := f.channel()
	for _, c := range [][2]string{{"shared", "a"}, {"single", "b"}, {"single", "c"}} {
		_, err := channel.Consume(c[0], c[1], false, false, false, false, nil)
		check(t, err)
	}
	f.shows("/api/consumers", `[
		{"consumer_tag": "a", "active": true, "activity_status": "up"},
		{"consumer_tag": "b", "active": true, "activity_status": "single_active"},
		{"consumer_tag": "c", "active": false, "activity_status": "waiting"}]`)
}

func TestListenersAndTheirHealthChecks(t *testing.T) {
	const checks = "/api/health/checks/"
	f := start(t, func(s *site) { s.options.MaxConnections = 1 })
	f.shows(checks+"below-node-connection-limit", `{"status": "ok"}`)
	f.channel()
	f.want(503, "GET "+checks+"below-node-connection-limit")

	_, port, err := net.SplitHostPort(f.address)
	check(t, err)
	certificate := &x509.Certificate{NotAfter: time.Now().AddDate(0, 0, 10)}
	f.server.Announce("stream/ssl", &net.TCPAddr{IP: net.IPv6loopback, Port: 5551}, func() *x509.Certificate { return certificate })
	f.shows("/api/overview", `{"listeners": [
		{"protocol": "stream/ssl", "ip_address": "::1", "port": 5551, "tls": true},
		{"protocol": "amqp", "ip_address": "127.0.0.1", "port": `+port+`, "tls": false}]}`)
	equal(t, strings.Contains(f.addUser("ada", management).want(200, "GET /api/overview").body, "listeners"), false)

	f.shows(checks+"port-listener/"+port, `{"status": "ok", "port": `+port+`}`)
	f.shows(checks+"protocol-listener/AMQP091", `{"status": "ok"}`)
	f.shows(checks+"certificate-expiration/1/weeks", `{"status": "ok"}`)
	for path, want := range map[string]string{
		"port-listener/1":                `{"status": "failed", "missing": 1, "ports": [5551, ` + port + `]}`,
		"protocol-listener/amqp,mqtt":    `{"status": "failed", "missing": ["mqtt"]}`,
		"certificate-expiration/2/weeks": `{"status": "failed", "expired": [{"port": 5551}]}`,
	} {
		wantJSON(t, f.want(503, "GET "+checks+path).body, want)
	}
	f.refused(400, "invalid unit", "GET "+checks+"certificate-expiration/1/eons")
}
