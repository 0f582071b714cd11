//go:build !unix

package amqp

import "net"

// impatientWriter returns nil, since every write here may wait.
func impatientWriter(net.Conn) func([]byte) int { return nil }
