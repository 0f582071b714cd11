package manage

import (
	"cmp"
	"net"
	"slices"
	"strconv"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// connection is a session, as it was described at one moment.
type connection struct {
	session *broker.Session
	broker.ConnectionInfo
}

type connectionView struct {
	connectionDetails
	VHost            string `json:"vhost"`
	User             string `json:"user"`
	Node             string `json:"node"`
	State            string `json:"state"`
	Type             string `json:"type"`
	Protocol         string `json:"protocol"`
	Mechanism        string `json:"auth_mechanism"`
	TLS              bool   `json:"ssl"`
	Host             string `json:"host"`
	Port             int    `json:"port"`
	ConnectedAt      int64  `json:"connected_at"`
	ProvidedName     any    `json:"user_provided_name,omitempty"`
	ClientProperties table  `json:"client_properties"`
	Channels         int    `json:"channels"`
	ChannelMax       int    `json:"channel_max"`
	FrameMax         int    `json:"frame_max"`
	Heartbeat        int    `json:"timeout"`
	BytesReceived    int64  `json:"recv_oct"`
	BytesSent        int64  `json:"send_oct"`
}

type connectionDetails struct {
	Name     string `json:"name"`
	PeerHost string `json:"peer_host"`
	PeerPort int    `json:"peer_port"`
}

func (c connection) details() connectionDetails {
	host, port := splitAddress(c.RemoteAddress)
	return connectionDetails{c.Name, host, port}
}

func (s *server) describeConnection(c connection) connectionView {
	view := connectionView{
		connectionDetails: c.details(), VHost: c.session.VHost().Name(), User: c.session.User().Name, Node: s.node,
		State: "running", Type: "network", Protocol: "AMQP 0-9-1", Mechanism: c.Mechanism, TLS: c.TLS, ConnectedAt: c.ConnectedAt.UnixMilli(),
		ProvidedName: toJSON(c.ClientProperties["connection_name"]), ClientProperties: table(c.ClientProperties),
		Channels: len(c.Channels), ChannelMax: c.ChannelMax, FrameMax: c.FrameMax, Heartbeat: c.Heartbeat,
		BytesReceived: c.BytesReceived, BytesSent: c.BytesSent,
	}
	if c.Stream != nil {
		view.Protocol = "stream"
	}
	view.Host, view.Port = splitAddress(c.LocalAddress)
	if c.Blocked {
		view.State = "blocked"
	}
	return view
}

// splitAddress gives port 0 to what has none: a Unix socket or a pipe.
func splitAddress(address string) (host string, port int) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ = strconv.Atoi(digits)
	return cmp.Or(host, address), port
}

// watches reports whether the user may see a session: a monitor sees all, and others their own.
func (r *request) watches(s *broker.Session) bool {
	return monitors.includes(r.user) || s.User().Name == r.user.Name
}

// connections returns those that the user watches and the path selects, by vhost and name.
func (r *request) connections() (found []connection, err error) {
	var v *broker.VHost
	if _, named := r.path["vhost"]; named {
		v, err = r.vhost()
		if err != nil {
			return nil, err
		}
	}
	user, byUser := r.path["user"]
	name, byName := r.path["connection"]
	for _, s := range r.Broker.Sessions() {
		if !r.watches(s) || v != nil && s.VHost() != v || byUser && s.User().Name != user {
			continue
		}
		if info := s.Peer().Describe(); !byName || info.Name == name {
			found = append(found, connection{s, info})
		}
	}
	if byName && found == nil {
		return nil, refusal.NotFound.Errorf("no connection '%s'", name)
	}
	slices.SortFunc(found, func(x, y connection) int {
		return cmp.Or(cmp.Compare(x.session.VHost().Name(), y.session.VHost().Name()), cmp.Compare(x.Name, y.Name))
	})
	return found, nil
}

func (r *request) listConnections() error {
	found, err := r.connections()
	if err != nil {
		return err
	}
	found = slices.DeleteFunc(found, func(c connection) bool {
		provided, _ := c.ClientProperties["connection_name"].(string)
		library, _ := c.ClientProperties["product"].(string)
		return !r.searchFinds(c.Name, provided, library, c.session.User().Name)
	})
	name := func(c connection) string { return c.Name }
	return listing[connection, connectionView]{items: sequenceOf(found), name: name, describe: r.describeConnection}.answer(r)
}

func (r *request) getConnection() error {
	found, err := r.connections()
	if err != nil {
		return err
	}
	return r.show(r.describeConnection(found[0]))
}

// closeConnections needs an administrator for any but the user's own.
func (r *request) closeConnections() error {
	found, err := r.connections()
	if err != nil {
		return err
	}
	owner, named := r.path["user"]
	if !named {
		owner = found[0].session.User().Name
	}
	if err := administrators.admit(r.user); err != nil && owner != r.user.Name {
		return err
	}
	for _, c := range found {
		c.session.Peer().Evict(cmp.Or(r.Header.Get("X-Reason"), "Closed via management plugin by user '"+r.user.Name+"'"))
	}
	return r.done(nil)
}
