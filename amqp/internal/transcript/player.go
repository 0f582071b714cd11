package transcript

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// player carries out the commands of one scenario.
type player struct {
	t       *testing.T
	target  target
	clients map[string]*client
	// reply and queue are the values of $reply and $queue.
	reply, queue string
	// confirmed is the last publish confirmed, by actor.
	confirmed map[string]uint64
}

var actorPrefix = regexp.MustCompile(`^(\w*)(?:\.(\d+))?: `)

// do carries out a command, and returns the lines that show what the server sent.
func (p *player) do(line string) (output []string) {
	name, channel := "", uint16(1)
	if actor := actorPrefix.FindStringSubmatch(line); actor != nil {
		number, _ := strconv.ParseUint(cmp.Or(actor[2], "1"), 10, 16)
		name, channel, line = actor[1], uint16(number), line[len(actor[0]):]
	}
	c, err := parseCommand(strings.NewReplacer("$reply", strconv.Quote(p.reply), "$queue", p.queue).Replace(line), p.target.clock.Now())
	if err != nil {
		p.t.Fatalf("%s: %v", line, err)
	}
	acted := p.act(name, channel, c)
	if !acted {
		output = append(output, "no answer")
	}
	p.target.settle()
	for _, name := range slices.Sorted(maps.Keys(p.clients)) {
		output = append(output, p.collect(name, c.flag("no-wait"))...)
	}
	return output
}

// act reports false if an answer was due and did not come.
func (p *player) act(name string, channel uint16, c command) bool {
	switch c.verb {
	case "sleep":
		time.Sleep(p.duration(c))
	case "clock":
		p.target.clock.Step(p.duration(c))
	case "restart":
		p.target.server.Restart()
		p.close()
	case "connect":
		frameMax, _ := c.named["frame-max"].(int64)
		p.connect(name, int(frameMax))
	case "drop":
		p.forget(name)
	case "send", "publish":
		publish, properties, bodies, err := c.messages()
		amqptest.Check(p.t, err)
		client := p.client(name, channel)
		var frames []byte
		for _, body := range bodies {
			frames = client.AppendPublish(frames, channel, publish, properties, []byte(body))
		}
		client.Write(frames)
	default:
		return p.send(p.client(name, channel), channel, c)
	}
	return true
}

func (p *player) duration(c command) time.Duration {
	duration, err := time.ParseDuration(strings.Join(c.words, ""))
	amqptest.Check(p.t, err)
	return duration
}

func (p *player) send(client *client, channel uint16, c command) bool {
	if prefetch, given := c.named["prefetch"].(int64); given {
		delete(c.named, "prefetch")
		client.call(channel, &wire.BasicQos{PrefetchCount: uint16(prefetch)})
	}
	method, err := c.method()
	amqptest.Check(p.t, err)
	if method.ID().IsConnection() {
		channel = 0
	}
	if c.flag("no-wait") || slices.Contains([]string{"ack", "nack", "reject", "recover-async"}, c.verb) {
		client.Send(channel, method)
		return true
	}
	return client.call(channel, method)
}

func (p *player) connect(name string, frameMax int) {
	raw := amqptest.NewRaw(p.t, p.target.socket())
	raw.FrameMax = cmp.Or(frameMax, raw.FrameMax)
	raw.Open("guest", "guest", p.target.vhost)
	p.clients[name] = newClient(raw)
}

// client returns a connection on which the channel is open.
func (p *player) client(name string, channel uint16) *client {
	if p.clients[name] == nil {
		p.connect(name, 0)
	}
	c := p.clients[name]
	if !c.open[channel] {
		c.open[channel] = c.call(channel, &wire.ChannelOpen{})
	}
	return c
}

func (p *player) forget(name string) {
	p.clients[name].drop()
	delete(p.clients, name)
}

func (p *player) close() {
	for name := range p.clients {
		p.forget(name)
	}
}

// collect shows what a connection has received, a channel at a time, and answers any close.
func (p *player) collect(name string, showAll bool) (lines []string) {
	c := p.clients[name]
	all := c.take()
	slices.SortStableFunc(all, func(x, y amqptest.Received) int { return cmp.Compare(x.Channel, y.Channel) })
	for _, received := range all {
		actor := name
		if received.Channel > 1 {
			actor += fmt.Sprint(".", received.Channel)
		}
		for _, line := range p.show(actor, received, showAll) {
			lines = append(lines, strings.TrimPrefix(actor+": "+line, ": "))
		}
		switch method := received.Method.(type) {
		case *wire.QueueDeclareOk:
			p.queue = method.Queue
		case *wire.BasicDeliver, *wire.BasicGetOk:
			p.reply = cmp.Or(string(received.Properties.Get(wire.ReplyTo)), p.reply)
		case *wire.ChannelClose:
			c.Send(received.Channel, &wire.ChannelCloseOk{})
			delete(c.open, received.Channel)
		case *wire.ChannelCloseOk:
			delete(c.open, received.Channel)
		case *wire.ConnectionClose, *wire.ConnectionCloseOk:
			p.forget(name)
			p.target.settle()
		}
	}
	return lines
}

// show gives a line to each publish that is confirmed, since servers may batch them as they like.
func (p *player) show(actor string, received amqptest.Received, showAll bool) (lines []string) {
	var tag uint64
	var multiple bool
	switch method := received.Method.(type) {
	case *wire.BasicAck:
		tag, multiple = method.DeliveryTag, method.Multiple
	case *wire.BasicNack:
		tag, multiple = method.DeliveryTag, method.Multiple
	case *wire.ChannelOpenOk:
		return nil
	case *wire.ConfirmSelectOk:
		delete(p.confirmed, actor)
	}
	if tag == 0 {
		if line, plain := describe(received); showAll || !plain {
			return []string{line}
		}
		return nil
	}
	for each := p.confirmed[actor] + 1; multiple && each < tag; each++ {
		lines = append(lines, fmt.Sprint(methodName(received.Method), " ", each))
	}
	p.confirmed[actor] = tag
	return append(lines, fmt.Sprint(methodName(received.Method), " ", tag))
}
