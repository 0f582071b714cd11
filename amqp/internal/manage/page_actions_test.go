//go:build browser

package manage_test

import (
	"context"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	client "github.com/rabbitmq/amqp091-go"
)

func testStreams(t *testing.T, browser context.Context) {
	f := start(t)
	b := f.page(t, browser, "#/streams")
	for _, name := range []string{".", ".."} {
		b.visit("#/streams")
		b.press("New stream")
		b.fill("name", name, "max-length", "1,250", "max-length-bytes", "lots")
		b.press("Create")
		b.sees("Maximum size: use a size")
		b.fill("max-length-bytes", "2 GiB")
		b.confirm("Create", "Created the stream "+name+".")
		b.sees(name+" stream in /", "2 GiB · 1,250 messages")
	}
	b.press("Publish")
	b.fill("payload", "hello", "headers", "n = 120\ndigits: \"120\"")
	b.fits("publish")
	b.confirm("Publish", "Published to")
	b.sees("Offset 0", "hello")
	f.shows("/api/streams/%2F/../messages", `{"messages": [{"properties": {"headers": {"n": 120, "digits": "120"}}}]}`)

	b.press("Change")
	b.fill("max-age", "7D", "max-length", "none")
	b.confirm("Save", "Changed the stream")
	b.sees("7 d · 2 GiB")
	f.shows("/api/streams/%2F/..", `{"retention": {"max_messages": 0}}`)

	b.press("Delete")
	b.sees("This deletes the stream .. in vhost / for good, with 1 message (")
	b.do(chromedp.KeyEvent(kb.Enter)) // the focus is on Cancel
	b.until(`!document.querySelector('dialog')`)
	f.want(200, "GET /api/streams/%2F/..")
	b.press("Delete")
	b.confirm("Delete", "Deleted the stream")
	f.shows("/api/streams", `[{"name": "."}]`)
	b.isSound()
}

func testQueues(t *testing.T, browser context.Context) {
	f := start(t)
	f.want(201, "PUT /api/policies/%2F/all", `{"pattern": ".*", "priority": 3, "definition": {"max-length": 500}}`)
	b := f.page(t, browser, "#/queues")
	b.press("New queue")
	b.fill("name", "a.b", "type", "quorum", "table", "x-message-ttl = 60000")
	b.confirm("Create", "Created the queue a.b.")
	b.sees("quorum, durable", "x-message-ttl = 60000")
	publish(t, f.channel(), "a.b", filler(3, 1)...)
	b.sees("Ready 3")
	b.fits("queue")

	// Two presses that overlap leave one dialog.
	equal(t, b.evaluate(`Promise.all([1, 2].map(() => control('Change').onclick())).then(() => document.querySelectorAll('dialog[open]').length)`), "1")
	b.press("Cancel", "Change")
	b.sees("The pattern matches 1 quorum queue: a.b.")
	equal(t, b.evaluate(`all('textarea')[0].value`), "max-length = 500")
	b.fill("definition", "max-length = 9")
	b.fits("policy")
	b.confirm("Create", "Saved the policy a.b.")
	f.shows("/api/queues/%2F/a.b", `{"effective_policy_definition": {"max-length": 9}}`)

	b.press("Purge")
	b.sees("This removes 3 ready messages", "from the queue a.b")
	b.confirm("Purge", "Purged the queue a.b.")
	f.shows("/api/queues/%2F/a.b", `{"messages": 0}`)
	b.press("Delete")
	b.sees("This deletes the queue a.b in vhost / for good, with 0 messages")
	b.confirm("Delete", "Deleted the queue a.b.")
	f.want(404, "GET /api/queues/%2F/a.b")
	b.isSound()
}

func testGroupActions(t *testing.T, browser context.Context) {
	const group = "/api/streams/%2F/log/groups/billing"
	f, channel := startWithStream(t)
	publish(t, channel, "log", filler(5, 1)...)
	b := f.page(t, browser, "#/streams/%2F/log")
	b.press("New group")
	b.fill("name", "billing", "position", "first")
	b.confirm("Create", "Created the group billing.")
	deliveries, err := channel.Consume("log", "worker-1", false, false, false, false, client.Table{"x-stream-group": "billing"})
	check(t, err)
	for range 3 {
		check(t, receive(t, deliveries).Reject(false))
	}
	b.press("3")
	b.sees("log.dead.billing stream in /")
	b.visit("#/groups/%2F/log/billing")
	b.sees("worker-1", "Dead letters 3", "Offsets 0 to 2")
	b.fits("group")

	b.press("Redrive")
	b.sees("This takes 3 dead letters")
	b.fill("sql", "[x-original-offset] > 0")
	b.sees("This takes 2 dead letters out of log.dead.billing")
	b.confirm("Redrive", "Redrove 2 dead letters.")
	f.shows(group, `{"dead": 1}`)

	b.press("Delete")
	b.sees("while it has 1 member connected")
	b.press("Cancel", "Move")
	b.fill("position", "next", "force", "yes")
	b.confirm("Move", "Moved the group billing.")
	f.shows(group, `{"position": 5}`)
	check(t, channel.Close())
	b.sees("No member is connected.")
	b.press("Delete")
	b.sees("This deletes the group billing of log in vhost /,", "log.dead.billing stays, with 1 dead letter.")
	b.confirm("Delete", "Deleted the group billing.")
	f.want(404, "GET "+group)
	b.isSound()
}

