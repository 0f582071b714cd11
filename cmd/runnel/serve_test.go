package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestServeStopsCleanly(t *testing.T) {
	s := startServer(t)
	s.fill("room", "kept\n")
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		closed := s.channel().NotifyClose(make(chan *amqp091.Error, 1))
		// A request that never finishes must not hold the server up.
		stalled, err := net.Dial("tcp", s.addresses["http"])
		must(t, err)
		_, err = io.WriteString(stalled, "PUT /api/vhosts/late HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{")
		must(t, err)

		s.stop(signal)
		equal(t, (<-closed).Code, amqp091.ConnectionForced)
		must(t, stalled.Close())
		s = s.serve()
		equal(t, s.bodies("room"), "kept\n")
	}
}

func TestServeRefusesInOneLine(t *testing.T) {
	t.Parallel()
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer busy.Close()
	s := newShell(t)
	s.write("file", "")

	s.refuses("in use; set --amqp-addr", "serve", "--amqp-addr", busy.Addr().String())
	s.refuses("in use; set --http-addr", "serve", "--http-addr", busy.Addr().String())
	s.refuses("HOST:PORT", "serve", "--amqp-addr", "nonsense")
	s.refuses("nothing to serve", "serve", "--amqp-addr", "", "--http-addr", "")
	s.with("RUNNEL_STREAM_TLS_ADDR=").with("RUNNEL_CLUSTER_ADDR=").refuses("nothing to serve", "serve", "--amqp-addr", "", "--http-addr", "", "--stream-addr", "")
	s.refuses("data directory file", "serve", "--data-dir", "file")
	s.refuses("--log-level", "serve", "--log-level", "loud")
	s.refuses("--log-format", "serve", "--log-level", "warning", "--log-format", "xml")
	s.refuses("above 0", "serve", "--max-connections", "0")
	s.refuses("nothing to serve", "serve", "--max-connections", "50,000", "--amqp-addr", "", "--http-addr", "")
	s.with("RUNNEL_STREAM_TLS_ADDR=").with("RUNNEL_CLUSTER_ADDR=").refuses("nothing to serve", "serve", "--amqp-addr", "", "--http-addr", "", "--stream-addr", "")
	s.refuses("--memory-limit must be above 0", "serve", "--memory-limit", "0")
	s.refuses("--max-message-size must be at most 512 MiB", "serve", "--max-message-size", "1GiB")
	s.refuses("need both --tls-cert and --tls-key", "serve", "--amqps-addr", "127.0.0.1:0")
	s.refuses("no address uses them", "serve", "--tls-cert", "file", "--tls-key", "file")
	s.refuses("PEM", "serve", "--https-addr", "127.0.0.1:0", "--tls-cert", "file", "--tls-key", "file")
	s.with("RUNNEL_CACHE_SIZE=lots").refuses("RUNNEL_CACHE_SIZE", "serve")
	s.with("RUNNEL_DEFAULT_USER=ada").refuses("RUNNEL_DEFAULT_PASS", "serve")
	equal(t, s.files(), "file")
}

func TestServeRefusesADirectoryInUse(t *testing.T) {
	s := startServer(t)
	s.fill("room", "kept\n")
	s.refuses("in use by another process", "serve")
	s.refuses("in use by another process", "verify")
	equal(t, s.bodies("room"), "kept\n")
}

func TestServeReadsVariables(t *testing.T) {
	t.Parallel()
	s := newShell(t).with("RUNNEL_DEFAULT_USER=ada", "RUNNEL_DEFAULT_PASS=a/b#c", "RUNNEL_HTTP_ADDR=", "RUNNEL_MAX_MESSAGE_SIZE=1 kb", "RUNNEL_DATA_DIR=elsewhere").serve()
	equal(t, s.addresses["http"], "")
	equal(t, s.files(), "elsewhere")
	s.refuses(`refused the login of "guest"`, "stream", "create", "room")

	ada := s.with("RUNNEL_URL="+s.url("ada"), "RUNNEL_PASSWORD=a/b#c")
	ada.fill("room", strings.Repeat("x", 1000))
	ada.typing(strings.Repeat("x", 1001)).refuses("--max-message-size", "publish", "room")
}

func TestEveryServeFlagHasAVariable(t *testing.T) {
	for _, flag := range serveFlags() {
		contains(t, flag.String(), "RUNNEL_"+strings.ToUpper(strings.ReplaceAll(flag.Names()[0], "-", "_")))
	}
}

func TestWebServerEndsItsRequestsBeforeClosing(t *testing.T) {
	began := make(chan struct{})
	var ended atomic.Bool
	web := newWebServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(began)
		<-r.Context().Done()
		ended.Store(errors.Is(r.Context().Err(), context.Canceled))
	}), slog.New(slog.DiscardHandler))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	served := make(chan error)
	go func() { served <- web.Serve(listener) }()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer client.Close()
	_, err = io.WriteString(client, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
	must(t, err)

	<-began
	web.Close()
	equal(t, ended.Load(), true)
	must(t, <-served)
}
