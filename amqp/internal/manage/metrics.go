package manage

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/replica"
)

// newRegistry is not Prometheus's default one, so that a process can embed several servers.
func newRegistry(own prometheus.Collector) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(own, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

func (r *request) getMetrics() error {
	promhttp.HandlerFor(r.metrics(), promhttp.HandlerOpts{}).ServeHTTP(&r.response, r.Request)
	return nil
}

// collector reads the broker and the store at each scrape, so the hot path pays only for its own counters.
type collector struct{ *server }

// Describe sends nothing, which tells the registry that the metrics may vary.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := newScrape(out)
	s.build(c.Version)
	s.disk(c.cluster.Status())
	s.messages(&c.Broker.Counters)
	s.store(c.Broker.Store())
	s.topology(c.Broker, c.StreamMetrics)
	s.gauge("connections", "Open AMQP connections.", int64(len(c.Broker.Sessions())))
	if c.BufferedBytes != nil {
		s.gauge("buffered_bytes", "The part of the memory limit that is in use.", c.BufferedBytes())
	}
}

// scrape sends metrics with one set of labels.
type scrape struct {
	out           chan<- prometheus.Metric
	descriptions  map[string]*prometheus.Desc
	names, values []string
}

func newScrape(out chan<- prometheus.Metric) scrape {
	return scrape{out: out, descriptions: map[string]*prometheus.Desc{}}
}

// labelled keeps names apart even if they are not UTF-8, which a label must be.
func (s scrape) labelled(names []string, values ...string) scrape {
	for index, value := range values {
		values[index] = jsonText(value)
	}
	s.names, s.values = names, values
	return s
}

func (s scrape) describe(name, help string) *prometheus.Desc {
	if s.descriptions[name] == nil {
		s.descriptions[name] = prometheus.NewDesc("runnel_"+name, help, s.names, nil)
	}
	return s.descriptions[name]
}

func (s scrape) counter(name, help string, value int64) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.CounterValue, float64(value), s.values...)
}

func (s scrape) gauge(name, help string, value int64) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.GaugeValue, float64(value), s.values...)
}

func (s scrape) duration(name, help string, value time.Duration) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.GaugeValue, seconds(value), s.values...)
}

func (s scrape) condition(name, help string, holds bool) {
	s.gauge(name, help, map[bool]int64{true: 1}[holds])
}

func (s scrape) messages(c *broker.Counters) {
	s.counter("messages_published_total", "Messages received from publishers.", c.Published.Load())
	s.counter("messages_confirmed_total", "Messages confirmed to publishers.", c.Confirmed.Load())
	s.counter("messages_delivered_total", "Deliveries, redeliveries included.", c.Delivered.Load())
	s.counter("messages_redelivered_total", "Deliveries flagged as redelivered.", c.Redelivered.Load())
	s.counter("messages_acked_total", "Deliveries that were acked.", c.Acked.Load())
	s.counter("messages_unroutable_total", "Messages that had no route when published or dead-lettered.", c.Unroutable.Load())
	s.counter("messages_unroutable_when_due_total", "Delayed messages that had no route when due.", c.UnroutableWhenDue.Load())
	s.counter("messages_retried_total", "Retries that groups have scheduled.", c.Retried.Load())
	s.counter("messages_dead_lettered_total", "Messages moved to a dead stream or a dead-letter exchange.", c.DeadLettered.Load())
}

func (s scrape) build(version string) {
	s.labelled([]string{"version"}, version).gauge("build_info", "Always 1.", 1)
}

func (s scrape) disk(status replica.Status) {
	s.gauge("disk_used_bytes", "The size of the database.", status.DiskBytes)
	s.gauge("disk_free_bytes", "Free space on the volume.", status.DiskFreeBytes)
	s.gauge("disk_free_limit_bytes", "The free space below which publishers are blocked.", status.DiskFreeLimit)
	s.condition("disk_low", "1 while publishers are blocked for lack of disk.", status.LowDisk)
	s.condition("data_damaged", "1 once damaged data has been found.", status.Damage != nil)
}

