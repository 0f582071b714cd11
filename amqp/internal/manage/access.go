package manage

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// audience is who may use a route.
type audience struct {
	public bool
	// tags are those of which a user needs one.
	tags []string
	// refusal is how RabbitMQ turns others away.
	refusal string
}

var (
	anyone         = audience{public: true}
	managers       = audience{tags: []string{auth.Management, auth.PolicyMaker, auth.Monitoring, auth.Administrator}, refusal: "Not management user"}
	policyMakers   = audience{tags: []string{auth.PolicyMaker, auth.Administrator}, refusal: "User not authorised to access object"}
	monitors       = audience{tags: []string{auth.Monitoring, auth.Administrator}, refusal: "Not monitor user"}
	administrators = audience{tags: []string{auth.Administrator}, refusal: "Not administrator user"}
)

func (a audience) includes(user *auth.User) bool { return user.HasTag(a.tags...) }

func (a audience) admit(user *auth.User) error {
	if a.includes(user) {
		return nil
	}
	return refusal.Forbidden.Errorf("%s: '%s' needs the tag %s", a.refusal, user.Name, strings.Join(a.tags, " or "))
}

var crossOrigin http.CrossOriginProtection

// login sets r.user.
func (r *request) login() (err error) {
	// A browser attaches a remembered login to another site's requests. That must
	// not start even a GET, which may be a backup or a long scan.
	if crossOrigin.Check(&http.Request{Method: http.MethodPost, Header: r.Header, Host: r.Host, URL: r.URL}) != nil {
		return &problem{status: http.StatusForbidden, Code: "forbidden", Reason: "requests from other sites are refused"}
	}
	name, password, given := r.BasicAuth()
	if !given {
		return loginRefused("log in with basic authentication")
	}
	r.user, err = r.Broker.Auth.Login(r.Context(), auth.Credentials{Name: name, Password: password, Remote: r.RemoteAddr})
	if err != nil {
		return loginRefused(err.Error())
	}
	// Any site can point its own name at 127.0.0.1, and knows guest's password.
	// A proxy on this machine makes strangers look local in the same way.
	if r.user.LoopbackOnly() && !namesNoOtherSite(r.Host) {
		return loginRefused("login refused: guest may log in only at localhost or an IP address")
	}
	return nil
}

func loginRefused(reason string) error {
	return &problem{
		status: http.StatusUnauthorized, Code: "not_authorized", Reason: reason,
		header: [2]string{"WWW-Authenticate", `Basic realm="Runnel", charset="UTF-8"`},
	}
}

func namesNoOtherSite(hostAndPort string) bool {
	host := strings.ToLower((&url.URL{Host: hostAndPort}).Hostname())
	_, err := netip.ParseAddr(host)
	return err == nil || host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// sees reports whether the user may list what is in a vhost.
func (r *request) sees(v *broker.VHost) bool {
	return administrators.includes(r.user) || r.user.MayOpen(v.Name())
}

// vhost returns the vhost in the path, if the user sees it.
func (r *request) vhost() (*broker.VHost, error) {
	v, err := r.Broker.VHost(r.path["vhost"])
	if err == nil && !r.sees(v) {
		return nil, refusal.Forbidden.Errorf("access to vhost '%s' refused for user '%s'", v.Name(), r.user.Name)
	}
	return v, err
}

// vhosts returns the vhost in the path or, if the route has none, all that the user sees.
func (r *request) vhosts() ([]*broker.VHost, error) {
	if _, named := r.path["vhost"]; named {
		v, err := r.vhost()
		return []*broker.VHost{v}, err
	}
	return slices.DeleteFunc(r.Broker.VHosts(), func(v *broker.VHost) bool { return !r.sees(v) }), nil
}

// gather joins what those vhosts hold.
func gather[Item any](r *request, holdings func(*broker.VHost) []Item) (all []Item, err error) {
	vhosts, err := r.vhosts()
	if err != nil {
		return nil, err
	}
	for _, v := range vhosts {
		all = append(all, holdings(v)...)
	}
	return all, nil
}

// session acts in the path's vhost with the permissions that the user has over AMQP.
func (r *request) session() (*broker.Session, error) {
	v, err := r.vhost()
	if err != nil {
		return nil, err
	}
	return r.Broker.Open(r.user, v.Name(), nil)
}
