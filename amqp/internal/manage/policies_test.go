package manage_test

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
	"testing"
)

// fromRabbit wraps sections as RabbitMQ exports them.
func fromRabbit(sections string) string {
	return `{"rabbit_version": "4.2.5", "product_name": "RabbitMQ", ` + sections + `}`
}

func (f fixture) addQueueOfEachType() {
	for _, queueType := range []string{"classic", "quorum", "stream"} {
		f.want(201, "PUT /api/queues/%2F/"+queueType, `{"durable": true, "type": "`+queueType+`"}`)
	}
}

func TestAStrictPolicyPassesOverATypeThatLacksOneOfItsKeys(t *testing.T) {
	f := start(t)
	f.addQueueOfEachType()
	f.want(201, "PUT /api/policies/%2F/next", `{"pattern": "", "priority": -1, "definition": {"max-length-bytes": 1000}}`)
	for key, takers := range map[string]string{
		`"max-length-bytes": 5`:                   "classic quorum stream",
		`"overflow": "reject-publish"`:            "classic quorum",
		`"max-length": 5`:                         "classic quorum",
		`"message-ttl": 5`:                        "classic quorum",
		`"dead-letter-exchange": ""`:              "classic quorum",
		`"delivery-limit": 5`:                     "quorum",
		`"dead-letter-strategy": "at-least-once"`: "quorum",
		`"max-age": "1h"`:                         "stream",
		`"stream-max-segment-size-bytes": 5`:      "stream",
		`"ha-mode": "all"`:                        "classic",
		`"queue-mode": "lazy"`:                    "classic",
		`"max-age": "1h", "expires": 5`:           "",
	} {
		f.want(200, "POST /api/definitions", fromRabbit(`"policies": [{"vhost": "/", "name": "first", "pattern": "", "definition": {`+key+`}}]`))
		for _, q := range decode[[]struct{ Name, Policy string }](t, f.want(200, "GET /api/queues").body) {
			if strings.Contains(takers, q.Name) != (q.Policy == "first") || q.Policy == "" {
				t.Errorf("with %s, %s has the policy %q", key, q.Name, q.Policy)
			}
		}
		f.shows("/api/exchanges/%2F/amq.direct", `{"policy": "first"}`)
	}
}

func TestAPolicyStaysAsStrictAsItWas(t *testing.T) {
	const fields = `"vhost": "/", "name": "p", "pattern": "", "definition": {"max-length-bytes": 5, "overflow": "reject-publish"}`
	const policies = `"policies": [{` + fields + `}]`
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", streamBody)
	wantStrict := func(strict bool) {
		t.Helper()
		equal(t, decode[struct{ Strict bool }](t, f.want(200, "GET /api/policies/%2F/p").body).Strict, strict)
		equal(t, decode[struct{ Policy string }](t, f.want(200, "GET /api/streams/%2F/log").body).Policy == "", strict)
	}
	f.want(200, "POST /api/definitions", `{`+policies+`}`)
	wantStrict(false)
	lenient := f.want(200, "GET /api/definitions").body

	f.want(200, "POST /api/definitions", fromRabbit(policies))
	wantStrict(true)
	f.want(204, "PUT /api/policies/%2F/p", `{`+fields+`}`)
	f.want(200, "POST /api/definitions", `{`+policies+`}`)
	f.restart()
	wantStrict(true)
	strict := f.want(200, "GET /api/definitions").body

	firstRelease := `{"product_name": "Runnel", "rabbit_version": "4.2.0", "vhosts": [], ` + policies + `}`
	for _, file := range []string{lenient, firstRelease, fromRabbit(`"policies": [{"strict": false, ` + fields + `}]`)} {
		f.want(200, "POST /api/definitions", file)
		wantStrict(false)
		f.want(200, "POST /api/definitions", strict)
		wantStrict(true)
	}
	f.want(204, "PUT /api/policies/%2F/p", `{"strict": false, `+fields+`}`)
	wantStrict(false)
	f.refused(400, "field 'strict'", "PUT /api/policies/%2F/p", `{"strict": "very", `+fields+`}`)
}

func TestAStrictPolicyDecidesTheOverflowOfAQuorumQueue(t *testing.T) {
	f := start(t)
	for _, c := range []struct {
		name, queueType, strict string
		status                  int
	}{{"a", "quorum", "true", 400}, {"b", "quorum", "false", 200}, {"c", "classic", "true", 200}} {
		f.want(201, "PUT /api/queues/%2F/"+c.name, `{"durable": true, "type": "`+c.queueType+`", "arguments": {"x-max-length": 1, "x-overflow": "drop-head"}}`)
		f.want(201, "PUT /api/policies/%2F/"+c.name, `{"pattern": "^`+c.name+`$", "strict": `+c.strict+`, "definition": {"overflow": "reject-publish"}}`)
		for _, status := range []int{200, c.status} {
			f.want(status, "POST /api/exchanges/%2F/amq.default/publish", `{"routing_key": "`+c.name+`", "payload": ""}`)
		}
	}
}

// logText collects a server's log.
type logText struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logText) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logText) count(phrase string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), phrase)
}

func TestAPolicyThatRabbitMQWouldPassOverIsLoggedOnce(t *testing.T) {
	var log logText
	f := start(t, func(s *site) { s.options.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
	f.want(201, "PUT /api/policies/%2F/mixed", `{"pattern": "room", "definition": {"max-age": "1h", "message-ttl": 5}}`)
	equal(t, log.count("policy=mixed"), 0)
	f.addStreams(3)
	f.want(201, "PUT /api/policies/%2F/other", policyBody)
	equal(t, log.count("policy=mixed"), 1)
	equal(t, log.count("key=message-ttl"), 1)
}