func (s scrape) store(store *stream.Store) {
	m := store.Metrics()
	s.counter("messages_trimmed_total", "Messages that retention removed.", m.Trimmed)
	s.counter("messages_duplicate_total", "Messages not stored because of their sequence.", m.Duplicates)
	s.gauge("messages_delayed", "Messages that wait for their time.", m.Scheduled)
	s.counter("chunks_read_total", "Chunks that readers loaded.", m.ChunksRead)
	s.counter("chunks_skipped_total", "Chunks that Bloom filters let readers pass over.", m.ChunksSkipped)
	s.counter("disk_written_bytes_total", "Bytes written to the write-ahead log and to tables.", m.BytesWritten)

	buckets := map[float64]uint64{}
	for bound, count := range m.SyncsWithin {
		buckets[bound.Seconds()] = uint64(count)
	}
	description := s.describe("fsync_duration_seconds", "How long each fsync of the write-ahead log took.")
	s.out <- prometheus.MustNewConstHistogram(description, uint64(m.Syncs), m.SyncTime.Seconds(), buckets)
}

// topology leaves out what cannot be read, which data_damaged reports.
func (s scrape) topology(b *broker.Broker, byName bool) {
	var streams, queues, consumers, groups, unread, mostUnread, trimmed, dead int64
	var worstLag time.Duration
	for _, v := range b.VHosts() {
		streams += int64(v.StreamCount())
		visited := v.ActiveQueues()
		if byName {
			visited = v.QueueSnapshot()
		}
		for q := range visited.All {
			stats, err := q.Stats()
			consumers += int64(stats.Consumers)
			if !q.IsStream() {
				queues++
			}
			if byName && err == nil {
				s.queue(q, stats)
			}
			all, _ := q.Groups()
			for _, g := range all {
				groups, unread, mostUnread, trimmed = groups+1, unread+g.Unread, max(mostUnread, g.Unread), trimmed+g.Trimmed
				dead, worstLag = dead+g.Dead, max(worstLag, g.Lag)
				if byName {
					s.group(q, g)
				}
			}
		}
	}
	s.gauge("streams", "Streams.", streams)
	s.gauge("queues", "Ordinary queues.", queues)
	s.gauge("consumers", "Consumers.", consumers)
	s.gauge("groups", "Groups.", groups)
	s.gauge("groups_lag_messages", "Unread messages, summed over all groups.", unread)
	s.gauge("groups_max_lag_messages", "Unread messages of the group that is furthest behind.", mostUnread)
	s.duration("groups_max_lag_seconds", "The age of the oldest message that some group has not settled.", worstLag)
	s.gauge("groups_dead_messages", "Messages in the dead streams of the groups that exist.", dead)
	s.gauge("groups_trimmed_messages", "Messages that retention removed from under the groups that exist.", trimmed)
}

func (s scrape) queue(q *broker.Queue, stats broker.QueueStats) {
	kind := "stream"
	if !q.IsStream() {
		kind = "queue"
	}
	s = s.labelled([]string{"vhost", kind}, q.VHost().Name(), q.Name)
	s.gauge(kind+"_messages", "Messages that can be delivered.", stats.Ready)
	s.gauge(kind+"_bytes", "The size of those messages.", stats.Bytes)
	s.gauge(kind+"_consumers", "Consumers.", int64(stats.Consumers))
	s.counter(kind+"_published_total", "Messages ever stored.", stats.Published)
	s.counter(kind+"_delivered_total", "Deliveries since the server started.", stats.Delivered)
	if !q.IsStream() {
		s.gauge("queue_unacked_messages", "Messages that are with consumers.", stats.Unacked)
	}
}

func (s scrape) group(q *broker.Queue, g broker.GroupInfo) {
	s = s.labelled([]string{"vhost", "stream", "group"}, q.VHost().Name(), q.Name, g.Name)
	s.gauge("group_lag_messages", "Unread messages, before filtering.", g.Unread)
	s.duration("group_lag_seconds", "The age of the oldest matching message that is not settled.", g.Lag)
	s.gauge("group_dead_messages", "Messages in the dead stream.", g.Dead)
	s.gauge("group_unacked_messages", "Messages that are with members.", g.Out)
	s.gauge("group_waiting_messages", "Messages that wait to be retried.", g.Waiting)
	s.gauge("group_members", "Members.", int64(len(g.Members)))
	s.counter("group_trimmed_total", "Messages that retention removed before they were settled.", g.Trimmed)
}
