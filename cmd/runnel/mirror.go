package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp/mirror"
)

func mirrorCommand() *cli.Command {
	return &cli.Command{
		Name:      "mirror",
		Usage:     "copy a stream from RabbitMQ or Runnel, with its offsets",
		ArgsUsage: "STREAM",
		Description: "Copies what the stream holds at --source to the same name at --url, which it declares if need be.\n" +
			"It goes on where it last stopped, and refuses a target that holds other messages.",
		Flags: withTargetFlags(
			&cli.StringFlag{
				Name: "source", EnvVars: variable("source"),
				Usage: "the `URL` to copy from, or several with commas: amqp://, amqps://, rabbitmq-stream:// or rabbitmq-stream+tls://",
			},
			switchFlag("follow", "go on copying new messages until interrupted"),
			textsFlag("copy-offset", "copy the offset that is stored under `NAME` to a cursor"),
			switchFlag("accept-gaps", "go on even if the source has dropped messages that were not copied"),
		),
		Action: mirrorStream,
	}
}

func mirrorStream(c *cli.Context) error {
	t, err := readTarget(c)
	if err != nil {
		return err
	}
	options := mirror.Options{Stream: c.Args().First(), Follow: c.Bool("follow"), AcceptGaps: c.Bool("accept-gaps"), StoredOffsets: textsOf(c, "copy-offset")}
	for _, node := range t.nodes {
		options.Target = append(options.Target, mirrorServer(node, t.tls))
	}
	options.Source, options.StreamProtocol, err = readSource(c.String("source"), t.tls)
	switch {
	case err != nil:
		return err
	case len(options.StoredOffsets) == 0:
		return runMirror(c, options)
	case !options.StreamProtocol:
		return errors.New("--copy-offset needs a --source that begins rabbitmq-stream://, as only that protocol gives stored offsets")
	}
	return withAPI(func(c *cli.Context, a *api) error {
		options.SetCursor = func(name string, offset int64) error {
			fresh := *a // which starts again from the first address
			if err := fresh.change(http.MethodPut, route("streams", a.vhost, options.Stream, "cursors", name), map[string]any{"offset": offset}); err != nil {
				return fmt.Errorf("setting the cursor %q: %w", name, err)
			}
			return nil
		}
		return runMirror(c, options)
	})(c)
}

func runMirror(c *cli.Context, options mirror.Options) error {
	display := &mirrorDisplay{command: c, following: options.Follow}
	options.Progress, options.Note = display.show, display.note
	progress, err := mirror.Run(c.Context, options)
	display.clear()
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	switch {
	case errors.Is(err, mirror.ErrTrimmed):
		return fmt.Errorf("%w; all before them is copied, and --accept-gaps goes on without them", err)
	case untrusted:
		return fmt.Errorf("%w; name that with --tls-ca", err)
	case errors.Is(err, errInterrupted) && !options.Follow:
		return fmt.Errorf("%w before offset %d: run it again to go on", err, progress.Next)
	case err != nil && !errors.Is(err, errInterrupted):
		return err
	}
	summary := fmt.Sprintf("copied %s of %s; the next offset is %d", plural(progress.Copied, "message"), options.Stream, progress.Next)
	if !options.Follow {
		summary += "; " + describeTimes(progress)
	}
	note(c, "%s", summary)
	return nil
}

// streamSchemes finds the schemes of RabbitMQ's stream protocol, whose URLs are otherwise like AMQP's.
var streamSchemes = regexp.MustCompile(`(?i)rabbitmq-stream(?:\+tl(s))?://`)

// The standard ports of that protocol.
var streamPorts = map[string]int{"amqp": 5552, "amqps": 5551}

func readSource(text string, config *tls.Config) (servers []mirror.Server, streamProtocol bool, err error) {
	if text == "" {
		return nil, false, errors.New("say where the stream is, as in --source amqp://USER:PASSWORD@HOST:5672/VHOST")
	}
	streamURLs := len(streamSchemes.FindAllString(text, -1))
	streamProtocol, text = streamURLs > 0, streamSchemes.ReplaceAllString(text, "amqp$1://")
	if streamProtocol && streamURLs != len(splitURLs(text)) {
		return nil, false, errors.New("--source must use one protocol for all of its addresses")
	}
	urls, err := parseURLs("source", text, "amqp", config != nil)
	if err != nil {
		return nil, false, errors.New(strings.Replace(err.Error(), "amqp[s]://", "amqp[s]:// or rabbitmq-stream[+tls]:// and then ", 1))
	}
	for _, parsed := range urls {
		uri, err := amqp091.ParseURI(parsed.String())
		if err != nil {
			return nil, false, fmt.Errorf("--source: %w", err)
		}
		if streamProtocol && parsed.Port() == "" {
			uri.Port = streamPorts[uri.Scheme]
		}
		servers = append(servers, mirrorServer(targetNode{uri: uri}, config))
	}
	return servers, streamProtocol, nil
}

func mirrorServer(node targetNode, config *tls.Config) mirror.Server {
	server := mirror.Server{Address: node.address(), User: node.uri.Username, Password: node.uri.Password, VHost: node.uri.Vhost}
	if node.uri.Scheme == "amqps" {
		server.TLS = cmp.Or(config, &tls.Config{MinVersion: tls.VersionTLS12})
	}
	return server
}
