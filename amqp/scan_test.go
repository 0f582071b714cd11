package amqp_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
)

// forEachScan starts each kind of long scan, and keeps it from getting past its
// first shares of work until release is called. Only the needles match.
func forEachScan(t *testing.T, test func(t *testing.T, server *amqptest.Server, channel *amqptest.Channel, found <-chan amqp091.Delivery, release func())) {
	hay := slices.Repeat([]amqp091.Publishing{{Headers: amqp091.Table{"hay": strings.Repeat(".", 20_000)}}}, 400)
	needle := amqp091.Publishing{Headers: amqp091.Table{"needle": true}}
	for name, start := range map[string]amqp091.Table{
		"forwards":  {"x-stream-offset": 1},
		"backwards": {"x-stream-last": 2},
		"group":     {"x-stream-offset": 1, "x-stream-group": "g"},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
				channel := server.Channel()
				channel.DeclareStream("s", nil)
				channel.Send("", "s", slices.Concat([]amqp091.Publishing{needle}, hay, []amqp091.Publishing{needle})...)
				release := server.AMQP.HoldScans()
				arguments := amqp091.Table{"x-stream-filter-sql": "needle"}
				maps.Copy(arguments, start)
				amqptest.Check(t, channel.Qos(9, 0, false))
				found, err := channel.Consume("s", "scan", false, false, false, false, arguments)
				amqptest.Check(t, err)
				synctest.Wait()
				test(t, server, channel, found, release)
			})
		})
	}
}

func TestAScanDelaysNothingElse(t *testing.T) {
	forEachScan(t, func(t *testing.T, _ *amqptest.Server, channel *amqptest.Channel, found <-chan amqp091.Delivery, release func()) {
		live, grouped := channel.Subscribe("s", 1, nil), channel.Subscribe("s", 1, amqp091.Table{"x-stream-group": "other"})
		channel.SendText("s", "news")
		amqptest.Await(t, live)
		amqptest.Await(t, grouped)
		synctest.Wait()
		select {
		case <-found:
			t.Fatal("the scan was over already, so nothing is shown")
		default:
		}
		release()
		if got := amqptest.Await(t, found); got.Headers["needle"] != true {
			t.Errorf("the scan found %v", got.Headers)
		}
	})
}

func TestAScanStopsWhenCancelled(t *testing.T) {
	forEachScan(t, func(t *testing.T, server *amqptest.Server, channel *amqptest.Channel, _ <-chan amqp091.Delivery, release func()) {
		amqptest.Check(t, channel.Cancel("scan", false))
		before := server.Store.Metrics().ChunksRead
		release()
		synctest.Wait()
		if after := server.Store.Metrics().ChunksRead; before == 0 || after != before {
			t.Errorf("%d chunks were read by the cancel, and %d in the end", before, after)
		}
	})
}
