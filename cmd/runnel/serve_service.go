package main

import (
	"crypto/x509"
	"errors"
	"net"
	"net/http"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/stream"
)

// service is what listeners are served by: a single server, or a cluster's node.
type service interface {
	Serve(net.Listener) error
	ServeStream(listener net.Listener, advertise string) error
	Announce(protocol string, address net.Addr, certificate func() *x509.Certificate)
	Handler() http.Handler
	Close() error
}

// openService starts a single server if there is no membership.
func openService(m *membership, storeOptions stream.Options, serverOptions amqp.Options) (service, error) {
	if m != nil {
		return m.open(storeOptions, serverOptions)
	}
	store, err := stream.Open(storeOptions)
	if err != nil {
		return nil, err
	}
	server, err := amqp.NewServer(store, serverOptions)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return singleServer{server, store}, nil
}

type singleServer struct {
	*amqp.Server
	store *stream.Store
}

func (s singleServer) Close() error { return errors.Join(s.Server.Close(), s.store.Close()) }
