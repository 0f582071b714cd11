// Package peer is the connections between a cluster's nodes: TLS 1.3 keyed by
// the shared secret, and the frames that go over it. It decides nothing.
package peer

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
	"net"
	"sync"
	"time"
)

// serverName is in the certificate that all of a cluster's nodes share.
const serverName = "runnel-peer"

// ErrSecret reports a peer that does not have this node's secret.
var ErrSecret = errors.New("it has another cluster secret")

// Network makes connections between nodes that have one secret.
type Network struct {
	config *tls.Config
	// buffers holds those of writes that are under way, so that idle connections have none.
	buffers sync.Pool
}

// NewNetwork derives a key from the secret. Both ends of a connection must
// prove that they have that key, before either sends anything else.
func NewNetwork(secret string) (*Network, error) {
	seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "runnel peer key 1", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		DNSNames:     []string{serverName},
		// It is valid whatever a node's clock says.
		NotBefore:   time.Date(1950, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:    time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(encoded)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	n := &Network{config: &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		Certificates:                []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: key, Leaf: certificate}},
		ServerName:                  serverName,
		RootCAs:                     trusted,
		ClientCAs:                   trusted,
		ClientAuth:                  tls.RequireAndVerifyClientCert,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}}
	n.buffers.New = func() any { return new([]byte) }
	return n, nil
}

// Client secures a connection that was dialled. If it fails it closes that.
func (n *Network) Client(ctx context.Context, raw net.Conn) (*Conn, error) {
	return n.handshake(ctx, raw, tls.Client)
}

// Server secures a connection that was accepted. If it fails it closes that.
func (n *Network) Server(ctx context.Context, raw net.Conn) (*Conn, error) {
	return n.handshake(ctx, raw, tls.Server)
}

func (n *Network) handshake(ctx context.Context, raw net.Conn, side func(net.Conn, *tls.Config) *tls.Conn) (*Conn, error) {
	s := &socket{Conn: raw, reader: raw, buffers: &n.buffers}
	secured := side(s, n.config)
	err := secured.HandshakeContext(ctx)
	if err == nil {
		return &Conn{Conn: secured, secured: secured, socket: s}, nil
	}
	_ = raw.Close()
	if unverified := new(tls.CertificateVerificationError); errors.As(err, &unverified) {
		return nil, ErrSecret
	}
	return nil, err
}
