package amqp_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/stream"
)

// room is a server in a bubble, with a stream of that name.
type room struct {
	*amqptest.Server
	t     *testing.T
	files *vfs.MemFS
	// ahead is how far the store's clock is from the bubble's.
	ahead time.Duration
}

func inRoom(t *testing.T, messages int, test func(*testing.T, *room)) {
	synctest.Test(t, func(t *testing.T) {
		r := &room{t: t, files: vfs.NewCrashableMem()}
		options := stream.Options{FS: r.files, Now: func() time.Time { return time.Now().Add(r.ahead) }}
		r.Server = amqptest.Start(t, amqptest.Options{Store: options, Pipes: true})
		r.Channel().DeclareStream("room", nil)
		r.say(messages)
		test(t, r)
	})
}

// say publishes messages whose filter values are even and odd in turn.
func (r *room) say(count int) {
	messages := make([]amqp091.Publishing, count)
	for index := range messages {
		messages[index].Headers = amqp091.Table{"x-stream-filter-value": []string{"even", "odd"}[index%2]}
	}
	r.Channel().Send("", "room", messages...)
}

// cutPower restarts the server from what is on disk at this moment.
func (r *room) cutPower() {
	r.files = r.files.CrashClone(vfs.CrashCloneCfg{})
	r.Stop()
	r.Options.Store.FS = r.files
	r.Resume()
}

// read starts a consumer, and checks that it is given exactly those offsets.
func (r *room) read(arguments amqp091.Table, want ...int64) (*amqptest.Channel, []amqp091.Delivery) {
	r.t.Helper()
	c := r.Channel()
	deliveries := drainBubble(c.Subscribe("room", 100, arguments))
	var got []int64
	for _, d := range deliveries {
		got = append(got, d.Headers["x-stream-offset"].(int64))
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("with %v: got the offsets %v, want %v", arguments, got, want)
	}
	return c, deliveries
}

// drainBubble returns all that arrives before everything in the bubble is idle.
func drainBubble(deliveries <-chan amqp091.Delivery) (all []amqp091.Delivery) {
	for {
		synctest.Wait()
		select {
		case d, open := <-deliveries:
			if !open {
				return all
			}
			all = append(all, d)
		default:
			return all
		}
	}
}

func TestACursorStopsAtTheFirstDeliveryThatIsNotAnswered(t *testing.T) {
	inRoom(t, 12, func(t *testing.T, r *room) {
		arguments := amqp091.Table{"x-stream-cursor": "ada", "x-stream-offset": "first", "x-stream-filter": "even"}
		c, held := r.read(arguments, 0, 2, 4, 6, 8, 10)
		amqptest.Check(t, held[1].Nack(false, true))
		amqptest.Check(t, held[0].Reject(false))
		amqptest.Check(t, held[3].Ack(false))
		amqptest.Check(t, c.Close())

		c, held = r.read(arguments, 4, 6, 8, 10)
		amqptest.Check(t, held[0].Ack(false))
		amqptest.Check(t, c.Recover(true)) //nolint:staticcheck // deprecated, but old clients still send it
		r.Restart()

		// Of two readers, the one that is behind does not move it back.
		behind, early := r.read(arguments, 6, 8, 10)
		ahead, late := r.read(arguments, 6, 8, 10)
		amqptest.Check(t, late[1].Ack(true))
		amqptest.Check(t, ahead.Close())
		amqptest.Check(t, early[0].Ack(false))
		amqptest.Check(t, behind.Close())
		r.read(arguments, 10)
	})
}

func TestACursorIsOnDiskBeforeItsFirstDeliveryAndAMoveWithinASecond(t *testing.T) {
	inRoom(t, 6, func(t *testing.T, r *room) {
		arguments := amqp091.Table{"x-stream-cursor": "ada", "x-stream-last": 2}
		r.read(arguments, 4, 5)
		r.cutPower()
		r.say(3)
		_, held := r.read(arguments, 4, 5, 6, 7, 8)
		amqptest.Check(t, held[2].Ack(true))
		time.Sleep(time.Second)
		r.cutPower()
		r.read(arguments, 7, 8)

		live := amqp091.Table{"x-stream-cursor": "live"}
		c, _ := r.read(live)
		amqptest.Check(t, c.Close())
		r.say(1)
		r.cutPower()
		r.read(live, 9)
	})
}

func TestALongSearchBackwardsPlacesTheCursorToo(t *testing.T) {
	inRoom(t, 2, func(_ *testing.T, r *room) {
		r.Channel().SendText("room", slices.Repeat([]string{strings.Repeat("x", 100<<10)}, 30)...)
		arguments := amqp091.Table{"x-stream-cursor": "ada", "x-stream-last": 1, "x-stream-filter-sql": `[x-stream-filter-value] LIKE '%dd'`}
		r.read(arguments, 1)
		r.cutPower()
		r.say(2)
		r.read(arguments, 1, 33)
	})
}

