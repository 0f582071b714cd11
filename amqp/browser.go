package amqp

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"strings"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/browser"
)

// NewWebSocketListener returns a listener for Server.Serve, whose clients speak
// AMQP in WebSockets on the inner one. Of the options it uses AllowedOrigins and
// Logger. It works at once, and until it is closed, which closes the inner one too.
func NewWebSocketListener(inner net.Listener, options Options) (net.Listener, error) {
	origins, err := options.origins()
	if err != nil {
		return nil, err
	}
	logger := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	return browser.Listen(inner, browser.ListenerOptions{Origins: origins, Subprotocol: "amqp", Logger: logger}), nil
}

func (o Options) origins() (browser.Origins, error) {
	if o.AllowedOrigins == "" {
		return browser.Origins{}, nil
	}
	return browser.ParseOrigins(strings.Split(o.AllowedOrigins, ","))
}

// TokenOptions say which JSON Web Tokens to trust.
type TokenOptions struct {
	// Audience must be among a token's audiences, and begins each of its scopes.
	Audience string
	// Issuer, if it is set, must be a token's issuer.
	Issuer string
	// KeyFile holds public keys, as PEM or as a JSON Web Key Set. KeysURL serves
	// such a set, over https or on loopback. At least one of the two is required.
	KeyFile, KeysURL string
	// Logger hears of keys that could not be fetched; by default nobody does.
	Logger *slog.Logger
}

// Tokens verifies tokens, and caches the keys for that. It is safe for
// concurrent use, needs no closing, and may outlive a server or serve several.
type Tokens auth.Tokens

// NewTokens reads the key file, and tries the URL once. An issuer that does not answer is only logged.
func NewTokens(ctx context.Context, options TokenOptions) (*Tokens, error) {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	verifier, err := auth.NewTokens(ctx, auth.TokenOptions(options))
	return (*Tokens)(verifier), err
}

// Reload reads the key file again, if there is one. If that fails, the keys stay as they were.
func (t *Tokens) Reload() error { return (*auth.Tokens)(t).Reload() }
