package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/stream"
)

const defaultCacheBytes = 96 << 20

func serveFlags() []cli.Flag {
	text := func(name, value, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, EnvVars: variable(name), Value: value, Usage: usage}
	}
	size := func(name string, value byteSize, usage string) cli.Flag {
		return &cli.GenericFlag{Name: name, EnvVars: variable(name), Value: &value, Usage: usage}
	}
	return []cli.Flag{
		dataDirFlag(),
		text("amqp-addr", ":5672", "the `ADDRESS` for AMQP; empty turns it off"),
		text("http-addr", "127.0.0.1:15672", "the `ADDRESS` for the API, the page and metrics; empty turns it off"),
		text("amqps-addr", "", "the `ADDRESS` for AMQP over TLS, usually :5671"),
		text("https-addr", "", "the `ADDRESS` for HTTP over TLS, usually :15671"),
		text("stream-addr", "", "the `ADDRESS` for RabbitMQ's stream protocol, usually :5552"),
		text("stream-tls-addr", "", "the `ADDRESS` for the stream protocol over TLS, usually :5551"),
		text("stream-advertise", "", "tell stream clients to connect to `HOST:PORT`, and not to the address that they reached"),
		text("ws-addr", "", "the `ADDRESS` for AMQP in WebSockets, usually :15670"),
		text("wss-addr", "", "the `ADDRESS` for AMQP in WebSockets over TLS"),
		text("tls-cert", "", "the certificate chain, a PEM `FILE`; read again on SIGHUP"),
		text("tls-key", "", "its private key, a PEM `FILE`"),
		text("tls-client-ca", "", "require client certificates signed by an authority in this PEM `FILE`"),
		&cli.BoolFlag{Name: "tls-login", EnvVars: variable("tls-login"), Usage: "let a client log in as the user that its certificate names (SASL EXTERNAL)"},
		&cli.GenericFlag{Name: "allow-origin", EnvVars: variable("allow-origin"), Value: new(texts), Usage: "let pages of `ORIGIN`, such as https://chat.example, connect; may be repeated"},
		text("jwt-audience", "", "accept signed tokens for the audience `NAME` as passwords"),
		text("jwt-key", "", "the public keys that may sign tokens, a PEM or JWKS `FILE`; read again on SIGHUP"),
		text("jwks-url", "", "fetch those keys from `URL`"),
		text("jwt-issuer", "", "accept only tokens whose issuer is `NAME`"),
		size("max-message-size", amqp.DefaultMaxMessageBytes, "the `SIZE` of the largest body"),
		size("memory-limit", amqp.DefaultMemoryLimit, "the `SIZE` of all buffers together; past it, publishers wait"),
		size("cache-size", defaultCacheBytes, "the `SIZE` of the memory for recently written and read data"),
		text("compression", string(stream.CompressionFast), "how to compress messages on disk, the `KIND` off, fast or small"),
		&cli.GenericFlag{Name: "disk-free-limit", EnvVars: variable("disk-free-limit"), Value: new(byteSize),
			DefaultText: "the lesser of 1 GiB and a tenth of the volume", Usage: "block publishers while less than `SIZE` is free"},
		&cli.GenericFlag{Name: "max-connections", EnvVars: variable("max-connections"), Value: new(count(amqp.DefaultMaxConnections)), Usage: "accept at most `N` connections, of AMQP and the stream protocol together"},
		&cli.BoolFlag{Name: "stream-metrics", EnvVars: variable("stream-metrics"), Usage: "add metrics for each stream, queue and group"},
		text("log-level", "info", "log from `LEVEL` up: debug, info, warn or error"),
		text("log-format", "text", "the `FORMAT` of the logs on standard error: text or json"),
	}
}

// serveOptions checks the flags, and sorts them into those of the two layers.
func serveOptions(c *cli.Context, logger *slog.Logger) (stream.Options, amqp.Options, error) {
	store := stream.Options{
		Dir:           c.String("data-dir"),
		Logger:        logger,
		CacheBytes:    sizeOf(c, "cache-size"),
		DiskFreeLimit: sizeOf(c, "disk-free-limit"),
		Compression:   stream.Compression(strings.ToLower(c.String("compression"))),
	}
	if c.IsSet("disk-free-limit") {
		store.DiskFreeLimit = max(store.DiskFreeLimit, 1) // to the store, 0 means the default
	}
	server := amqp.Options{
		Logger:           logger,
		Version:          version(),
		MaxMessageBytes:  sizeOf(c, "max-message-size"),
		MemoryLimit:      sizeOf(c, "memory-limit"),
		MaxConnections:   int(countOf(c, "max-connections")),
		StreamMetrics:    c.Bool("stream-metrics"),
		CertificateLogin: c.Bool("tls-login"),
		AllowedOrigins:   strings.Join(textsOf(c, "allow-origin"), ","),
		// These have no flags, which any user could read in the process list.
		DefaultUser:     os.Getenv("RUNNEL_DEFAULT_USER"),
		DefaultPassword: os.Getenv("RUNNEL_DEFAULT_PASS"),
	}
	for _, name := range []string{"max-message-size", "memory-limit", "cache-size"} {
		if sizeOf(c, name) == 0 {
			return store, server, fmt.Errorf("--%s must be above 0", name)
		}
	}
	switch {
	case server.MaxMessageBytes > amqp.LargestMaxMessageBytes:
		return store, server, fmt.Errorf("--max-message-size must be at most %s", byteSize(amqp.LargestMaxMessageBytes))
	case (server.DefaultUser == "") != (server.DefaultPassword == ""):
		return store, server, errors.New("set both RUNNEL_DEFAULT_USER and RUNNEL_DEFAULT_PASS, or neither")
	case server.CertificateLogin && c.String("tls-client-ca") == "":
		return store, server, errors.New("--tls-login needs --tls-client-ca, the authority that vouches for the names in certificates")
	}
	if err := store.Compression.Validate(); err != nil {
		return store, server, fmt.Errorf("--compression: %w", err)
	}
	if err := server.Validate(); err != nil {
		return store, server, err
	}
	var err error
	server.Tokens, err = loadTokens(c, logger)
	return store, server, err
}

func newLogger(out io.Writer, levelName, format string) (*slog.Logger, error) {
	if strings.EqualFold(levelName, "warning") { // as RabbitMQ spells it
		levelName = "warn"
	}
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, fmt.Errorf("--log-level %q: use debug, info, warn or error", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(format) {
	case "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	}
	return nil, fmt.Errorf("--log-format %q: use text or json", format)
}
