package amqp_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
)

func TestADelayedDeadLetterIsNotCopiedAgain(t *testing.T) {
	channel := amqptest.InMemory(t).Channel()
	amqptest.Check(t, channel.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp091.Table{"x-delayed-type": "direct"}))
	channel.DeclareQueue("work", amqp091.Table{"x-dead-letter-exchange": "later", "x-dead-letter-routing-key": "retry", "x-message-ttl": 0})
	for _, key := range []string{"retry", "audit"} {
		channel.DeclareQueue("for "+key, nil)
		amqptest.Check(t, channel.QueueBind("for "+key, key, "later", false, nil))
	}
	channel.Send("", "work", amqp091.Publishing{Headers: amqp091.Table{"CC": []any{"audit"}, "x-delay": 20}})
	if letter := amqptest.Await(t, channel.Subscribe("for retry", 1, nil)); letter.Headers["CC"] == nil {
		t.Errorf("it has lost its CC header: %v", letter.Headers)
	}
	if count := channel.Count("for audit"); count != 0 {
		t.Errorf("its CC key got %d", count)
	}
}

func TestADeadLetterFitsInAFrame(t *testing.T) {
	const deaths = 30
	queue := func(index int) string { return fmt.Sprint(strings.Repeat("q", 200), index) }
	for name, test := range map[string]struct {
		headers amqp091.Table
		endsIn  string
	}{
		"many CC keys":       {amqp091.Table{"CC": slices.Repeat([]any{strings.Repeat("k", 100)}, 700)}, queue(deaths)},
		"no room for deaths": {amqp091.Table{"padding": strings.Repeat("x", 119<<10)}, broker.UnroutableStream},
	} {
		t.Run(name, func(t *testing.T) {
			channel := amqptest.InMemory(t).Channel()
			for index := range deaths {
				channel.DeclareQueue(queue(index), amqp091.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue(index + 1), "x-message-ttl": 0})
			}
			channel.DeclareStream(test.endsIn, nil)
			letters := channel.Subscribe(test.endsIn, 1, nil)
			channel.Send("", queue(0), amqp091.Publishing{Headers: test.headers})
			if letter := amqptest.Await(t, letters); letter.Headers["x-first-death-queue"] != queue(0) {
				t.Errorf("it first died in %v", letter.Headers["x-first-death-queue"])
			}
		})
	}
}

// Each queue that refuses the message starts a round, in which each passes it on once.
func TestARingOfFullQueuesEnds(t *testing.T) {
	const ring = 14
	channel := amqptest.InMemory(t).Channel()
	channel.DeclareQueue("watcher", nil)
	amqptest.Check(t, channel.QueueBind("watcher", "", "amq.fanout", false, nil))
	for index := range ring {
		channel.DeclareQueue(fmt.Sprint(index), amqp091.Table{"x-dead-letter-exchange": "amq.fanout", "x-max-length": 0, "x-overflow": "reject-publish-dlx"})
		amqptest.Check(t, channel.QueueBind(fmt.Sprint(index), "", "amq.fanout", false, nil))
	}
	confirmation, err := channel.PublishWithDeferredConfirm("amq.fanout", "", false, false, amqp091.Publishing{})
	amqptest.Check(t, err)
	if acked, count := confirmation.Wait(), channel.Count("watcher"); acked || count != 1+ring*ring {
		t.Errorf("acked is %v, and the watcher has %d", acked, count)
	}
}

func TestAnAtLeastOnceDeadLetterOutlivesACycle(t *testing.T) {
	channel := amqptest.InMemory(t).Channel()
	channel.DeclareQueue("work", amqp091.Table{
		"x-queue-type": "quorum", "x-dead-letter-exchange": "", "x-dead-letter-strategy": "at-least-once", "x-message-ttl": 0,
	})
	channel.DeclareStream(broker.UnroutableStream, nil)
	letters := channel.Subscribe(broker.UnroutableStream, 1, nil)
	channel.Send("", "work", amqp091.Publishing{Body: []byte("kept")})
	if letter := amqptest.Await(t, letters); string(letter.Body) != "kept" || letter.Headers["x-first-death-queue"] != "work" {
		t.Errorf("got %q with %v", letter.Body, letter.Headers)
	}
}
