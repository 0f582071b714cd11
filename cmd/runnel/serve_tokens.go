package main

import (
	"errors"
	"log/slog"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp"
)

// loadTokens returns nil if no flag asks for tokens.
func loadTokens(c *cli.Context, logger *slog.Logger) (*amqp.Tokens, error) {
	options := amqp.TokenOptions{
		Audience: c.String("jwt-audience"), Issuer: c.String("jwt-issuer"), KeyFile: c.String("jwt-key"), KeysURL: c.String("jwks-url"),
	}
	if options == (amqp.TokenOptions{}) {
		return nil, nil
	}
	if options.Audience == "" || options.KeyFile == "" && options.KeysURL == "" {
		return nil, errors.New("tokens need --jwt-audience, and --jwt-key or --jwks-url")
	}
	options.Logger = logger
	return amqp.NewTokens(c.Context, options)
}

// reloadFiles answers SIGHUP. It affects new connections and logins only.
func reloadFiles(c *cli.Context, certificates *certificates, options amqp.Options) {
	hasKeyFile := c.String("jwt-key") != ""
	if certificates.certFile != "" || !hasKeyFile {
		certificates.reload(options.Logger)
	}
	if !hasKeyFile {
		return
	}
	if err := options.Tokens.Reload(); err != nil {
		options.Logger.Error("keeping the old keys of tokens", "error", err.Error())
		return
	}
	options.Logger.Info("reloaded the keys of tokens")
}
