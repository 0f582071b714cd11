package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// mayBeEmpty are the flags for which no text is a choice: an address that is
// off, a pattern that allows nothing, no description.
var mayBeEmpty = []string{
	"amqp-addr", "amqps-addr", "http-addr", "https-addr", "stream-addr", "stream-tls-addr", "ws-addr", "wss-addr",
	"configure", "write", "read", "description",
}

// refuseEmptyFlags keeps a script's unset variable from meaning the default,
// matching everything or turning a check off.
func refuseEmptyFlags(c *cli.Context) error {
	for _, flag := range c.Command.Flags {
		if name := flag.Names()[0]; c.IsSet(name) && isEmpty(c, name) && !slices.Contains(mayBeEmpty, name) {
			return fmt.Errorf("--%s is empty: give it a value, or leave it out", name)
		}
	}
	return nil
}

func isEmpty(c *cli.Context, flag string) bool {
	if repeated, ok := c.Generic(flag).(*texts); ok {
		return slices.Contains(*repeated, "")
	}
	return c.String(flag) == ""
}

// forgetEmptyVariables makes an empty one as if unset. It leaves the addresses
// that are then off, and the data directory, which must never be guessed.
func forgetEmptyVariables() {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		turnsOff := strings.HasSuffix(name, "_ADDR") && name != "RUNNEL_CLUSTER_ADDR"
		if value == "" && strings.HasPrefix(name, "RUNNEL_") && !turnsOff && name != "RUNNEL_DATA_DIR" {
			_ = os.Unsetenv(name) // the name is valid
		}
	}
}
