package manage_test

import (
	"regexp"
	"strings"
	"testing"
)

func TestMetrics(t *testing.T) {
	const name = "a\"b\n<i>"
	for _, byName := range []bool{false, true} {
		f := start(t, func(s *site) { s.options.StreamMetrics = byName })
		f.want(201, "PUT /api/queues/%2F/a%22b%0A%3Ci%3E", `{"durable": true, "arguments": {"x-queue-type": "stream", "x-max-length": 4}}`)
		f.want(201, "PUT /api/streams/%2F/a%22b%0A%3Ci%3E/groups/workers", `{"offset": 0}`)
		f.want(201, "PUT /api/queues/%2F/work")
		channel := f.channel()
		publish(t, channel, name, filler(6, 1)...)
		publish(t, channel, "nowhere", filler(1, 1)...)
		check(t, channel.Qos(1, 0, false)) // the connection has counted by now
		check(t, f.store.Tidy())

		metrics := f.want(200, "GET /metrics").body
		contains(t, metrics, "\nrunnel_messages_published_total 7\n", "\nrunnel_messages_unroutable_total 1\n", "\nrunnel_messages_trimmed_total 2\n",
			"\nrunnel_groups_max_lag_messages 4\n", "\nrunnel_connections 1\n", "\nrunnel_streams 1\n", "\nrunnel_queues 1\n",
			"\nrunnel_chunks_skipped_total ", "\nrunnel_disk_used_bytes ", "\ngo_goroutines ")
		equal(t, regexp.MustCompile(`\nrunnel_fsync_duration_seconds_bucket{le="4.096"} [1-9]`).MatchString(metrics), true)
		equal(t, strings.Contains(metrics, "vhost="), byName)
		if byName {
			contains(t, metrics, `runnel_group_lag_messages{group="workers",stream="a\"b\n<i>",vhost="/"} 4`, `runnel_queue_messages{queue="work",vhost="/"} 0`)
		}
		f.shows("/api/overview", `{"product_name": "Runnel", "message_stats": {"publish": 7, "drop_unroutable": 1, "publish_details": {}},
			"object_totals": {"queues": 2, "streams": 1, "connections": 1, "channels": 1}, "queue_totals": {"messages": 4}}`)
	}
}
