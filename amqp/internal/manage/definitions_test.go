package manage_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream"
)

// rabbitExport is GET /api/definitions from RabbitMQ 4.2.5, indented, less what other vhosts and their users had.
func rabbitExport(t *testing.T) string {
	file, err := os.ReadFile("testdata/rabbitmq-4.2.5.json")
	check(t, err)
	return string(file)
}

func TestImportFromRabbitMQ(t *testing.T) {
	f := start(t)
	fromWindows := "\uFEFF" + strings.ReplaceAll(rabbitExport(t), "\n", "\r\n")
	for range 2 {
		wantJSON(t, f.want(200, "POST /api/definitions", fromWindows).body, `{"ignored": [
			"the limits of user 'shop-app'",
			"the key 'queue-leader-locator' of policy 'bounded' in vhost 'shop'",
			"exchange 'nearby' in vhost 'shop': there is no exchange type 'x-local-random'",
			"the binding from exchange 'nearby' to queue '北京' in vhost 'shop'",
			"the operator_policy parameter 'cap' in vhost 'shop'",
			"the vhost-limits parameter 'limits' in vhost 'shop'",
			"the global parameter 'cluster_tags'",
			"the global parameter 'internal_cluster_id'"]}`)
	}
	f.restart()

	app := f.as("shop-app", "s3cret-пароль")
	_, err := app.dial("shop")
	check(t, err)
	app.want(200, "POST /api/exchanges/shop/amq.topic/publish", `{"routing_key": "order.new", "payload": "", "properties": {"headers": {"city": "北京", "tier": 1}}}`)
	f.as("shop-ops", "0ps").shows("/api/queues/shop", `[
		{"name": "history", "type": "stream", "policy": "week", "messages": 1},
		{"name": "work", "type": "quorum", "policy": "bounded", "messages": 0},
		{"name": "北京", "type": "classic", "arguments": {"x-max-priority": 5}, "messages": 1}]`)
	f.shows("/api/vhosts/shop", `{"description": "Orders", "tags": ["production", "eu"]}`)
	f.shows("/api/users/shop-cert", `{"password_hash": "", "tags": []}`)
}

func TestImportedQueuesAreDurableAndKeepTheirTypes(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/vhosts/v", `{"default_queue_type": "quorum"}`)
	f.want(200, "POST /api/definitions/v", `{"queues": [{"name": "a", "type": "classic"}, {"name": "b"}, {"name": "c", "durable": false}], "exchanges": [{"name": "e"}]}`)
	f.restart()
	f.shows("/api/exchanges/v/e", `{"durable": true}`)
	f.shows("/api/queues/v", `[{"name": "a", "type": "classic"}, {"name": "b", "type": "quorum"}]`)
}

func TestAQueueNamedLikeADeadStreamIsImportedWithItsStream(t *testing.T) {
	f := start(t)
	f.want(200, "POST /api/definitions/%2F", `{"queues": [{"name": "orders", "type": "stream"}, {"name": "orders.dead.letter"}]}`)
	f.shows("/api/queues", `[{"name": "orders", "type": "stream"}, {"name": "orders.dead.letter", "type": "classic"}]`)
}

func TestSeveralVHostsAreNotImportedIntoOne(t *testing.T) {
	f := start(t)
	f.refused(400, "several vhosts (a, b)", "POST /api/definitions/%2F", `{"queues": [{"name": "q", "vhost": "a"}, {"name": "r", "vhost": "b"}]}`)
	f.want(200, "POST /api/definitions/%2F", `{"queues": [{"name": "q", "vhost": "a"}]}`)
	f.shows("/api/queues", `[{"name": "q", "vhost": "/"}]`)
}

