package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"

	"github.com/urfave/cli/v2"
)

// certificates are the server's TLS files, as last read without fault.
type certificates struct {
	certFile, keyFile, clientCAFile string
	current                         atomic.Pointer[tls.Config]
}

func loadCertificates(c *cli.Context) (*certificates, error) {
	files := &certificates{certFile: c.String("tls-cert"), keyFile: c.String("tls-key"), clientCAFile: c.String("tls-client-ca")}
	switch wanted := c.String("amqps-addr") != "" || c.String("https-addr") != "" || c.String("wss-addr") != "" || c.String("stream-tls-addr") != ""; {
	case wanted && (files.certFile == "" || files.keyFile == ""):
		return nil, errors.New("--amqps-addr, --stream-tls-addr, --wss-addr and --https-addr need both --tls-cert and --tls-key")
	case wanted:
		return files, files.read()
	case files.certFile != "" || files.keyFile != "" || files.clientCAFile != "":
		// Serving in the clear would let an operator believe otherwise.
		return nil, errors.New("TLS files were given, but no address uses them: add --amqps-addr, --stream-tls-addr, --wss-addr or --https-addr")
	}
	return files, nil
}

func (c *certificates) read() error {
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("--tls-cert %s and --tls-key %s: %w", c.certFile, c.keyFile, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if c.clientCAFile != "" {
		config.ClientCAs, err = readAuthorities(c.clientCAFile)
		if err != nil {
			return fmt.Errorf("--tls-client-ca: %w", err)
		}
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	c.current.Store(config)
	return nil
}

// reload affects new connections only.
func (c *certificates) reload(logger *slog.Logger) {
	if c.current.Load() == nil {
		logger.Info("ignoring SIGHUP: there are no TLS files to reload")
	} else if err := c.read(); err != nil {
		logger.Error("keeping the old TLS certificates", "error", err)
	} else {
		logger.Info("reloaded the TLS certificates", "expires", c.current.Load().Certificates[0].Leaf.NotAfter)
	}
}

// config gives each handshake the files as they were last read.
func (c *certificates) config() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return c.current.Load(), nil }}
}

func readAuthorities(file string) (*x509.CertPool, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return pool, nil
}