func testExchanges(t *testing.T, browser context.Context) {
	f, _ := startWithStream(t)
	b := f.page(t, browser, "#/exchanges")
	b.sees("amq.default")
	b.fits("exchanges")
	b.press("New exchange")
	b.fill("name", "events", "type", "topic")
	b.confirm("Create", "Created the exchange events.")
	b.press("Add a binding")
	b.fill("destination", "log", "key", "order.#")
	b.confirm("Bind", "Bound events to log.")
	b.sees("order.#")
	b.fits("exchange")

	b.press("Publish")
	b.fill("routingKey", "other")
	b.press("Publish")
	b.sees("No queue or stream took the message")
	b.fill("routingKey", "order.paid")
	b.confirm("Publish", "Published to events.")
	b.press("log")
	b.sees("stream in /", "Offset 0")
	b.press("Unbind")
	b.sees("from events to log with the key order.#.")
	b.confirm("Unbind", "Unbound log from events.")
	f.shows("/api/exchanges/%2F/events/bindings/source", `[]`)

	b.visit("#/exchanges/%2F/events")
	b.press("Delete")
	b.sees("This deletes the exchange events in vhost /, with 0 bindings.")
	b.confirm("Delete", "Deleted the exchange events.")
	f.want(404, "GET /api/exchanges/%2F/events")
	b.isSound()
}

func testSettings(t *testing.T, browser context.Context) {
	f, _ := startWithStream(t)
	b := f.page(t, browser, "#/policies")
	b.press("New policy")
	b.fill("name", "logs", "pattern", "^log", "definition", "max-age = 30D")
	b.sees("The pattern matches 1 stream: log.")
	b.confirm("Create", "Saved the policy logs.")
	b.press("Change")
	b.fill("definition", `{"max-length": 7}`)
	b.confirm("Save", "max-length = 7")
	f.shows("/api/streams/%2F/log", `{"policy": "logs", "retention": {"max_age_ms": 0, "max_messages": 7}}`)
	b.fits("policies")
	b.press("Delete")
	b.sees("This deletes the policy logs in vhost /.")
	b.confirm("Delete", "Deleted the policy logs.")
	f.shows("/api/policies", `[]`)

	f.want(201, "PUT /api/policies/%2F/blank", `{"pattern": "", "apply-to": "streams", "definition": {"max-length": 8}}`)
	b.sees("max-length = 8")
	b.press("Change")
	b.sees("The pattern matches 1 stream: log.")
	b.fill("definition", "max-length = 9")
	b.confirm("Save", "Saved the policy blank.")
	f.shows("/api/policies", `[{"pattern": "", "definition": {"max-length": 9}}]`)

	b.visit("#/users")
	b.fits("users")
	b.press("New user")
	b.fill("name", "guest", "password", "secret", "management", "yes")
	b.press("Create")
	b.sees("A user named guest already exists.")
	b.fill("name", "ada")
	b.confirm("Create", "Created the user ada.")
	b.press("Change")
	b.fill("monitoring", "yes")
	b.confirm("Save", "Changed the user ada.")
	f.as("ada", "secret").shows("/api/whoami", `{"tags": ["management", "monitoring"]}`)
	b.press("Add a permission")
	b.fill("read", "^log$")
	b.confirm("Save", "^log$")
	f.shows("/api/permissions/%2F/ada", `{"configure": "", "write": "", "read": "^log$"}`)
	b.fits("user")
	b.press("Revoke")
	b.sees("This takes from ada all access to the vhost /.")
	b.confirm("Revoke", "Revoked the permission")
	b.press("Delete")
	b.sees("This deletes the user ada, with their permissions in 0 vhosts")
	b.confirm("Delete", "Deleted the user ada.")
	f.want(404, "GET /api/users/ada")
	b.isSound()
}
