package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/urfave/cli/v2"
)

// endpoint is an address that the server listens on.
type endpoint struct {
	scheme      string
	web, secure bool
	listener    net.Listener
}

type endpoints []endpoint

// listen binds every address that is not empty, or none.
func listen(c *cli.Context, certificates *certificates) (bound endpoints, err error) {
	for _, endpoint := range (endpoints{
		{scheme: "amqp"},
		{scheme: "amqps", secure: true},
		{scheme: "http", web: true},
		{scheme: "https", web: true, secure: true},
	}) {
		flag := endpoint.scheme + "-addr"
		address := c.String(flag)
		if address == "" {
			continue
		}
		if endpoint.listener, err = net.Listen("tcp", address); err != nil {
			bound.close()
			return nil, fmt.Errorf("cannot listen on %s: %w; set --%s to another HOST:PORT", address, rootCause(err), flag)
		}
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
