//go:build unix

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"syscall"
	"testing"
	"time"
)

// certify writes NAME.pem and NAME.key: a new certificate for loopback, which is its own authority.
func (s shell) certify(name string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(s.t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: rand.Text()},
		NotAfter:    time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(s.t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(s.t, err)
	s.write(name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	s.write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

// serveTLS returns a server, and a shell that reaches it only over TLS.
func (s shell) serveTLS(arguments ...string) (*testServer, shell) {
	s.certify("server")
	server := s.serve(append(arguments, "--amqps-addr", "127.0.0.1:0", "--https-addr", "127.0.0.1:0", "--tls-cert", "server.pem", "--tls-key", "server.key")...)
	return server, s.with("RUNNEL_URL=amqps://"+server.addresses["amqps"], "RUNNEL_HTTP_URL=https://"+server.addresses["https"])
}

func TestTLSReloads(t *testing.T) {
	t.Parallel()
	server, s := newShell(t).serveTLS()
	trusts := func(trusted, other string) {
		t.Helper()
		for _, command := range [][]string{{"stream", "create", "room"}, {"stream", "list"}} {
			s.run(append(command, "--tls-ca", trusted)...)
			s.refuses("--tls-ca", append(command, "--tls-ca", other)...)
		}
	}
	s.write("old.pem", s.read("server.pem"))
	s.certify("server")
	s.write("new.pem", s.read("server.pem"))
	trusts("old.pem", "new.pem")
	server.fill("room", "before\n")
	connected := s.start("tail", "room", "--from", "first", "--limit", "2", "--tls-ca", "old.pem")
	connected.expect("before")

	must(t, server.process.Process.Signal(syscall.SIGHUP))
	server.awaitLog("reloaded the TLS certificates")
	trusts("new.pem", "old.pem")

	s.write("server.pem", s.read("old.pem")) // which the key no longer matches
	must(t, server.process.Process.Signal(syscall.SIGHUP))
	server.awaitLog("keeping the old TLS certificates")
	trusts("new.pem", "old.pem")

	server.typing("after\n").run("publish", "room")
	connected.expect("after")
	connected.exits(0)
}

func TestTLSClientCertificates(t *testing.T) {
	t.Parallel()
	s := newShell(t).with("RUNNEL_TLS_CA=server.pem")
	s.certify("friend")
	s.certify("stranger")
	_, s = s.serveTLS("--tls-client-ca", "friend.pem")
	for _, command := range [][]string{{"stream", "create", "room"}, {"stream", "list"}} {
		s.run(append(command, "--tls-client-cert", "friend.pem", "--tls-client-key", "friend.key")...)
		s.refuses("cannot reach", append(command, "--tls-client-cert", "stranger.pem", "--tls-client-key", "stranger.key")...)
		s.refuses("cannot reach", command...)
	}
}

func TestHangUpWithoutTLSKeepsServing(t *testing.T) {
	s := startServer(t)
	must(t, s.process.Process.Signal(syscall.SIGHUP))
	s.awaitLog("ignoring SIGHUP: there are no TLS files to reload")
	s.run("stream", "create", "room")
}

func TestAnAddressWithNoSchemeUsesTLSIfAnythingElseDoes(t *testing.T) {
	t.Parallel()
	server, s := newShell(t).serveTLS()
	s.run("stream", "create", "room", "--url", server.addresses["amqps"], "--tls-ca", "server.pem")
	contains(t, s.run("stream", "list", "--http-url", server.addresses["https"], "--tls-ca", "server.pem"), "room")
	s.refuses("unknown authority", "stream", "list", "--http-url", server.addresses["https"])
}
