package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/cluster"
	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/replica"
)

// secretVariable has no flag, which any user could read in the process list.
const secretVariable = "RUNNEL_CLUSTER_SECRET"

func clusterFlags() []cli.Flag {
	text := func(name, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, EnvVars: variable(name), Usage: usage}
	}
	return []cli.Flag{
		text("node", "run as the node of this `NAME` in --cluster"),
		text("cluster", "the cluster's 3 or 5 `NODES`, as a=HOST:PORT,b=HOST:PORT,c=HOST:PORT"),
		text("cluster-addr", "the `ADDRESS` to listen on for other nodes; by default, this node's entry in --cluster"),
		text("cluster-secret-file", "a `FILE` with the secret that all nodes share, unless it is in "+secretVariable),
	}
}

// membership is what the flags say of a node's place in a cluster.
type membership struct {
	name, secret, listenOn string
	members                map[string]string
}

// readMembership returns nil for a single server.
func readMembership(c *cli.Context) (*membership, error) {
	name, list := strings.TrimSpace(c.String("node")), c.String("cluster")
	switch {
	case name == "" && list == "" && c.String("cluster-addr") == "" && c.String("cluster-secret-file") == "":
		return nil, nil
	case name == "" || list == "":
		return nil, errors.New("a cluster's node needs both --node NAME and --cluster a=HOST:PORT,b=HOST:PORT,c=HOST:PORT")
	}
	members, err := parseMembers(list)
	if err != nil {
		return nil, fmt.Errorf("--cluster: %w", err)
	}
	if members[name] == "" {
		return nil, fmt.Errorf("--node %q is not one of the names in --cluster", name)
	}
	secret, err := readSecret(c.String("cluster-secret-file"))
	if err != nil {
		return nil, err
	}
	return &membership{name: name, secret: secret, members: members, listenOn: cmp.Or(c.String("cluster-addr"), members[name])}, nil
}

// maxNodeNameRunes is the length of the longest host name.
const maxNodeNameRunes = 253

var (
	// nodeName allows what host names and RabbitMQ's node names are made of. It leaves the
	// length out, since a counted repeat of these classes would slow the start of every command.
	nodeName     = regexp.MustCompile(`^[\pL\pN][\pL\pN_.@-]*$`)
	spacedEquals = regexp.MustCompile(`\s*=\s*`)
)

// parseMembers reads NAME=HOST:PORT entries, with commas or white space between them.
func parseMembers(list string) (map[string]string, error) {
	members, owners := map[string]string{}, map[string]string{}
	isSeparator := func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }
	for _, entry := range strings.FieldsFunc(spacedEquals.ReplaceAllString(list, "="), isSeparator) {
		name, address, _ := strings.Cut(entry, "=")
		host, port, err := net.SplitHostPort(address)
		number, _ := strconv.ParseUint(port, 10, 64)
		switch {
		case err != nil || host == "" || number == 0 || number > 65535:
			return nil, fmt.Errorf("%q is not NAME=HOST:PORT", entry)
		case net.ParseIP(host).IsUnspecified():
			return nil, fmt.Errorf("no other node can reach %s at %s; name its host here, and listen on every address with --cluster-addr", name, host)
		case !nodeName.MatchString(name) || utf8.RuneCountInString(name) > maxNodeNameRunes:
			return nil, fmt.Errorf("the name in %q must be letters, digits and any of _ . @ -", entry)
		case members[name] != "":
			return nil, fmt.Errorf("%s is listed twice", name)
		case owners[address] != "":
			return nil, fmt.Errorf("%s and %s both have the address %s", owners[address], name, address)
		}
		members[name], owners[address] = address, name
	}
	return members, nil
}

// readSecret drops white space and a byte order mark, so that a file and a variable with the same text agree.
func readSecret(file string) (string, error) {
	secret := os.Getenv(secretVariable)
	switch {
	case file != "" && secret != "":
		return "", fmt.Errorf("give either --cluster-secret-file or %s, not both", secretVariable)
	case file == "" && secret == "":
		return "", fmt.Errorf("a cluster needs a secret: set %s or --cluster-secret-file", secretVariable)
	case file != "":
		text, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("--cluster-secret-file: %w", err)
		}
		secret = string(text)
	}
	return strings.TrimSpace(strings.TrimPrefix(secret, "\ufeff")), nil
}

// open starts the node.
func (m *membership) open(store stream.Options, server amqp.Options) (*cluster.Node, error) {
	listener, err := net.Listen("tcp", m.listenOn)
	if err != nil {
		return nil, fmt.Errorf("cannot listen for other nodes on %s: %w; set --cluster-addr to another HOST:PORT", m.listenOn, rootCause(err))
	}
	return cluster.Open(cluster.Options{
		Replica: replica.Options{Name: m.name, Members: m.members, Secret: m.secret, Version: server.Version, Store: store, Listener: listener},
		Server:  server,
	})
}
