package amqp

import (
	"crypto/x509"
	"net"
	"slices"
	"sync"

	"github.com/runnel/runnel/amqp/internal/manage"
)

// Announce lists an address in the HTTP API's overview and health checks, under
// RabbitMQ's name for its protocol, such as "amqp/ssl", "stream" or "https".
// The function returns the certificate in use there, and is nil without TLS.
// A listener that is being served and was not announced is listed as "amqp".
func (s *Server) Announce(protocol string, address net.Addr, certificate func() *x509.Certificate) {
	s.announced.mu.Lock()
	defer s.announced.mu.Unlock()
	s.announced.listeners = append(s.announced.listeners, manage.Listener{Protocol: protocol, Address: address, Certificate: certificate})
}

type announcements struct {
	mu        sync.Mutex
	listeners []manage.Listener
}

// listeners returns those that were announced, and then the others that are being served.
func (s *Server) listeners() []manage.Listener {
	s.announced.mu.Lock()
	all := slices.Clone(s.announced.listeners)
	s.announced.mu.Unlock()
	for _, address := range s.clients.addresses() {
		announced := slices.ContainsFunc(all, func(l manage.Listener) bool { return l.Address.String() == address.String() })
		if !announced && address.String() != "" {
			all = append(all, manage.Listener{Protocol: "amqp", Address: address})
		}
	}
	return all
}

// addresses returns those of the listeners that are being served.
func (c *clients) addresses() (addresses []net.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for listener := range c.listeners {
		addresses = append(addresses, listener.Addr())
	}
	return addresses
}

// hasRoom reports whether another connection would be admitted.
func (c *clients) hasRoom() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.closed && len(c.admitted) < c.limit
}