func TestImportIsWholeOrNotAtAll(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/work")
	before := f.want(200, "GET /api/definitions").body
	good := map[string]string{
		"vhosts":      `{"name": "v"}`,
		"users":       `{"name": "ada", "tags": "administrator"}`,
		"permissions": `{"user": "ada", "vhost": "v", "configure": "", "write": "", "read": ""}`,
		"policies":    `{"vhost": "/", "name": "p", "pattern": "", "definition": {"max-length": 1}}`,
		"exchanges":   `{"vhost": "/", "name": "e", "type": "headers"}`,
		"queues":      `{"vhost": "/", "name": "q"}`,
		"bindings":    `{"vhost": "/", "source": "e", "destination": "work", "destination_type": "queue"}`,
	}
	file := func(section, extra string) string {
		var sections []string
		for name, items := range good {
			if name == section {
				items += "," + extra
			}
			sections = append(sections, `"`+name+`": [`+items+`]`)
		}
		return "{" + strings.Join(sections, ",") + "}"
	}
	var costly []string // each is allowed, but not all
	for index := range 1100 {
		costly = append(costly, fmt.Sprintf(`{"name": "q%d", "arguments": {"x-max-priority": 255}}`, index))
	}
	for _, bad := range [][3]string{
		{"queues", strings.Join(costly, ","), "reached its limit"},
		{"vhosts", `{"name": ""}`, "invalid vhost name"},
		{"users", `{"name": "bob", "password_hash": "AAAA"}`, "user 'bob'"},
		{"permissions", `{"user": "bob", "vhost": "v", "configure": "", "write": "", "read": ""}`, "user 'bob'"},
		{"policies", `{"name": "bad", "pattern": "", "definition": {"max-age": "soon"}}`, "policy 'bad'"},
		{"exchanges", `{"name": "bad", "type": "topik"}`, "exchange 'bad'"},
		{"exchanges", `{"name": "e", "type": "topic"}`, "inequivalent"},
		{"queues", `{"name": "work", "durable": true}`, "inequivalent"},
		{"queues", `{"name": "q", "durable": false}`, "inequivalent"},
		{"queues", `{"name": "bad", "type": "stream", "durable": false}`, "queue 'bad'"},
		{"queues", `{"vhost": "none", "name": "q"}`, "vhost 'none'"},
		{"bindings", `{"source": "e", "destination": "none", "destination_type": "queue"}`, "no queue 'none'"},
		{"bindings", `{"source": "e", "destination": "q", "destination_type": "queue", "arguments": {"x-match": "some"}}`, "x-match"},
		{"bindings", `{"source": "e", "destination": "q"}`, "destination_type"},
	} {
		f.refused(400, bad[2], "POST /api/definitions", file(bad[0], bad[1]))
		equal(t, f.want(200, "GET /api/definitions").body, before)
	}
	f.refused(400, "none of", "POST /api/definitions", `{"name": "package.json"}`)
	f.refused(400, "not JSON", "POST /api/definitions", rabbitExport(t)[:1000])
	f.restart()
	f.shows("/api/users", `[{"name": "guest"}]`)
	f.want(201, "PUT /api/queues/%2F/work")
	wantJSON(t, f.want(200, "POST /api/definitions", file("", "")).body, `{"ignored": []}`)
}

func TestExportCanBeImported(t *testing.T) {
	const lenient = `{"durable": true, "arguments": {"x-queue-type": "stream", "x-max-age": "1h30m", "x-max-length": 5, "x-max-length-bytes": "1000"}}`
	f := start(t)
	f.want(200, "POST /api/definitions", rabbitExport(t))
	f.want(201, "PUT /api/users/ada", `{"password": "secret", "tags": "management"}`)
	f.want(201, "PUT /api/queues/%2F/log", lenient)
	channel := f.channel()
	private, err := channel.QueueDeclare("", false, false, true, false, nil)
	check(t, err)
	check(t, channel.QueueBind(private.Name, "", "amq.fanout", false, nil))
	exported := f.want(200, "GET /api/definitions").body
	wantJSON(t, exported, `{"users_needing_new_password": ["ada"]}`)
	f.shows("/api/definitions/%2F", `{"bindings": [], "exchanges": [], "queues": [
		{"name": "log", "arguments": {"x-max-age": "90m", "x-max-length-bytes": 1000}, "runnel_arguments": {"x-max-length": 5}}]}`)
	f.want(200, "POST /api/definitions", exported)

	other := start(t)
	other.want(200, "POST /api/definitions", exported)
	equal(t, other.want(200, "GET /api/definitions").body, exported)
	other.as("ada", "secret").want(200, "GET /api/whoami")
	other.want(204, "PUT /api/queues/%2F/log", lenient)

	shop := f.want(200, "GET /api/definitions/shop").body
	other.want(404, "POST /api/definitions/copy", shop)
	other.want(201, "PUT /api/vhosts/copy")
	other.want(200, "POST /api/definitions/copy", shop)
	equal(t, other.want(200, "GET /api/definitions/copy").body, strings.Replace(shop, `"original_vhost_name":"shop"`, `"original_vhost_name":"copy"`, 1))
}

func TestBackupRestores(t *testing.T) {
	f, channel := startWithStream(t)
	publish(t, channel, "log", filler(3, 100_000)...)
	backup := f.want(200, "GET /api/backup")
	equal(t, backup.header.Get("Content-Type"), "application/x-tar")
	files := vfs.NewMem()
	check(t, stream.Restore(strings.NewReader(backup.body), stream.Options{Dir: "/data", FS: files}))
	equal(t, start(t, func(s *site) { s.storeOptions.FS = files }).find(""), f.find(""))
}
