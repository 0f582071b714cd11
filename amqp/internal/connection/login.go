package connection

import (
	"strings"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// mechanisms are the SASL mechanisms that credentials reads, best first.
const mechanisms = "PLAIN AMQPLAIN ANONYMOUS"

// offeredMechanisms adds EXTERNAL for a client whose certificate can be its login.
func (c *Connection) offeredMechanisms() string {
	if c.broker.Auth.AcceptsCertificate(c.terms.tls) {
		return mechanisms + " EXTERNAL"
	}
	return mechanisms
}

// start learns what the client can do and who it is, and returns credentials that are good.
func (c *Connection) start() (auth.Credentials, error) {
	started, err := exchangeMethods[*wire.ConnectionStartOk](c, &wire.ConnectionStart{
		VersionMinor: 9, ServerProperties: c.serverProperties(), Mechanisms: c.offeredMechanisms(), Locales: "en_US",
	})
	if err != nil {
		return auth.Credentials{}, err
	}
	capabilities, _ := started.ClientProperties["capabilities"].(wire.Table)
	c.terms.clientProperties, c.terms.mechanism = started.ClientProperties.Encode(), started.Mechanism
	c.terms.hearsCancel, _ = capabilities["consumer_cancel_notify"].(bool)
	c.terms.hearsBlocked, _ = capabilities["connection.blocked"].(bool)
	product, _ := argument.Text(started.ClientProperties["product"])
	c.terms.adjustsPrefetch = product == "py-amqp"
	shown := auth.Credentials{Remote: c.socket.RemoteAddr().String(), Origin: c.terms.origin, TLS: c.terms.tls}
	shown.ByCertificate = started.Mechanism == "EXTERNAL" && c.broker.Auth.AcceptsCertificate(c.terms.tls)
	if !shown.ByCertificate {
		shown.Name, shown.Password, err = credentials(started.Mechanism, started.Response)
	}
	if err == nil {
		_, err = c.logIn(shown)
	}
	// Other clients take the closing of the socket for a refused login.
	if hears, _ := capabilities["authentication_failure_close"].(bool); err != nil && !hears {
		return shown, brokenError{err}
	}
	return shown, err
}

func (c *Connection) logIn(shown auth.Credentials) (*auth.User, error) {
	user, err := c.broker.Auth.Login(c.alive, shown)
	if refusal.KindOf(err) == refusal.Forbidden {
		return nil, errLoginRefused(c.terms.mechanism, err.Error())
	}
	return user, err
}

// errLoginRefused begins as RabbitMQ's refusal does, since clients match that text.
func errLoginRefused(mechanism, cause string) error {
	return accessRefused.errorf("Login was refused using authentication mechanism %s. For details see the broker logfile. (%s)", mechanism, cause)
}

func credentials(mechanism, response string) (user, password string, err error) {
	switch mechanism {
	case "PLAIN":
		if parts := strings.SplitN(response, "\x00", 3); len(parts) == 3 {
			return parts[1], parts[2], nil
		}
	case "AMQPLAIN":
		table, _ := wire.DecodeTable([]byte(response))
		user, hasUser := argument.Text(table["LOGIN"])
		password, hasPassword := argument.Text(table["PASSWORD"])
		if hasUser && hasPassword {
			return user, password, nil
		}
	case "ANONYMOUS": // as in RabbitMQ, it allows nothing that typing the default login would not
		return auth.Guest, auth.Guest, nil
	default:
		return "", "", commandInvalid.errorf("unknown authentication mechanism '%.32s': use one of %s", mechanism, mechanisms)
	}
	return "", "", errLoginRefused(mechanism, "the response is not in the form that this mechanism takes")
}
