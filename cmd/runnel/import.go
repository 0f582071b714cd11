package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

func importCommand() *cli.Command {
	return &cli.Command{
		Name:      "import",
		Usage:     "append the messages in a file of JSON lines to a stream",
		ArgsUsage: "NAME [FILE]",
		Description: "Reads what export writes, from FILE or standard input. A file is checked whole before\n" +
			"anything is sent. Messages go to this stream alone, at once and in order, with new offsets\n" +
			"unless --keep-offsets is given.",
		Flags: withTargetFlags(
			switchFlag("keep-offsets", "store each message at its own offset, with its exchange and routing key"),
			switchFlag("keep-times", "with --keep-offsets, also keep each message's arrival time"),
			switchFlag("drop-sequences", "drop producer sequences, so that no message is taken for a duplicate"),
			switchFlag("drop-user-id", "drop the user_id property, which only that user or an impersonator may publish"),
		),
		Action: importMessages,
	}
}

func importMessages(c *cli.Context) error {
	keep, err := readKeeping(c)
	if err != nil {
		return err
	}
	in, err := openInput(c.Args().Get(1))
	if err != nil {
		return err
	}
	defer in.close()
	i := importer{stream: c.Args().First(), keep: keep, dropSequences: c.Bool("drop-sequences"), dropUserID: c.Bool("drop-user-id")}
	i.publisher, err = openPublisher(c, i.stream)
	if err != nil {
		return err
	}
	defer i.close()
	if keep.offsets {
		if err := i.prepareToKeep(); err != nil {
			return err
		}
	}

	total := int64(unknownTotal)
	if in.size != unknownTotal {
		total, err = checkRecords(c, io.NewSectionReader(in, in.start, in.size), keep)
		if err != nil {
			return fmt.Errorf("%w (nothing was imported)", err)
		}
	}
	bar := messageProgress(c, "importing", total)
	err = i.publishAll(c.Context, readLines(in), func(l line) error {
		if l.blank() {
			return nil
		}
		bar.add(1)
		return i.importLine(l)
	})
	bar.clear()
	if err != nil {
		return err
	}
	note(c, "imported %s into %s", plural(i.confirmed-i.passed, "message"), i.stream)
	if i.passed > 0 {
		note(c, "skipped %s below offset %d, which the stream had reached already", plural(i.passed, "message"), i.end)
	}
	if i.undelayed > 0 {
		note(c, "dropped the delay header of %s, to keep the order", plural(i.undelayed, "message"))
	}
	if i.sequenced > 0 {
		note(c, "%s had a producer sequence: the stream does not store one that it has already passed (see --drop-sequences)", plural(i.sequenced, "message"))
	}
	return nil
}

// checkRecords counts a file's messages, or names its first bad line.
func checkRecords(c *cli.Context, file *io.SectionReader, keep keeping) (messages int64, err error) {
	bar := byteProgress(c, "checking", file.Size())
	defer bar.clear()
	for l, err := range readLines(bar.counting(file)) {
		if err := cmp.Or(err, context.Cause(c.Context)); err != nil {
			return 0, err
		}
		if l.blank() {
			continue
		}
		if _, _, err := keep.decode(l.text); err != nil {
			return 0, fmt.Errorf("line %d: %w", l.number, err)
		}
		messages++
	}
	return messages, nil
}

// importer publishes records so that their headers do not act a second time.
type importer struct {
	*publisher
	stream                    string
	dropSequences, dropUserID bool
	// funnel is an exchange that leads only to the stream, or empty until one is needed.
	funnel               string
	undelayed, sequenced int

	keep keeping
	// end is the stream's next offset before an import that keeps offsets, and passed counts the records below it.
	end    int64
	passed int
}

func (i *importer) importLine(l line) error {
	m, place, err := i.keep.decode(l.text)
	if err != nil {
		return err
	}
	if i.dropSequences {
		dropHeaders(m.Headers, "x-stream-producer", "x-stream-sequence")
	}
	if i.dropUserID {
		m.UserId = ""
	}
	dropHeaders(m.Headers, "x-stream-at-offset", "x-stream-at-time", "x-stream-at-exchange", "x-stream-at-routing-key", "x-stream-at-encoding")
	if place != nil { // then the server obeys none of its other headers
		if i.keep.next <= i.end {
			i.passed++
		}
		maps.Copy(place, m.Headers)
		m.Headers = place
		return i.send(l, "", i.stream, m.Publishing)
	}
	if dropHeaders(m.Headers, "x-delay-level", "x-deliver-at") {
		i.undelayed++
	}
	if m.Headers["x-stream-sequence"] != nil {
		i.sequenced++
	}
	// The default exchange would replace a routing key that consumers may rely
	// on, and would obey CC and BCC by copying the message to other queues.
	if m.Exchange == "" && m.Headers["CC"] == nil && m.Headers["BCC"] == nil {
		return i.send(l, "", i.stream, m.Publishing)
	}
	if err := i.openFunnel(); err != nil {
		return err
	}
	return i.send(l, i.funnel, m.RoutingKey, m.Publishing)
}

func dropHeaders(headers amqp091.Table, names ...string) (found bool) {
	before := len(headers)
	for _, name := range names {
		delete(headers, name)
	}
	return len(headers) < before
}

func (i *importer) openFunnel() error {
	if i.funnel != "" {
		return nil
	}
	i.funnel = "runnel.import." + rand.Text()[:8]
	return i.aside(func(channel *amqp091.Channel) error {
		if err := channel.ExchangeDeclare(i.funnel, amqp091.ExchangeFanout, false, true, false, false, nil); err != nil {
			return err
		}
		return channel.QueueBind(i.stream, "", i.funnel, false, nil)
	})
}

// aside works on a channel of its own, as a refusal closes the one that it happens on.
func (i *importer) aside(work func(*amqp091.Channel) error) error {
	channel, err := i.connection.Channel()
	if err == nil {
		err = cmp.Or(work(channel), channel.Close())
	}
	return explain(err)
}

func (i *importer) close() {
	if i.funnel != "" {
		// One that is left behind routes nothing, and goes with its stream.
		_ = i.aside(func(channel *amqp091.Channel) error { return channel.ExchangeDelete(i.funnel, false, false) })
	}
	i.publisher.close()
}
