package amqp_test

import (
	"fmt"
	"net"
	"os"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/stream"
)

func must[Value any](value Value, err error) Value {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// Example embeds a server on a temporary directory and a free port, and reads a stream from it.
func Example() {
	dir := must(os.MkdirTemp("", "runnel"))
	defer func() { check(os.RemoveAll(dir)) }()
	store := must(stream.Open(stream.Options{Dir: dir}))
	defer store.Close()
	server := must(amqp.NewServer(store, amqp.Options{}))
	defer server.Close()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { check(server.Serve(listener)) }()

	connection := must(amqp091.Dial("amqp://guest:guest@" + listener.Addr().String()))
	defer connection.Close()
	channel := must(connection.Channel())
	must(channel.QueueDeclare("room", true, false, false, false, amqp091.Table{"x-queue-type": "stream"}))
	check(channel.Publish("", "room", false, false, amqp091.Publishing{Body: []byte("hello")}))
	check(channel.Qos(100, 0, false))
	first := <-must(channel.Consume("room", "", false, false, false, false, amqp091.Table{"x-stream-offset": "first"}))
	fmt.Println(first.Headers["x-stream-offset"], string(first.Body))
	// Output: 0 hello
}