func TestACursorEndsWhenUnusedOrWithItsStream(t *testing.T) {
	inRoom(t, 2, func(t *testing.T, r *room) {
		pass := func(span time.Duration) {
			r.Stop()
			r.ahead += span
			r.Resume()
		}
		r.read(amqp091.Table{"x-stream-cursor": "brief", "x-stream-cursor-ttl": "1h", "x-stream-offset": 0}, 0, 1)
		r.read(amqp091.Table{"x-stream-cursor": "usual", "x-stream-offset": 0}, 0, 1)
		r.read(amqp091.Table{"x-stream-cursor": "unused", "x-stream-offset": 0}, 0, 1)
		pass(29 * 24 * time.Hour)
		r.read(amqp091.Table{"x-stream-cursor": "brief"})
		r.read(amqp091.Table{"x-stream-cursor": "usual"}, 0, 1)
		pass(2 * 24 * time.Hour)
		r.read(amqp091.Table{"x-stream-cursor": "unused"})
		c, _ := r.read(amqp091.Table{"x-stream-cursor": "usual"}, 0, 1)

		_, err := c.QueueDelete("room", false, false, false)
		amqptest.Check(t, err)
		c.DeclareStream("room", nil)
		r.say(2)
		r.read(amqp091.Table{"x-stream-cursor": "usual"})
	})
}

func TestAPageEndsWithOneMarkerAndNoCancel(t *testing.T) {
	inRoom(t, 6, func(t *testing.T, r *room) {
		for _, page := range []amqp091.Table{
			{"x-stream-last": 2, "x-stream-until": 4},
			{"x-stream-offset": 2, "x-stream-limit": 2, "x-stream-cursor": "ada"},
		} {
			page["x-stream-end"] = "marker"
			c := r.Channel()
			cancelled := c.NotifyCancel(make(chan string, 1))
			got := drainBubble(c.Subscribe("room", 2, page))
			if len(got) != 3 || len(got[2].Body) > 0 || fmt.Sprint(got[2].Headers) != "map[x-stream-end:true]" || len(cancelled) > 0 {
				t.Fatalf("with %v: got %+v, and %d cancels", page, got, len(cancelled))
			}
			amqptest.Check(t, got[2].Ack(true))
			amqptest.Check(t, c.Cancel(got[2].ConsumerTag, false))
		}
		r.read(amqp091.Table{"x-stream-cursor": "ada"}, 4, 5)

		// A deletion is not the end that was asked for.
		c := r.Channel()
		cancelled := c.NotifyCancel(make(chan string, 1))
		waiting := c.Subscribe("room", 2, amqp091.Table{"x-stream-until": 100, "x-stream-end": "marker"})
		_, err := r.Channel().QueueDelete("room", false, false, false)
		amqptest.Check(t, err)
		if got := drainBubble(waiting); len(got) > 0 || len(cancelled) != 1 {
			t.Errorf("got %+v, and %d cancels", got, len(cancelled))
		}
	})
}

func TestAPageThatEndsDuringACommitHasOneMarker(t *testing.T) {
	server := amqptest.Start(t, amqptest.Options{})
	c := server.Channel()
	c.DeclareStream("room", amqp091.Table{"x-stream-flush": "async"})
	c.DeclareStream("synced", nil)
	transaction, err := c.Connection.Channel()
	amqptest.Check(t, err)
	amqptest.Check(t, transaction.Tx())
	for range 20 {
		page := c.Subscribe("room", 10, amqp091.Table{"x-stream-limit": 1, "x-stream-end": "marker"})
		for _, queue := range []string{"room", "synced"} {
			amqptest.Check(t, transaction.Publish("", queue, false, false, amqp091.Publishing{Body: []byte("hello")}))
		}
		amqptest.Check(t, transaction.TxCommit())
		amqptest.Await(t, page)
		marker := amqptest.Await(t, page)
		amqptest.Check(t, marker.Ack(true))
		amqptest.Check(t, c.Cancel(marker.ConsumerTag, false))
		for extra := range page {
			t.Fatalf("after the marker came %v", extra.Headers)
		}
	}
}

func TestArgumentsOfCursorsAndMarkersAreChecked(t *testing.T) {
	server := amqptest.InMemory(t)
	server.Channel().DeclareStream("room", nil)
	for reason, arguments := range map[string]amqp091.Table{
		"x-stream-group, not both":     {"x-stream-cursor": "ada", "x-stream-group": "g"},
		"x-stream-until, not both":     {"x-stream-cursor": "ada", "x-stream-until": "now"},
		"1 to 255 bytes":               {"x-stream-cursor": ""},
		"give x-stream-cursor with it": {"x-stream-cursor-ttl": "1h"},
		"x-stream-cursor-ttl":          {"x-stream-cursor": "ada", "x-stream-cursor-ttl": 5},
		"marker":                       {"x-stream-end": true, "x-stream-limit": 1},
		"a group has no end":           {"x-stream-end": "marker", "x-stream-group": "g"},
	} {
		amqptest.WantRefusal(t, tryConsume(server.Channel(), "room", arguments), 406, reason)
	}
}
