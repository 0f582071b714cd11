//go:build unix

package main

import (
	"crypto/tls"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/golang-jwt/jwt/v5"
	amqp091 "github.com/rabbitmq/amqp091-go"
)

// token is signed with the key that certify wrote under that name.
func (s shell) token(name string) string {
	key, err := jwt.ParseECPrivateKeyFromPEM([]byte(s.read(name + ".key")))
	must(s.t, err)
	claims := jwt.MapClaims{"sub": "ada", "aud": "chat", "iss": "us", "exp": time.Now().Add(time.Hour).Unix(), "scope": "chat.read:*/*"}
	signed, err := jwt.NewWithClaims(jwt.SigningMethodES256, claims).SignedString(key)
	must(s.t, err)
	return signed
}

func TestAPageLogsInOverTLSWithATokenWhoseKeyIsReloaded(t *testing.T) {
	t.Parallel()
	s := newShell(t).with("RUNNEL_ALLOW_ORIGIN=https://a.example,https://b.example")
	s.certify("server")
	s.certify("issuer")
	server := s.serve("--wss-addr", "127.0.0.1:0", "--tls-cert", "server.pem", "--tls-key", "server.key",
		"--jwt-audience", "chat", "--jwt-issuer", "us", "--jwt-key", "issuer.pem")
	roots, err := readAuthorities(s.path("server.pem"))
	must(t, err)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	logIn := func(token string) error {
		options := &websocket.DialOptions{HTTPClient: client, HTTPHeader: http.Header{"Origin": {"https://b.example"}}}
		ws, _, err := websocket.Dial(t.Context(), "wss://"+server.addresses["wss"], options) //nolint:bodyclose // Dial closes it.
		must(t, err)
		socket := websocket.NetConn(t.Context(), ws, websocket.MessageBinary)
		defer socket.Close()
		_, err = amqp091.Open(socket, amqp091.Config{SASL: []amqp091.Authentication{&amqp091.PlainAuth{Password: token}}, Vhost: "/", Locale: "en_US"})
		return err
	}
	old := s.token("issuer")
	must(t, logIn(old))
	s.certify("issuer")
	must(t, server.process.Process.Signal(syscall.SIGHUP))
	server.awaitLog("reloaded the keys of tokens")
	must(t, logIn(s.token("issuer")))
	equal(t, logIn(old) != nil, true)
}

func TestFlagsOfBrowsersAndTokensAreChecked(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("secret", "hunter2")
	for reason, flags := range map[string][]string{
		"need --jwt-audience, and":   {"--jwt-key", "secret"},
		"--jwt-key or --jwks-url":    {"--jwt-audience", "chat"},
		"holds no RSA":               {"--jwt-audience", "chat", "--jwt-key", "secret"},
		"https, or http on loopback": {"--jwt-audience", "chat", "--jwks-url", "http://issuer.invalid/keys"},
		`invalid origin "chat.test"`: {"--allow-origin", "chat.test"},
		`invalid origin "two.test"`:  {"--allow-origin", "https://a.test", "--allow-origin", "https://b.test, two.test"},
		"--allow-origin is empty":    {"--allow-origin", ""},
		"needs --tls-client-ca":      {"--tls-login"},
		"need both --tls-cert":       {"--wss-addr", "127.0.0.1:0"},
	} {
		s.refuses(reason, append([]string{"serve"}, flags...)...)
	}
}
