package bench

import (
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// A spy stands between a workload and its client.
type spy struct {
	client
	declared *[]string
	// tamper turns each delivery into those that the workload sees.
	tamper  func(number int, got delivery) []delivery
	pending []delivery
	number  int
}

func spyOn(open opener, template spy) opener {
	return func(socket net.Conn, broker amqp091.URI) (client, error) {
		s := template
		var err error
		s.client, err = open(socket, broker)
		return &s, err
	}
}

func (s *spy) declare(queue string, arguments wire.Table) error {
	*s.declared = append(*s.declared, queue)
	return s.client.declare(queue, arguments)
}

func (s *spy) receive() (delivery, error) {
	if s.tamper == nil {
		return s.client.receive()
	}
	for ; len(s.pending) == 0; s.number++ {
		got, err := s.client.receive()
		if err != nil {
			return got, err
		}
		got.body = slices.Clone(got.body)
		s.pending = s.tamper(s.number, got)
	}
	got := s.pending[0]
	s.pending = s.pending[1:]
	return got, nil
}

func checkDeleted(t *testing.T, url string, queues []string) {
	t.Helper()
	if len(queues) == 0 {
		t.Fatal("the run declared nothing")
	}
	connection, err := amqp091.Dial(url)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = connection.Close() }()
	for _, queue := range queues {
		channel, err := connection.Channel()
		if err != nil {
			t.Fatal(err)
		}
		var refusal *amqp091.Error
		if _, err := channel.QueueDeclarePassive(queue, true, false, false, false, nil); !errors.As(err, &refusal) || refusal.Code != amqp091.NotFound {
			t.Errorf("looking for %s after the run gave %v, want a 404", queue, err)
		}
	}
}

func checkError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func TestEveryWorkloadGivesAFigureAndCleansUp(t *testing.T) {
	url := amqptest.Start(t, amqptest.Options{}).URL()
	// These go past the window and the prefetch; the rest only have to work.
	counts := map[string]int{"publish": pipelined + 100, "filter": 2500, "queue": 2 * prefetch}
	for name, open := range clients {
		for _, workload := range Workloads() {
			t.Run(string(name)+"/"+workload.Name, func(t *testing.T) {
				var declared []string
				options := Options{URL: url, Workload: workload.Name, Count: max(25, counts[workload.Name])}
				figure, err := measureWith(t.Context(), options, spyOn(open, spy{declared: &declared}))
				if err != nil || figure <= 0 || math.IsInf(figure, 0) {
					t.Fatalf("got %v, %v", figure, err)
				}
				checkDeleted(t, url, declared)
			})
		}
	}
}

// atTenth applies a fault to the delivery of message 10.
func atTenth(fault func(got delivery) []delivery) func(int, delivery) []delivery {
	return func(number int, got delivery) []delivery {
		if number == 10 {
			return fault(got)
		}
		return []delivery{got}
	}
}

func swapTenth() func(int, delivery) []delivery {
	var held delivery
	return func(number int, got delivery) []delivery {
		switch number {
		case 10:
			held = got
			return nil
		case 11:
			return []delivery{got, held}
		}
		return []delivery{got}
	}
}

func TestAFaultyDeliveryFailsTheRun(t *testing.T) {
	url := amqptest.Start(t, amqptest.Options{}).URL()
	for name, test := range map[string]struct {
		tamper func(int, delivery) []delivery
		want   string
	}{
		"lost":      {atTenth(func(delivery) []delivery { return nil }), "expecting message 10 of 50: got message 11"},
		"reordered": {swapTenth(), "expecting message 10 of 50: got message 11"},
		"repeated":  {atTenth(func(got delivery) []delivery { return []delivery{got, got} }), "got message 10: it is repeated"},
		"damaged":   {atTenth(func(got delivery) []delivery { got.body[100]++; return []delivery{got} }), "got message 10 with a damaged body"},
	} {
		for _, workload := range []string{"publish", "replay", "latency", "queue"} {
			t.Run(name+"/"+workload, func(t *testing.T) {
				var declared []string
				_, err := measureWith(t.Context(), Options{URL: url, Workload: workload, Count: 50}, spyOn(openNative, spy{declared: &declared, tamper: test.tamper}))
				checkError(t, err, test.want)
				checkDeleted(t, url, declared)
			})
		}
	}
}

func TestACancelledRunSaysHowFarItGotAndCleansUp(t *testing.T) {
	url := amqptest.Start(t, amqptest.Options{}).URL()
	for name, open := range clients {
		t.Run(string(name), func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var declared []string
			// The last message is lost, so only the context can end the wait for it.
			tamper := atTenth(func(delivery) []delivery { cancel(); return nil })
			_, err := measureWith(ctx, Options{URL: url, Workload: "replay", Count: 11}, spyOn(open, spy{declared: &declared, tamper: tamper}))
			checkError(t, err, "expecting message 10 of 11")
			if !errors.Is(err, context.Canceled) {
				t.Errorf("%v is not a cancellation", err)
			}
			checkDeleted(t, url, declared)
		})
	}
}

func TestASilentBrokerTimesOut(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	for name := range clients {
		_, err := Run(t.Context(), Options{URL: "amqp://" + listener.Addr().String(), Workload: "publish", Client: name, Timeout: 10 * time.Millisecond})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestMistakesAreExplainedWithoutThePassword(t *testing.T) {
	url := amqptest.Start(t, amqptest.Options{}).URL()
	for want, options := range map[string]Options{
		`unknown workload "publsh"`: {URL: url, Workload: "publsh"},
		`unknown client "pika"`:     {URL: url, Workload: "publish", Client: "pika"},
		"a count of -1":             {URL: url, Workload: "publish", Count: -1},
		"is negative":               {URL: url, Workload: "publish", Timeout: -1},
		"must have the form":        {URL: "amqp://guest:secret@%zz", Workload: "publish"},
		"403":                       {URL: strings.Replace(url, ":guest@", ":secret@", 1), Workload: "publish"},
	} {
		_, err := Run(t.Context(), options)
		checkError(t, err, want)
		if err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%v shows the password", err)
		}
	}
}
