package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/stream"
)

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:  "verify",
		Usage: "check a stopped server's data directory, or salvage it",
		Description: "Reads every record, changes nothing, and exits with 1 if any is damaged.\n" +
			"With --repair, also copies what is readable to a new directory, and exits with 0 if that is made.",
		Flags: []cli.Flag{
			dataDirFlag(),
			switchFlag("repair", "copy what is readable to a new directory"),
			&cli.StringFlag{Name: "to", DefaultText: "the data directory's name, with .repaired", Usage: "the new `DIRECTORY`, which must be empty or absent"},
			jsonFlag(),
		},
		Action: verify,
	}
}

func verify(c *cli.Context) error {
	if c.IsSet("to") && !c.Bool("repair") {
		return errors.New("--to is where --repair puts its copy: give both")
	}
	// A signal may end this at once: nothing is changed, and a copy that is unfinished does not open.
	signal.Reset(os.Interrupt, syscall.SIGTERM)

	directory, err := filepath.Abs(c.String("data-dir"))
	if err != nil {
		return err
	}
	bar := byteProgress(c, "verifying", unknownTotal)
	options := stream.Options{Dir: c.String("data-dir"), OnProgress: bar.set}
	var report stream.Report
	var copyDirectory string
	if c.Bool("repair") {
		copyDirectory = cmp.Or(c.String("to"), directory+".repaired")
		report, err = stream.Repair(options, copyDirectory)
	} else {
		report, err = stream.Verify(options)
	}
	bar.clear()
	if err != nil {
		return err
	}

	verdict := newVerdict(report, copyDirectory)
	if c.Bool("json") {
		err = printJSON(c.App.Writer, verdict)
	} else {
		err = verdict.print(newOutput(c.App.Writer))
	}
	if err == nil && !verdict.Healthy && !c.Bool("repair") {
		err = fmt.Errorf("%s is damaged: restore a backup, or add --repair to copy what is readable", options.Dir)
	}
	return err
}

// verdict is a store's report, with its logs named as clients know them.
type verdict struct {
	Healthy  bool         `json:"healthy"`
	Problems []string     `json:"problems"`
	Logs     []logVerdict `json:"logs"`
	Delayed  int64        `json:"delayed_messages"`
	Copy     string       `json:"repaired_copy,omitempty"`
}

type logVerdict struct {
	ID uint64 `json:"id"`
	// VHost and Name are empty if the log's definition is unreadable.
	VHost    string      `json:"vhost"`
	Name     string      `json:"name"`
	Messages int64       `json:"messages"`
	Bytes    int64       `json:"bytes"`
	Lost     []lostRange `json:"lost"`
	Problems []string    `json:"problems"`
}

type lostRange struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

func newVerdict(report stream.Report, copyDirectory string) verdict {
	owners := map[uint64]logVerdict{}
	for key, value := range report.Metadata {
		vhost, name, logs := amqp.LogOwner(key, value)
		for _, id := range logs {
			owners[id] = logVerdict{VHost: vhost, Name: name}
		}
	}
	// The lists are never nil, which scripts would see as null.
	v := verdict{Healthy: report.Healthy(), Problems: append([]string{}, report.Problems...), Logs: []logVerdict{}, Delayed: report.Scheduled, Copy: copyDirectory}
	for _, found := range report.Logs {
		log := owners[found.ID]
		log.ID, log.Messages, log.Bytes = found.ID, found.Messages, found.Bytes
		log.Lost, log.Problems = []lostRange{}, append([]string{}, found.Problems...)
		for _, lost := range found.Lost {
			log.Lost = append(log.Lost, lostRange{lost.First, lost.End - 1})
		}
		v.Logs = append(v.Logs, log)
	}
	return v
}

func (v verdict) print(out output) error {
	for _, problem := range v.Problems {
		out.line([]byte(problem))
	}
	var messages int64
	for _, log := range v.Logs {
		messages += log.Messages
		label := fmt.Sprintf("%q in vhost %q", log.Name, log.VHost)
		if log.Name == "" {
			label = fmt.Sprintf("log %d, whose name is unreadable", log.ID)
		}
		for _, lost := range log.Lost {
			out.line(fmt.Appendf(nil, "%s: offsets %d to %d are lost", label, lost.First, lost.Last))
		}
		for _, problem := range log.Problems {
			out.line(fmt.Appendf(nil, "%s: %s", label, problem))
		}
	}
	readable := fmt.Sprintf("%s in %s, and %d delayed", plural(messages, "message"), plural(len(v.Logs), "log"), v.Delayed)
	switch {
	case v.Copy != "":
		out.line(fmt.Appendf(nil, "copied to %s: %s", v.Copy, readable))
	case v.Healthy:
		out.line([]byte("no damage: " + readable))
	case len(v.Logs) > 0:
		out.line([]byte("readable: " + readable))
	}
	return out.finish()
}
