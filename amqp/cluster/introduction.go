package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
)

// protocol is what a connection speaks.
type protocol string

const (
	protocolAMQP   protocol = "amqp"
	protocolStream protocol = "stream"
	// protocolHTTP connections carry many clients' requests, each of which names its own.
	protocolHTTP protocol = "http"
	// protocolStopping carries nothing. It says that the follower is stopping.
	protocolStopping protocol = "stopping"
	// protocolDescribe asks any node for its own entry in the API's list of nodes.
	protocolDescribe protocol = "describe"
)

// service is what a listener offers its clients.
type service struct {
	Protocol protocol `json:"protocol"`
	// Advertised is the address at which stream clients are told to find the node that they reached.
	Advertised string `json:"advertised,omitempty"`
}

// accepted is the byte that answers an introduction.
const accepted = 1

// maxIntroductionBytes leaves room for the longest chain of certificates that TLS accepts.
const maxIntroductionBytes = 1 << 20

// introduction is what a follower tells the leader about a client, before the client's own bytes.
//
//	follower:  length (4 bytes, big-endian) | JSON | the client's bytes...
//	leader:    one byte, once it has a server for the client | the server's bytes...
//
// The follower reads nothing from the client until that byte has come, so it can still try another leader.
// JSON lets a later release add fields while the nodes of a cluster differ.
type introduction struct {
	service
	// Follower is the id of the node that forwards.
	Follower string  `json:"follower"`
	Remote   address `json:"remote"`
	Local    address `json:"local"`
	// TLS is nil if the client uses none.
	TLS       *clientTLS `json:"tls,omitempty"`
	WebSocket bool       `json:"websocket,omitempty"`
	Origin    string     `json:"origin,omitempty"`
}

// address is a net.Addr as another node saw it.
type address struct {
	Kind string `json:"network"`
	Text string `json:"address"`
}

func addressOf(a net.Addr) address { return address{Kind: a.Network(), Text: a.String()} }

func (a address) Network() string { return a.Kind }
func (a address) String() string  { return a.Text }

type clientTLS struct {
	Version     uint16 `json:"version"`
	CipherSuite uint16 `json:"cipher_suite"`
	ServerName  string `json:"server_name"`
	// Chain is the client's certificate and those that vouch for it, in DER. The follower has verified it.
	Chain [][]byte `json:"chain"`
}

// introduce describes a client whose TLS handshake, if it has one, is complete.
func introduce(client net.Conn, s service) introduction {
	i := introduction{service: s, Remote: addressOf(client.RemoteAddr()), Local: addressOf(client.LocalAddr())}
	if secured, ok := client.(interface{ ConnectionState() tls.ConnectionState }); ok {
		i.TLS = describeTLS(secured.ConnectionState())
	}
	if page, ok := client.(interface{ Origin() (string, bool) }); ok {
		i.Origin, i.WebSocket = page.Origin()
	}
	return i
}

func describeTLS(state tls.ConnectionState) *clientTLS {
	if !state.HandshakeComplete {
		return nil
	}
	described := &clientTLS{Version: state.Version, CipherSuite: state.CipherSuite, ServerName: state.ServerName}
	if len(state.VerifiedChains) > 0 {
		for _, certificate := range state.VerifiedChains[0] {
			described.Chain = append(described.Chain, certificate.Raw)
		}
	}
	return described
}

func (c *clientTLS) state() (tls.ConnectionState, error) {
	if c == nil {
		return tls.ConnectionState{}, nil
	}
	state := tls.ConnectionState{HandshakeComplete: true, Version: c.Version, CipherSuite: c.CipherSuite, ServerName: c.ServerName}
	for _, encoded := range c.Chain {
		certificate, err := x509.ParseCertificate(encoded)
		if err != nil {
			return tls.ConnectionState{}, err
		}
		state.PeerCertificates = append(state.PeerCertificates, certificate)
	}
	if len(state.PeerCertificates) > 0 {
		state.VerifiedChains = [][]*x509.Certificate{state.PeerCertificates}
	}
	return state, nil
}

func (i introduction) write(w io.Writer) error {
	encoded, err := json.Marshal(i)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(encoded))), encoded...))
	return err
}

// readIntroduction reads no byte past its end.
func readIntroduction(r io.Reader) (introduction, error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return introduction{}, err
	}
	if length > maxIntroductionBytes {
		return introduction{}, fmt.Errorf("an introduction of %d bytes is over the limit of %d", length, maxIntroductionBytes)
	}
	encoded := make([]byte, length)
	if _, err := io.ReadFull(r, encoded); err != nil {
		return introduction{}, err
	}
	var i introduction
	err := json.Unmarshal(encoded, &i)
	return i, err
}

// forwardedConn is a link from a follower that passes for the client's own connection.
type forwardedConn struct {
	net.Conn
	client introduction
	tls    tls.ConnectionState
	// follower ends when the node that has the client's socket says that it is stopping.
	follower context.Context
}

func (c *forwardedConn) Carrier() context.Context             { return c.follower }
func (c *forwardedConn) RemoteAddr() net.Addr                 { return c.client.Remote }
func (c *forwardedConn) LocalAddr() net.Addr                  { return c.client.Local }
func (c *forwardedConn) ConnectionState() tls.ConnectionState { return c.tls }
func (c *forwardedConn) Origin() (string, bool)               { return c.client.Origin, c.client.WebSocket }
func (c *forwardedConn) CloseWrite() error                    { return closeWrite(c.Conn) }

// NetConn lets a closing server cut the link without a farewell that a frozen follower would hold up.
func (c *forwardedConn) NetConn() net.Conn { return innermost(c.Conn) }

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// innermost returns the socket under any layers, whose Close never waits.
func innermost(conn net.Conn) net.Conn {
	for {
		layered, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = layered.NetConn()
	}
}
