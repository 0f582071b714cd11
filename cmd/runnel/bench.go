package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp/bench"
)

const streamScheme = "rabbitmq-stream"

func benchCommand() *cli.Command {
	var description strings.Builder
	description.WriteString("Runs each workload, checks every message, and prints the median and range of the runs.\n" +
		"With --peer, the brokers take turns, and a ratio above 1 means that the first is ahead.\n" +
		"A URL that begins rabbitmq-stream:// is measured over the stream protocol.\n\nWorkloads, with their counts:\n")
	for _, workload := range bench.Workloads() {
		fmt.Fprintf(&description, "\n  %-15s %7s  %s", workload.Name, humanize.Comma(int64(workload.Count)), workload.Summary)
	}
	return &cli.Command{
		Name:        "bench",
		Usage:       "measure any broker over AMQP 0-9-1 or the stream protocol, or two side by side",
		Description: description.String(),
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "url", EnvVars: variable("url"), Value: defaultURL, Usage: "the broker's `URL`"},
			&cli.StringFlag{Name: "peer", Usage: "the `URL` of a broker to compare it with"},
			&cli.StringSliceFlag{Name: "workloads", DefaultText: "all", Usage: "comma-separated `NAMES`"},
			&cli.StringFlag{Name: "client", Value: string(bench.Native),
				Usage: "`NAME`: native finds the broker's limit, amqp091-go what an application sees"},
			&cli.GenericFlag{Name: "count", Value: new(count), DefaultText: "the workload's", Usage: "`N` messages, declarations or openings in a run"},
			&cli.Float64Flag{Name: "scale", Value: 1, Usage: "multiply every count by `FACTOR`"},
			&cli.GenericFlag{Name: "runs", Value: new(count(3)), Usage: "`N` runs of each workload on each broker"},
			&cli.DurationFlag{Name: "timeout", Value: bench.DefaultTimeout, Usage: "fail a run that takes longer than `DURATION`"},
			&cli.BoolFlag{Name: "json", Usage: "print a JSON object on a line for each workload"},
		},
		Action: runBench,
	}
}

func runBench(c *cli.Context) error {
	if scale := c.Float64("scale"); math.IsNaN(scale) || scale <= 0 {
		return errors.New("--scale must be above 0")
	}
	workloads, err := benchWorkloads(c.StringSlice("workloads"))
	if err != nil {
		return err
	}
	brokers, err := benchBrokers(c)
	if err != nil {
		return err
	}
	if len(c.StringSlice("workloads")) == 0 && slices.ContainsFunc(brokers, func(u *url.URL) bool { return u.Scheme == streamScheme }) {
		workloads = slices.DeleteFunc(workloads, func(workload bench.Workload) bool { return workload.NeedsAMQP })
	}
	// The first signal lets the run delete its queues; a second ends the process.
	ctx, stop := signal.NotifyContext(c.Context, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	for index, workload := range workloads {
		report, err := benchWorkload(ctx, c, brokers, workload)
		if err != nil {
			return err
		}
		if c.Bool("json") {
			err = json.NewEncoder(c.App.Writer).Encode(report)
		} else {
			err = report.print(c.App.Writer, index == 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func benchBrokers(c *cli.Context) ([]*url.URL, error) {
	first, err := benchURL(c, "url")
	if err != nil || c.String("peer") == "" {
		return []*url.URL{first}, err
	}
	peer, err := benchURL(c, "peer")
	return []*url.URL{first, peer}, err
}

func benchURL(c *cli.Context, flag string) (*url.URL, error) {
	if strings.HasPrefix(strings.TrimSpace(c.String(flag)), streamScheme+"://") {
		return parseURL(flag, c.String(flag), streamScheme, false)
	}
	return parseURL(flag, c.String(flag), "amqp", false)
}

func benchWorkloads(names []string) ([]bench.Workload, error) {
	all := bench.Workloads()
	if len(names) == 0 {
		return all, nil
	}
	var chosen []bench.Workload
	for _, name := range names {
		index := slices.IndexFunc(all, func(workload bench.Workload) bool { return workload.Name == name })
		if index < 0 {
			return nil, fmt.Errorf("unknown workload %q: `runnel bench --help` lists them", name)
		}
		chosen = append(chosen, all[index])
	}
	return chosen, nil
}

type benchReport struct {
	Workload string         `json:"workload"`
	Client   bench.Client   `json:"client"`
	Count    int            `json:"count"`
	Unit     string         `json:"unit"`
	Brokers  []benchFigures `json:"brokers"`
	// Ratio is how many times better the first broker did than the second.
	Ratio float64 `json:"ratio,omitempty"`
}

type benchFigures struct {
	// Address leaves out the URL's credentials.
	Address string    `json:"address"`
	Median  float64   `json:"median"`
	Runs    []float64 `json:"runs"`
}

// benchWorkload alternates between the brokers, so that a change in the
// machine's load falls on both.
func benchWorkload(ctx context.Context, c *cli.Context, urls []*url.URL, workload bench.Workload) (benchReport, error) {
	count := math.Round(float64(cmp.Or(countOf(c, "count"), int64(workload.Count))) * c.Float64("scale"))
	options := bench.Options{
		Workload: workload.Name,
		Client:   bench.Client(c.String("client")),
		Count:    int(max(1, min(count, math.MaxInt32))),
		Timeout:  c.Duration("timeout"),
	}
	report := benchReport{Workload: workload.Name, Client: options.Client, Count: options.Count, Unit: workload.Unit, Brokers: make([]benchFigures, len(urls))}
	for range countOf(c, "runs") {
		for index := range urls {
			options.URL = urls[index].String()
			figure, err := bench.Run(ctx, options)
			if err != nil {
				return benchReport{}, err
			}
			report.Brokers[index].Runs = append(report.Brokers[index].Runs, figure)
		}
	}
	for index := range urls {
		report.Brokers[index].Address, report.Brokers[index].Median = urls[index].Host, benchMedian(report.Brokers[index].Runs)
	}
	if len(urls) == 2 {
		report.Ratio = report.Brokers[0].Median / report.Brokers[1].Median
		if workload.LowerIsBetter {
			report.Ratio = 1 / report.Ratio
		}
	}
	return report, nil
}

func benchMedian(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// print uses fixed widths, so that each row can appear as soon as it is measured.
func (r benchReport) print(out io.Writer, withHeading bool) error {
	const nameColumns, brokerColumn = "%-15s %-13s", " %-36s"
	whole := func(figure float64) string { return humanize.Comma(int64(math.Round(figure))) }
	heading, row := fmt.Sprintf(nameColumns, "WORKLOAD", "UNIT"), fmt.Sprintf(nameColumns, r.Workload, r.Unit)
	for _, broker := range r.Brokers {
		figures := fmt.Sprintf("%10s", whole(broker.Median))
		if len(broker.Runs) > 1 {
			figures += fmt.Sprintf(" (%s to %s)", whole(slices.Min(broker.Runs)), whole(slices.Max(broker.Runs)))
		}
		heading += fmt.Sprintf(brokerColumn, broker.Address)
		row += fmt.Sprintf(brokerColumn, figures)
	}
	if r.Ratio != 0 {
		heading += " RATIO"
		row += fmt.Sprintf(" %.2f", r.Ratio)
	}
	if withHeading {
		row = strings.TrimSpace(heading) + "\n" + row
	}
	_, err := fmt.Fprintln(out, strings.TrimSpace(row))
	return err
}
