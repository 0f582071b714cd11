package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp/mirror"
)

// lagLogInterval is how often a log gets a line about a mirror that is moving.
const lagLogInterval = 10 * time.Second

// mirrorDisplay shows a bar while a mirror catches up, and then its lag: on one
// line of a terminal, or as a line now and then in a log.
type mirrorDisplay struct {
	command   *cli.Context
	following bool
	bar       *progress
	caughtUp  bool
	// lag is the text that was last shown, and lagAt when.
	lag   string
	lagAt time.Time
}

func describeTimes(p mirror.Progress) string {
	if p.ArrivalTimes {
		return "arrival times are the source's"
	}
	return "arrival times are from the timestamp property, or else of the copying, as RabbitMQ gives its own only over rabbitmq-stream://"
}

func (d *mirrorDisplay) show(p mirror.Progress) {
	terminal := isTerminal(d.command.App.ErrWriter)
	if d.bar == nil {
		if d.following {
			note(d.command, "following from offset %d; %s", p.Start, describeTimes(p))
		}
		d.bar = messageProgress(d.command, "mirroring", p.End-p.Start)
	}
	if !d.caughtUp && d.following && p.Next >= p.End {
		d.bar.clear()
		d.caughtUp, d.lagAt = true, time.Time{}
	}
	if !d.following || terminal && !d.caughtUp {
		d.bar.set(p.Next-p.Start, p.End-p.Start)
		return
	}
	interval := lagLogInterval
	if terminal {
		interval = redrawInterval
	}
	if time.Since(d.lagAt) < interval {
		return
	}
	lag := fmt.Sprintf("lag: %s; the next offset is %d", plural(max(0, p.End-p.Next), "message"), p.Next)
	if lag == d.lag {
		return
	}
	if terminal {
		d.clear()
		fmt.Fprint(d.command.App.ErrWriter, lag)
	} else {
		note(d.command, "%s", lag)
	}
	d.lag, d.lagAt = lag, time.Now()
}

func (d *mirrorDisplay) note(text string) {
	d.clear()
	note(d.command, "%s", strings.ReplaceAll(text, "\n", "; "))
}

// clear leaves the line for what is printed next.
func (d *mirrorDisplay) clear() {
	if d.bar != nil && !d.caughtUp {
		d.bar.clear()
	}
	if d.lag != "" && isTerminal(d.command.App.ErrWriter) {
		fmt.Fprintf(d.command.App.ErrWriter, "\r%*s\r", len(d.lag), "")
		d.lag = ""
	}
}
