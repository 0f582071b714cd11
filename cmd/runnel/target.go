package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

const connectTimeout = 10 * time.Second

// withTargetFlags adds the flags that name a server. Every client command but bench
// takes all of them, so that a script can pass the same to each.
func withTargetFlags(flags ...cli.Flag) []cli.Flag {
	text := func(name, value, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, EnvVars: variable(name), Value: value, Usage: usage}
	}
	return append(flags,
		text("url", defaultURL, "the server's AMQP `URL`, or several with commas; RUNNEL_PASSWORD fills in a missing password"),
		text("http-url", "", "the server's HTTP `URL`, or several; by default, the hosts and login of --url"),
		text("vhost", "", "the `VHOST`; by default, that of --url"),
		text("tls-ca", "", "trust the authorities in this PEM `FILE`, instead of the system's"),
		text("tls-client-cert", "", "present the certificate in this PEM `FILE`"),
		text("tls-client-key", "", "its private key, a PEM `FILE`"),
	)
}

const defaultURL = "amqp://guest:guest@127.0.0.1:5672/"

// target is the server that a command works with, or the nodes of a cluster.
type target struct {
	// nodes has at least one entry. They are tried in order.
	nodes []targetNode
	// tls is nil if no flag asks for more than the defaults.
	tls *tls.Config
}

type targetNode struct {
	url *url.URL
	// uri is the same URL, with its defaults and the flags applied.
	uri amqp091.URI
}

func (n targetNode) address() string { return net.JoinHostPort(n.uri.Host, strconv.Itoa(n.uri.Port)) }

func readTarget(c *cli.Context) (target, error) {
	config, err := readClientTLS(c)
	if err != nil {
		return target{}, err
	}
	urls, err := parseURLs("url", c.String("url"), "amqp", config != nil)
	if err != nil {
		return target{}, err
	}
	t := target{tls: config}
	for _, parsed := range urls {
		uri, err := amqp091.ParseURI(parsed.String())
		if err != nil {
			return target{}, fmt.Errorf("--url: %w", err)
		}
		uri.Vhost = cmp.Or(c.String("vhost"), uri.Vhost)
		t.nodes = append(t.nodes, targetNode{url: parsed, uri: uri})
	}
	return t, nil
}

var (
	// nextURL finds where a whole URL follows another. A comma alone will not do, as a password or a vhost may hold one.
	nextURL = regexp.MustCompile(`[,;\s]+[a-zA-Z]+://`)
	// hostList finds the hosts in a URL: what follows the scheme and the login, up to the path.
	hostList = regexp.MustCompile(`^\s*(?:[a-zA-Z]+://)?(?:[^/?#]*@)?([^/?#]*)`)
)

// parseURLs reads whole URLs with commas between them. Each may also list
// several hosts, which then share its login and its path.
func parseURLs(flag, text, scheme string, secure bool) ([]*url.URL, error) {
	var all []*url.URL
	for _, whole := range splitURLs(text) {
		at := hostList.FindStringSubmatchIndex(whole)
		before, after := whole[:at[2]], whole[at[3]:]
		for host := range strings.SplitSeq(strings.Trim(whole[at[2]:at[3]], ", "), ",") {
			parsed, err := parseURL(flag, before+strings.TrimSpace(host)+after, scheme, secure)
			if err != nil {
				return nil, err
			}
			all = append(all, parsed)
		}
	}
	return all, nil
}

func splitURLs(text string) []string {
	var parts []string
	start := 0
	text = strings.TrimSpace(text)
	for _, at := range nextURL.FindAllStringIndex(text, -1) {
		parts = append(parts, strings.TrimLeft(text[start:at[0]], ",; \t\r\n"))
		start = at[0]
	}
	return append(parts, strings.TrimLeft(text[start:], ",; \t\r\n"))
}

// parseURL reads a URL of that scheme or its secure form; secure says which is
// meant if it has neither. Its errors never repeat the text, which may hold a password.
func parseURL(flag, text, scheme string, secure bool) (*url.URL, error) {
	text = strings.TrimSpace(text)
	switch {
	case strings.Contains(text, "://"):
	case secure:
		text = scheme + "s://" + text
	default:
		text = scheme + "://" + text
	}
	parsed, err := url.Parse(text)
	// An @ after the host is the end of a password that holds a /, a ? or a #.
	if err != nil || strings.TrimSuffix(parsed.Scheme, "s") != scheme || parsed.User == nil && strings.Contains(text, "@") {
		return nil, fmt.Errorf("--%s must be like %s[s]://USER:PASSWORD@HOST:PORT, with any of : / ? # %% in the login percent-encoded", flag, scheme)
	}
	if _, given := parsed.User.Password(); !given && parsed.User != nil {
		password, found := os.LookupEnv("RUNNEL_PASSWORD")
		if !found {
			return nil, fmt.Errorf("--%s has a user but no password: add one, or set RUNNEL_PASSWORD", flag)
		}
		parsed.User = url.UserPassword(parsed.User.Username(), password)
	}
	return parsed, nil
}

func readClientTLS(c *cli.Context) (config *tls.Config, err error) {
	authorities, cert, key := c.String("tls-ca"), c.String("tls-client-cert"), c.String("tls-client-key")
	if authorities == "" && cert == "" && key == "" {
		return nil, nil
	}
	config = &tls.Config{MinVersion: tls.VersionTLS12}
	if authorities != "" {
		config.RootCAs, err = readAuthorities(authorities)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
	}
	if cert != "" || key != "" {
		// One file may hold both.
		pair, err := tls.LoadX509KeyPair(cert, cmp.Or(key, cert))
		if err != nil {
			return nil, fmt.Errorf("--tls-client-cert and --tls-client-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// unreachable explains a failure to connect, and names the flag that may mend it.
func unreachable(address, flag string, err error) error {
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("the certificate of %s is signed by an unknown authority: name that with --tls-ca", address)
	}
	return fmt.Errorf("cannot reach %s: %w; check that the server is running, and --%s", address, rootCause(err), flag)
}
