package manage_test

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"mime/multipart"
	"strings"
	"testing"
)

func TestAnExportOfOneVHostGoesNowhereElse(t *testing.T) {
	const policies = `"policies": [{"name": "p", "pattern": "", "definition": {"max-length-bytes": 1}}]`
	const ofShop = `"rabbitmq_definition_format": "single_virtual_host", "original_vhost_name": "shop", "limits": {"max-queues": 5}, ` + policies
	f := start(t)
	f.refused(400, "vhost 'shop' not found", "POST /api/definitions", fromRabbit(ofShop))
	for _, nameless := range []string{
		fromRabbit(policies),
		`{"rabbitmq_definition_format": "single_virtual_host", ` + policies + `}`,
		`{"product_name": "Runnel", "rabbit_version": "4.2.0", ` + policies + `}`,
	} {
		f.refused(400, "name the vhost", "POST /api/definitions", nameless)
	}
	f.want(201, "PUT /api/vhosts/shop")
	wantJSON(t, f.want(200, "POST /api/definitions", fromRabbit(ofShop)).body, `{"ignored": ["the limits of the vhost"]}`)
	f.shows("/api/policies", `[{"vhost": "shop", "strict": true}]`)

	own := f.want(200, "GET /api/definitions/shop").body
	f.want(204, "DELETE /api/policies/shop/p")
	f.want(200, "POST /api/definitions", own)
	f.shows("/api/policies", `[{"vhost": "shop", "strict": true}]`)
	f.want(200, "POST /api/definitions/%2F", own)
	f.shows("/api/policies", `[{"vhost": "/"}, {"vhost": "shop"}]`)
}

func TestImportTakesWhatOlderReleasesOfRabbitMQExport(t *testing.T) {
	sum := md5.Sum([]byte("saltsecret"))
	hash := base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))
	f := start(t)
	got := f.want(200, "POST /api/definitions", `{"rabbit_version": "3.5.7",
		"users": [{"name": "old", "password_hash": "`+hash+`", "tags": "management"}],
		"vhosts": [{"name": "v", "default_queue_type": "undefined", "metadata": {"protected_from_deletion": true}}],
		"global_parameters": [{"name": "cluster_name", "value": "shop"}],
		"queues": [
			{"vhost": "v", "name": "a", "arguments": {"x-queue-type": "undefined", "x-max-priority": 5}},
			{"vhost": "v", "name": "b", "type": "rabbit_quorum_queue", "arguments": {"x-queue-type": "undefined"}}],
		"bindings": [
			{"vhost": "v", "source": "amq.topic", "destination": "amq.gen-x", "destination_type": "queue"},
			{"vhost": "v", "source": "amq.topic", "destination": "private", "destination_type": "queue"},
			{"vhost": "v", "source": "amq.topic", "destination": "a", "destination_type": "queue"}]}`)
	wantJSON(t, got.body, `{"ignored": [
		"the binding from exchange 'amq.topic' to queue 'amq.gen-x' in vhost 'v': the export left that queue out",
		"the binding from exchange 'amq.topic' to queue 'private' in vhost 'v': the export left that queue out"]}`)
	f.restart()
	f.as("old", "secret").want(200, "GET /api/whoami")
	f.shows("/api/queues/v", `[{"name": "a", "type": "classic"}, {"name": "b", "type": "quorum"}]`)
	f.shows("/api/exchanges/v/amq.topic/bindings/source", `[{"destination": "a"}]`)
	f.want(412, "DELETE /api/vhosts/v")
	f.shows("/api/definitions", `{"rabbitmq_version": "4.2.0", "parameters": [], "global_parameters": [{"name": "cluster_name", "value": "shop"}],
		"vhosts": [{"name": "/"}, {"name": "v", "metadata": {"protected_from_deletion": true}}]}`)
}

func TestAnErrorInAnImportNamesTheItemAndTheField(t *testing.T) {
	f := start(t)
	for file, phrase := range map[string]string{
		`{"queues": [{"name": "a"}, {"name": "b", "vhost": "/", "durable": 1}]}`: "'queues': item 2 (name 'b', vhost '/'): invalid field 'durable': expected true or false",
		`{"exchanges": [{"name": "e", "arguments": "none"}]}`:                    "'exchanges': item 1 (name 'e'): invalid field 'arguments'",
		`{"bindings": [{"source": "e", "destination": "q", "routing_key": 5}]}`:  "item 1 (source 'e', destination 'q'): invalid field 'routing_key'",
		`{"policies": [{"name": "p", "priority": "high"}]}`:                      "item 1 (name 'p'): invalid field 'priority'",
		`{"users": [{"name": "ada", "tags": 5}]}`:                                "item 1 (name 'ada'): invalid field 'tags'",
		`{"vhosts": [{"name": "v", "default_queue_type": "fast"}]}`:              "vhost 'v': invalid default queue type",
		`{"vhosts": [{"name": "v"}, "w"]}`:                                       "'vhosts': item 2: it must be a JSON object",
		`{"queues": {"name": "q"}}`:                                              "'queues': expected an array",
	} {
		f.refused(400, phrase, "POST /api/definitions", file)
	}
}

func TestImportTakesAForm(t *testing.T) {
	f := start(t)
	for field, status := range map[string]int{"other": 400, "file": 200} {
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		check(t, form.WriteField(field, `{"queues": [{"name": "q"}]}`))
		check(t, form.Close())
		request := f.request("POST /api/definitions", body.String())
		request.Header.Set("Content-Type", form.FormDataContentType())
		equal(t, f.send(request).status, status)
	}
	f.shows("/api/queues", `[{"name": "q"}]`)
}

func TestAHugeValueIsRefusedBeforeItIsDecoded(t *testing.T) {
	huge := "[" + strings.Repeat("1,", 600_000) + "1]"
	f := start(t)
	f.refused(400, "field 'properties': it takes", "POST /api/exchanges/%2F/amq.direct/publish", `{"payload": "", "properties": {"headers": {"a": `+huge+`}}}`)
	f.refused(400, "field 'tags': it takes", "POST /api/definitions", `{"users": [{"name": "ada", "tags": `+huge+`}]}`)
}
