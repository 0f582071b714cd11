// Command go_stream writes a stream with RabbitMQ's Go stream client and with
// amqp091-go, and reads each one's messages with the other.
package main

import (
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"reflect"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

var name = "orders-" + rand.Text()

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[Value any](value Value, err error) Value {
	check(err)
	return value
}

func expect(what string, got, want any) {
	if !reflect.DeepEqual(got, want) {
		log.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}

func order(body, region string, id int64) message.StreamMessage {
	m := amqp.NewMessage([]byte(body))
	m.Properties = &amqp.MessageProperties{MessageID: body, ContentType: "text/plain"}
	m.ApplicationProperties = map[string]any{"region": region, "balance": -id}
	m.SetPublishingId(id)
	return m
}

// publish sends one batch, and waits for its confirms.
func publish(env *stream.Environment, options *stream.ProducerOptions, batch ...message.StreamMessage) {
	producer := must(env.NewProducer(name, options))
	confirms := producer.NotifyPublishConfirmation()
	check(producer.BatchSend(batch))
	for missing := len(batch); missing > 0; {
		for _, confirm := range <-confirms {
			expect("a confirm", confirm.IsConfirmed(), true)
			missing--
		}
	}
	check(producer.Close())
}

// read returns the first count messages that a consumer gets.
func read(env *stream.Environment, count int, options *stream.ConsumerOptions) (messages []*amqp.Message, bodies []string) {
	received := make(chan *amqp.Message, 100)
	consumer := must(env.NewConsumer(name, func(_ stream.ConsumerContext, m *amqp.Message) { received <- m }, options.SetCRCCheck(true)))
	for range count {
		m := <-received
		messages, bodies = append(messages, m), append(bodies, string(m.GetData()))
	}
	check(consumer.Close())
	return messages, bodies
}

func from(offset int64) *stream.ConsumerOptions {
	return stream.NewConsumerOptions().SetOffset(stream.OffsetSpecification{}.Offset(offset))
}

func main() {
	env := must(stream.NewEnvironment(stream.NewEnvironmentOptions().SetUri(os.Getenv("STREAM_URL"))))
	check(env.DeclareStream(name, stream.NewStreamOptions().SetMaxAge(time.Hour)))
	connection := must(amqp091.Dial(os.Getenv("AMQP_URL")))
	channel := must(connection.Channel())
	check(channel.Confirm(false))
	check(channel.Qos(100, 0, false))

	byRegion := func() *stream.ProducerOptions {
		region := func(m message.StreamMessage) string { return m.GetApplicationProperties()["region"].(string) }
		return stream.NewProducerOptions().SetProducerName("shop").SetFilter(stream.NewProducerFilter(region))
	}
	publish(env, byRegion(), order("a", "eu", 1), order("b", "us", 2))
	publish(env, byRegion(), order("b", "us", 2), order("c", "eu", 3)) // b is a duplicate
	expect("the last publishing ID", must(env.QuerySequence("shop", name)), int64(3))
	publish(env, stream.NewProducerOptions().SetSubEntrySize(2), order("d", "us", 4), order("e", "us", 5))
	confirm := must(channel.PublishWithDeferredConfirm("", name, false, false, amqp091.Publishing{
		Body: []byte("f"), MessageId: "f", Headers: amqp091.Table{"x-stream-filter-value": "eu", "region": "eu", "balance": int64(-6)},
	}))
	expect("the AMQP confirm", confirm.Wait(), true)

	deliveries := must(channel.Consume(name, "", false, false, false, false, amqp091.Table{"x-stream-offset": "first"}))
	for index, body := range []string{"a", "b", "c", "d", "e", "f"} {
		d := <-deliveries
		expect("over AMQP", []any{string(d.Body), d.MessageId, d.Headers["balance"], d.RoutingKey}, []any{body, body, int64(-1 - index), name})
	}
	messages, bodies := read(env, 2, from(4))
	expect("from offset 4", bodies, []string{"e", "f"})
	expect("converted", []any{messages[1].Properties.MessageID, messages[1].ApplicationProperties["balance"]}, []any{"f", int64(-6)})
	inEurope := func(m *amqp.Message) bool { return m.ApplicationProperties["region"] == "eu" }
	_, bodies = read(env, 3, from(0).SetFilter(stream.NewConsumerFilter([]string{"eu"}, false, inEurope)))
	expect("filtered", bodies, []string{"a", "c", "f"})

	check(env.StoreOffset("billing", name, 2))
	expect("the stored offset", must(env.QueryOffset("billing", name)), int64(2))

	check(connection.Close())
	check(env.DeleteStream(name))
	check(env.Close())
	fmt.Println("ok")
}
