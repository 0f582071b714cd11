//go:build !unix

package transport

import "net"

// nonblockingWriter returns nil, since every write here may wait.
func nonblockingWriter(net.Conn) func([]byte) int { return nil }

// lowWaterSetter returns nil, since every arrival here is announced.
func lowWaterSetter(net.Conn) func(int) { return nil }
