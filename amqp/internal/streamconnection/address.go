package streamconnection

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// Address is where clients connect. Either part may be zero.
type Address struct {
	Host string
	Port uint16
}

// ParseAddress reads HOST:PORT, HOST, :PORT or nothing.
func ParseAddress(text string) (Address, error) {
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		host, digits = strings.Trim(text, "[]"), ""
	}
	port, err := strconv.ParseUint(cmp.Or(digits, "0"), 10, 16)
	if err != nil || strings.ContainsAny(host, "/ ") || strings.Contains(host, ":") && net.ParseIP(host) == nil {
		return Address{}, fmt.Errorf("cannot advertise %q: give HOST:PORT", text)
	}
	return Address{host, uint16(port)}, nil
}

// advertised is the address of the node that the client reached. Clients compare
// that of Open with that of Metadata, and connect again until the two agree.
func (c *Connection) advertised() Address {
	given := c.options.Advertise
	reached, _ := ParseAddress(c.socket.LocalAddr().String()) // a pipe has no address
	if secured := c.terms.tls; secured != nil {
		// The certificate may be good only for the name that the client asked for.
		reached.Host = cmp.Or(secured.ServerName, reached.Host)
	}
	return Address{cmp.Or(given.Host, reached.Host), cmp.Or(given.Port, reached.Port)}
}
