package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

var otherBinary = flag.String("beside", "", "another build of runnel for BenchmarkLibraryPublish to compare with")

// processorTime is what the server's threads have used, to the nanosecond.
func (p *process) processorTime() (total time.Duration) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.command.Process.Pid))
	must(p.b, err)
	for _, thread := range threads {
		text, err := os.ReadFile(thread)
		must(p.b, err)
		var used time.Duration
		_, err = fmt.Sscan(string(text), &used)
		must(p.b, err)
		total += used
	}
	return total
}

// libraryPublishCost is the server's processor time for each message that amqp091-go publishes.
func (p *process) libraryPublishCost(name string, count, window int) time.Duration {
	connection, err := amqp091.Dial(p.url())
	must(p.b, err)
	defer connection.Close()
	channel, err := connection.Channel()
	must(p.b, err)
	_, err = channel.QueueDeclare(name, true, false, false, false, amqp091.Table(asStream))
	must(p.b, err)
	confirms := channel.NotifyPublish(make(chan amqp091.Confirmation, window))
	must(p.b, channel.Confirm(false))
	var body []byte
	before := p.processorTime()
	for number := range count + window {
		if number >= window {
			confirm := <-confirms
			if !confirm.Ack {
				p.b.Fatalf("message %d was not confirmed", number-window)
			}
		}
		if number < count {
			body = appendBody(body[:0], number, smallBodyBytes)
			must(p.b, channel.Publish("", name, false, false, amqp091.Publishing{Body: body}))
		}
	}
	return (p.processorTime() - before) / time.Duration(count)
}

// BenchmarkLibraryPublish is the server's cost for a client that writes each message by
// itself. With -beside, the two builds take turns, and the ratio is this one's to the other's.
func BenchmarkLibraryPublish(b *testing.B) {
	const runs = 5
	loads := []struct {
		name          string
		count, window int
	}{{"pipelined", 100_000, pipelined}, {"tenth", 10_000, pipelined}, {"serial", 1000, serial}}
	servers := []*process{startProcess(b)}
	if *otherBinary != "" {
		servers = append(servers, startBinary(b, *otherBinary))
	}
	var goals []goal
	for _, each := range loads {
		costs := make([][]time.Duration, len(servers))
		for range runs {
			for index, p := range servers {
				costs[index] = append(costs[index], p.libraryPublishCost(each.name, each.count, each.window))
			}
		}
		cost := percentile(costs[0], 50)
		goals = append(goals, goal{unit: each.name + "-CPU-µs", value: cost.Seconds() * 1e6})
		if len(servers) > 1 {
			goals = append(goals, goal{unit: each.name + "-ratio", value: cost.Seconds() / percentile(costs[1], 50).Seconds()})
		}
	}
	report(b, goals...)
}
