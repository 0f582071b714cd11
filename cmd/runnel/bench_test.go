package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func benchOutput(t *testing.T, address string, arguments ...string) (string, error) {
	var output strings.Builder
	app := &cli.App{Writer: &output, Commands: []*cli.Command{benchCommand()}}
	err := app.RunContext(t.Context(), append([]string{"runnel", "bench", "--url", "amqp://guest:guest@" + address}, arguments...))
	return output.String(), err
}

func TestBenchComparesTwoBrokers(t *testing.T) {
	first, second := startServer(t).addresses["amqp"], newShell(t).serve().addresses["amqp"]
	output, err := benchOutput(t, first, "--peer", second,
		"--workloads", "replay,latency", "--count", "40", "--scale", "0.5", "--runs", "2", "--json")
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(strings.NewReader(output))
	for _, workload := range []string{"replay", "latency"} {
		var report benchReport
		if err := decoder.Decode(&report); err != nil || report.Workload != workload || report.Count != 20 || len(report.Brokers) != 2 {
			t.Fatalf("%v in %s", err, output)
		}
		ours, theirs := report.Brokers[0], report.Brokers[1]
		ratio := ours.Median / theirs.Median
		if workload == "latency" {
			ratio = 1 / ratio
		}
		if ours.Address != first || theirs.Address != second || len(ours.Runs) != 2 || ours.Median != (ours.Runs[0]+ours.Runs[1])/2 || report.Ratio != ratio {
			t.Errorf("%s was reported as %+v", workload, report)
		}
	}
}

func TestBenchTable(t *testing.T) {
	report := benchReport{Workload: "publish", Unit: "messages/s", Ratio: 20, Brokers: []benchFigures{
		{Address: "first:5672", Median: 2000, Runs: []float64{3000.4, 2000, 999.6}},
		{Address: "second:5672", Median: 100, Runs: []float64{100}},
	}}
	const want = `WORKLOAD        UNIT          first:5672                           second:5672                          RATIO
publish         messages/s         2,000 (1,000 to 3,000)                 100                           20.00
`
	var output strings.Builder
	if err := report.print(&output, true); err != nil || output.String() != want {
		t.Errorf("printed, with the error %v:\n%s", err, &output)
	}
}

func TestBenchRefusesMistakesBeforeMeasuring(t *testing.T) {
	s := startServer(t)
	for want, arguments := range map[string][]string{
		`unknown workload "publsh"`:    {"--workloads", "publish,publsh"},
		`unexpected argument "replay"`: {"replay"},
		"--runs":                       {"--runs", "0"},
		"--count":                      {"--count", "0"},
		"--scale":                      {"--scale", "NaN"},
	} {
		s.refuses(want, append([]string{"bench"}, arguments...)...)
	}
}
