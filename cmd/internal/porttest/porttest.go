// Package porttest gives tests an address at which a server can start later, or again.
package porttest

import (
	"net"
	"testing"
)

// Reserve returns a loopback address at which nothing listens. Until the test ends, the
// system gives its port only to a listener that names it, since a connection stays open there.
func Reserve(t testing.TB) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer func() { check(listener.Close()) }()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	check(err)
	t.Cleanup(func() { _ = dialled.Close() })
	accepted, err := listener.Accept()
	check(err)
	t.Cleanup(func() { _ = accepted.Close() })
	return listener.Addr().String()
}
