package manage

import (
	"sync"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/route"
)

const product = "Runnel"

var exchangeTypes = []string{route.Direct, route.Fanout, route.Headers, route.Topic, argument.DelayedExchange}

type overview struct {
	Product           string         `json:"product_name"`
	Version           string         `json:"product_version"`
	RabbitVersion     string         `json:"rabbitmq_version"`
	ManagementVersion string         `json:"management_version"`
	Cluster           string         `json:"cluster_name"`
	Node              string         `json:"node"`
	ExchangeTypes     []exchangeType `json:"exchange_types"`
	Objects           objectTotals   `json:"object_totals"`
	Queues            queueTotals    `json:"queue_totals"`
	Stats             overviewStats  `json:"message_stats"`
	// Listeners are only for a monitor.
	Listeners []listenerView `json:"listeners,omitzero"`
	// DisableStats is always false. NServiceBus does not start without it.
	DisableStats bool `json:"disable_stats"`
}

type exchangeType struct {
	Name    string `json:"name"`
	Enabled bool   `json:"enabled"`
}

type objectTotals struct {
	Connections int `json:"connections"`
	Channels    int `json:"channels"`
	Consumers   int `json:"consumers"`
	Exchanges   int `json:"exchanges"`
	// Queues includes Streams.
	Queues  int `json:"queues"`
	Streams int `json:"streams"`
}

type queueTotals struct {
	messageTotals
	Bytes int64 `json:"message_bytes"`
}

// overviewStats has more than the three counts only for a monitor, as the rest are not kept by vhost.
type overviewStats struct {
	messageStats
	Confirmed   *int64 `json:"confirm,omitempty"`
	Redelivered *int64 `json:"redeliver,omitempty"`
	Unroutable  *int64 `json:"drop_unroutable,omitempty"`
	PublishRate *rate  `json:"publish_details,omitempty"`
	DeliverRate *rate  `json:"deliver_get_details,omitempty"`
	AckRate     *rate  `json:"ack_details,omitempty"`
}

type rate struct {
	PerSecond float64 `json:"rate"`
}

func (r *request) getOverview() error {
	view := overview{
		Product: product, Version: r.Version, RabbitVersion: RabbitVersion, ManagementVersion: RabbitVersion, Cluster: r.clusterName(), Node: r.node,
	}
	for _, name := range exchangeTypes {
		view.ExchangeTypes = append(view.ExchangeTypes, exchangeType{name, true})
	}
	r.Broker.Store().Recount()
	for _, v := range r.listedVHosts() {
		stats := v.Stats()
		view.Queues.add(stats)
		view.Stats.add(stats)
		view.Queues.Bytes += stats.Bytes
		for q := range v.ActiveQueues().All {
			unackedBytes, _ := q.UnackedBytes() // what cannot be read counts for nothing
			view.Queues.Bytes += unackedBytes
		}
		view.Objects.Consumers += stats.Consumers
		view.Objects.Exchanges += v.ExchangeSnapshot().Len()
		view.Objects.Queues += v.QueueSnapshot().Len()
		view.Objects.Streams += v.StreamCount()
	}
	connections, err := r.connections()
	if err != nil {
		return err
	}
	for _, c := range connections {
		view.Objects.Connections++
		view.Objects.Channels += len(c.Channels)
	}
	if monitors.includes(r.user) {
		view.Stats = r.serverStats()
		view.Listeners = r.describeListeners()
	}
	return r.show(view)
}

func (s *server) serverStats() overviewStats {
	counters := &s.Broker.Counters
	now := sample{time.Now(), messageStats{counters.Published.Load(), counters.Delivered.Load(), counters.Acked.Load()}}
	before := s.rates.baseline(now)
	perSecond := func(count int64) *rate {
		return &rate{float64(count) / max(now.at.Sub(before.at), time.Second).Seconds()}
	}
	return overviewStats{
		messageStats: now.messageStats,
		Confirmed:    new(counters.Confirmed.Load()), Redelivered: new(counters.Redelivered.Load()), Unroutable: new(counters.Unroutable.Load()),
		PublishRate: perSecond(now.Published - before.Published), DeliverRate: perSecond(now.Delivered - before.Delivered),
		AckRate: perSecond(now.Acked - before.Acked),
	}
}

// rateWindow is the least time between two samples.
const rateWindow = 5 * time.Second

type sample struct {
	at time.Time
	messageStats
}

// rateMeter samples only when it is asked, so a rate is the mean since an
// earlier request, and a server that nobody watches pays nothing.
type rateMeter struct {
	mu           sync.Mutex
	older, newer sample
}

func (m *rateMeter) begin(at time.Time) { m.older.at, m.newer.at = at, at }

// baseline returns the sample to measure from.
func (m *rateMeter) baseline(now sample) sample {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now.at.Sub(m.newer.at) >= rateWindow {
		m.older, m.newer = m.newer, now
	}
	return m.older
}
