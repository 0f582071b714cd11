package main

import (
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/urfave/cli/v2"
)

// streamAdvertise returns what to advertise to clients of the stream protocol, without TLS and with it.
// With both listeners the port of --stream-advertise is the first one's, and TLS keeps the port that was reached.
func streamAdvertise(c *cli.Context) (plain, secure string, err error) {
	given := c.String("stream-advertise")
	if given == "" {
		return "", "", nil
	}
	host, digits, err := net.SplitHostPort(given)
	port, badPort := strconv.ParseUint(digits, 10, 16)
	switch {
	case err != nil || badPort != nil || host == "" || port == 0:
		return "", "", fmt.Errorf("--stream-advertise %q is not HOST:PORT, such as runnel.example.com:5552", given)
	case c.String("stream-addr") == "" && c.String("stream-tls-addr") == "":
		return "", "", errors.New("--stream-advertise was given, but no address uses it: add --stream-addr or --stream-tls-addr")
	case c.String("stream-addr") == "":
		return given, given, nil
	}
	return given, host, nil
}
