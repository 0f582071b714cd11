package amqp

import (
	"net"

	"github.com/runnel/runnel/amqp/internal/manage"
	"github.com/runnel/runnel/amqp/internal/streamconnection"
	"github.com/runnel/runnel/amqp/internal/transport"
)

// ServeStream is Serve for RabbitMQ's stream protocol. Its clients connect again
// to the address that the server advertises, which is HOST:PORT, HOST or empty.
// What that leaves out is taken from the address that each client reached.
func (s *Server) ServeStream(listener net.Listener, advertise string) error {
	address, err := streamconnection.ParseAddress(advertise)
	if err != nil {
		_ = listener.Close() // as Serve always does
		return err
	}
	options := &streamconnection.Options{
		Broker: s.broker, Memory: s.memory, Logger: s.amqp.Logger, Identity: s.amqp.Identity,
		MaxMessageBytes: s.amqp.MaxMessageBytes, Advertise: address,
	}
	s.announceUnlessListed("stream", listener.Addr())
	return s.clients.accept(listener, func(socket *transport.Socket, refused error) client {
		return streamconnection.New(options, socket, refused)
	})
}

func (s *Server) announceUnlessListed(protocol string, address net.Addr) {
	s.announced.mu.Lock()
	defer s.announced.mu.Unlock()
	for _, listed := range s.announced.listeners {
		if listed.Address.String() == address.String() {
			return
		}
	}
	if address.String() != "" {
		s.announced.listeners = append(s.announced.listeners, manage.Listener{Protocol: protocol, Address: address})
	}
}
