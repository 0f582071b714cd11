package amqp_test

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

func placedAt(offset int, body string) amqp091.Publishing {
	return amqp091.Publishing{Headers: amqp091.Table{"x-stream-at-offset": offset}, Body: []byte(body)}
}

// wantPlaces checks the offset and body of all that a stream holds, and returns the messages.
func wantPlaces(t *testing.T, c *amqptest.Channel, stream, want string) (messages []amqp091.Delivery) {
	t.Helper()
	var got []string
	for d := range c.Subscribe(stream, 100, amqp091.Table{"x-stream-offset": "first", "x-stream-until": "now", "x-stream-timestamps": true}) {
		got, messages = append(got, fmt.Sprintf("%d:%s", d.Headers["x-stream-offset"], d.Body)), append(messages, d)
	}
	if fmt.Sprint(got) != want {
		t.Fatalf("%s holds %v, not %s", stream, got, want)
	}
	return messages
}

func TestAPlacedMessageIsStoredAsItWasAndDoesNotActAgain(t *testing.T) {
	t.Parallel()
	c := amqptest.InMemory(t).Channel()
	c.DeclareStream("s", amqp091.Table{"x-stream-dedupe-window": "1h"})
	c.DeclareQueue("other", nil)
	yesterday := time.Now().Add(-24 * time.Hour).UnixMilli()
	copyAt := func(offset int, at int64) amqp091.Publishing {
		return amqp091.Publishing{MessageId: "id", Body: []byte("copy"), Headers: amqp091.Table{
			"x-stream-at-offset": offset, "x-stream-at-time": at, "x-stream-at-exchange": "events", "x-stream-at-routing-key": "",
			"x-delay-level": int32(18), "x-deliver-at": "never", "CC": []any{"other"}, "BCC": []any{"other"},
			"x-stream-producer": "till", "x-stream-sequence": int32(1),
		}}
	}
	c.Send("", "s", copyAt(5, yesterday), copyAt(9, yesterday-1), placedAt(7, "late"), copyAt(10, 1<<62),
		amqp091.Publishing{MessageId: "id", Body: []byte("resent")}, amqp091.Publishing{Body: []byte("new")}, placedAt(20, "bare"))
	got := wantPlaces(t, c, "s", "[5:copy 9:copy 10:copy 11:new 20:bare]")

	want := amqp091.Table{
		"x-stream-offset": int64(9), "x-stream-timestamp": yesterday, "x-delay-level": int32(18), "x-deliver-at": "never",
		"CC": []any{"other"}, "x-stream-producer": "till", "x-stream-sequence": int32(1),
	}
	if d := got[1]; !reflect.DeepEqual(d.Headers, want) || d.Exchange != "events" || d.RoutingKey != "" {
		t.Errorf("the copy came from %q by %q with %v", d.Exchange, d.RoutingKey, d.Headers)
	}
	if arrived, _ := got[2].Headers["x-stream-timestamp"].(int64); arrived <= yesterday || arrived > time.Now().Add(time.Minute).UnixMilli() {
		t.Errorf("a time in the future became %d", arrived)
	}
	if got[4].RoutingKey != "s" || c.Count("other") != 0 {
		t.Errorf("the routing key is %q, and %d copies were routed", got[4].RoutingKey, c.Count("other"))
	}
}

func TestPlacementsThatAreRefused(t *testing.T) {
	t.Parallel()
	server := amqptest.InMemory(t)
	c := server.Channel()
	c.DeclareStream("s", nil)
	c.DeclareQueue("q", nil)
	for _, each := range []struct {
		exchange, key string
		headers       amqp091.Table
		want          string
	}{
		{"amq.fanout", "s", amqp091.Table{"x-stream-at-offset": 1}, "default exchange"},
		{"", "q", amqp091.Table{"x-stream-at-offset": 1}, "no stream 'q'"},
		{"", "missing", amqp091.Table{"x-stream-at-offset": 1}, "no stream 'missing'"},
		{"", "s", amqp091.Table{"x-stream-at-time": 1}, "give x-stream-at-offset"},
		{"", "s", amqp091.Table{"x-stream-at-offset": -1}, "0 or more"},
		{"", "s", amqp091.Table{"x-stream-at-offset": int64(1<<63 - 1)}, "x-stream-at-offset"},
		{"", "s", amqp091.Table{"x-stream-at-offset": 1, "x-stream-at-time": "soon"}, "x-stream-at-time"},
		{"", "s", amqp091.Table{"x-stream-at-offset": 1, "x-stream-at-exchange": 5}, "x-stream-at-exchange"},
		{"", "s", amqp091.Table{"x-stream-at-offset": 1, "x-stream-at-encoding": "json"}, "x-stream-at-encoding"},
	} {
		c := amqptest.OpenChannel(t, c.Connection)
		amqptest.Check(t, c.Publish(each.exchange, each.key, false, false, amqp091.Publishing{Headers: each.headers}))
		amqptest.WantRefusal(t, amqptest.Await(t, c.Closed), 406, each.want)
	}

	// The ordinary message is kept, though it may share a batch with the one that is refused.
	taken := amqptest.OpenChannel(t, c.Connection)
	amqptest.Check(t, taken.Publish("", "s", false, false, amqp091.Publishing{Body: []byte("ordinary")}))
	amqptest.Check(t, taken.Publish("", "s", false, false, placedAt(0, "taken")))
	amqptest.WantRefusal(t, amqptest.Await(t, taken.Closed), 406, "x-stream-at-offset")
	wantPlaces(t, c, "s", "[0:ordinary]")
}

func TestATransactionWithATakenOffsetStoresNothing(t *testing.T) {
	t.Parallel()
	c := amqptest.InMemory(t).Channel()
	c.DeclareStream("s", nil)
	c.DeclareQueue("one", amqp091.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	commit := func(messages ...amqp091.Publishing) error {
		channel, err := c.Connection.Channel()
		amqptest.Check(t, err)
		amqptest.Check(t, channel.Tx())
		for _, m := range messages {
			key := "s"
			if m.Body == nil {
				key = "one"
			}
			amqptest.Check(t, channel.Publish("", key, false, false, m))
		}
		return channel.TxCommit()
	}
	ordinary := amqp091.Publishing{Body: []byte("b")}
	amqptest.Check(t, commit(placedAt(3, "a"), ordinary))
	amqptest.WantRefusal(t, commit(amqp091.Publishing{}, placedAt(4, "taken before")), 406, "x-stream-at-offset")
	amqptest.WantRefusal(t, commit(amqp091.Publishing{}, ordinary, placedAt(5, "taken within")), 406, "x-stream-at-offset")
	wantPlaces(t, c, "s", "[3:a 4:b]")
	c.SendText("one", "there is still room")
}
