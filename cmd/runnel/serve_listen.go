package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp"
)

// endpoint is an address that the server listens on.
type endpoint struct {
	scheme string
	// protocol is RabbitMQ's name for the scheme.
	protocol    string
	web, secure bool
	webSocket   bool
	// stream is set for the stream protocol, whose clients are told to connect to advertise.
	stream    bool
	advertise string
	listener  net.Listener
}

type endpoints []endpoint

// listen binds every address that is not empty, or none.
func listen(c *cli.Context, certificates *certificates, sockets *socketCounter) (bound endpoints, err error) {
	plain, secure, err := streamAdvertise(c)
	if err != nil {
		return nil, err
	}
	for _, endpoint := range (endpoints{
		{scheme: "amqp", protocol: "amqp"},
		{scheme: "amqps", protocol: "amqp/ssl", secure: true},
		{scheme: "stream", protocol: "stream", stream: true, advertise: plain},
		{scheme: "stream-tls", protocol: "stream/ssl", stream: true, advertise: secure, secure: true},
		{scheme: "ws", protocol: "http/web-amqp", webSocket: true},
		{scheme: "wss", protocol: "https/web-amqp", webSocket: true, secure: true},
		{scheme: "http", protocol: "http", web: true},
		{scheme: "https", protocol: "https", web: true, secure: true},
	}) {
		flag := endpoint.scheme + "-addr"
		address := c.String(flag)
		if address == "" {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			bound.close()
			return nil, fmt.Errorf("cannot listen on %s: %w; set --%s to another HOST:PORT", address, rootCause(err), flag)
		}
		endpoint.listener = countedListener{listener.(*net.TCPListener), sockets, endpoint.web}
		if endpoint.secure {
			endpoint.listener = tls.NewListener(endpoint.listener, certificates.config())
		}
		bound = append(bound, endpoint)
	}
	if len(bound) == 0 {
		return nil, errors.New("every address is empty, so there is nothing to serve")
	}
	return bound, nil
}

// acceptWebSockets makes the listeners of WebSockets yield plain connections.
func (e endpoints) acceptWebSockets(options amqp.Options) error {
	for index := range e {
		if !e[index].webSocket {
			continue
		}
		listener, err := amqp.NewWebSocketListener(e[index].listener, options)
		if err != nil {
			return err
		}
		e[index].listener = listener
	}
	return nil
}

// announce lists the endpoints in the server's HTTP API.
func (e endpoints) announce(server service, certificates *certificates) {
	for _, endpoint := range e {
		var certificate func() *x509.Certificate
		if endpoint.secure {
			certificate = func() *x509.Certificate { return certificates.current.Load().Certificates[0].Leaf }
		}
		server.Announce(endpoint.protocol, endpoint.listener.Addr(), certificate)
	}
}

func (e endpoints) close() {
	for _, endpoint := range e {
		_ = endpoint.listener.Close() // its server may have closed it already
	}
}

// rootCause drops the layers of a network error, which repeat the address.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
