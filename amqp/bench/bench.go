// Package bench measures a broker, over AMQP 0-9-1 or the stream protocol. Every workload
// checks the count, order, offsets and bodies of its messages, so a broker that loses or damages
// one gets an error and no figure.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// Client names the code that speaks to the broker.
type Client string

// The clients.
const (
	// Native batches its writes and does not allocate, to find the broker's limit.
	Native Client = "native"
	// AMQP091Go is github.com/rabbitmq/amqp091-go, to find what an application sees.
	AMQP091Go Client = "amqp091-go"
)

// DefaultTimeout bounds a run whose Options give no Timeout.
const DefaultTimeout = 5 * time.Minute

// maxCount bounds what a run remembers about its messages, at most 16 bytes each.
const maxCount = 100_000_000

// Options describe one run.
type Options struct {
	// URL is the broker, such as "amqp://guest:guest@127.0.0.1:5672/". With the
	// scheme rabbitmq-stream, the Native client speaks the stream protocol.
	URL string
	// Workload is the name of one of Workloads.
	Workload string
	// Client is Native by default.
	Client Client
	// Count replaces the workload's own, unless it is 0.
	Count int
	// Timeout bounds the run, with its setting up and checking. Deleting what it
	// made has a minute of its own.
	Timeout time.Duration
}

// Workload describes something to measure.
type Workload struct {
	Name    string
	Summary string
	// Unit is that of the figure which Run returns.
	Unit          string
	LowerIsBetter bool
	// Count is how many messages, declarations or openings make a run.
	Count int
	// NeedsAMQP is set if the stream protocol has no way to run it.
	NeedsAMQP bool
}

// Workloads lists what Run can measure.
func Workloads() []Workload {
	list := make([]Workload, len(workloads))
	for index, each := range workloads {
		list[index] = each.Workload
	}
	return list
}

// Run runs a workload once, and returns its figure in the workload's Unit. It
// makes queues with random names that begin "runnel-bench-", and deletes them
// even if it fails or the context ends.
func Run(ctx context.Context, options Options) (float64, error) {
	open, known := clients[cmp.Or(options.Client, Native)]
	if !known {
		return 0, fmt.Errorf("unknown client %q: use %q or %q", options.Client, Native, AMQP091Go)
	}
	if strings.HasPrefix(options.URL, streamScheme+"://") {
		if options.Client == AMQP091Go {
			return 0, fmt.Errorf("%s speaks only AMQP: use the %s client for the stream protocol", AMQP091Go, Native)
		}
		open = openStream
	}
	return measureWith(ctx, options, open)
}

func measureWith(ctx context.Context, options Options, open opener) (float64, error) {
	index := slices.IndexFunc(workloads, func(each workload) bool { return each.Name == options.Workload })
	switch {
	case index < 0:
		return 0, fmt.Errorf("unknown workload %q", options.Workload)
	case options.Count < 0 || options.Count > maxCount:
		return 0, fmt.Errorf("a count of %d is not between 1 and %d", options.Count, maxCount)
	case options.Timeout < 0:
		return 0, fmt.Errorf("a timeout of %v is negative", options.Timeout)
	}
	broker, err := parseURL(options.URL)
	if err != nil {
		return 0, err
	}

	s := newSession(ctx, broker, open, cmp.Or(options.Timeout, DefaultTimeout))
	figure, err := workloads[index].measure(s, cmp.Or(options.Count, workloads[index].Count))
	if err := errors.Join(err, s.end(err)); err != nil {
		return 0, fmt.Errorf("%s on %s: %w", options.Workload, s.address(), err)
	}
	return figure, nil
}

func parseURL(text string) (amqp091.URI, error) {
	// The errors of parsing are not passed on, since they quote the password.
	if parsed, err := url.Parse(text); err == nil && (parsed.Scheme == "amqp" || parsed.Scheme == streamScheme) && parsed.Host != "" {
		if parsed.Scheme == streamScheme && parsed.Port() == "" {
			parsed.Host = net.JoinHostPort(parsed.Hostname(), defaultStreamPort)
		}
		parsed.Scheme = "amqp" // the rest has the same form
		if broker, err := amqp091.ParseURI(parsed.String()); err == nil {
			return broker, nil
		}
	}
	return amqp091.URI{}, errors.New("the broker's URL must have the form amqp://user:password@host:port/vhost, or that with rabbitmq-stream://")
}
