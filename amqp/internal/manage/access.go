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
	// tokens admits every token, whatever its tags, and from the pages of allowed origins too.
	tokens bool
	// refusal is how RabbitMQ turns others away.
	refusal string
}

var (
	anyone         = audience{public: true}
	managers       = audience{tags: []string{auth.Management, auth.PolicyMaker, auth.Monitoring, auth.Administrator}, refusal: "Not management user"}
	readers        = audience{tags: managers.tags, tokens: true, refusal: managers.refusal}
	policyMakers   = audience{tags: []string{auth.PolicyMaker, auth.Administrator}, refusal: "User not authorised to access object"}
	monitors       = audience{tags: []string{auth.Monitoring, auth.Administrator}, refusal: "Not monitor user"}
	administrators = audience{tags: []string{auth.Administrator}, refusal: "Not administrator user"}
)

func (a audience) includes(user *auth.User) bool {
	return user.HasTag(a.tags...) || a.tokens && user.Token != nil
}

func (a audience) admit(user *auth.User) error {
	if a.includes(user) {
		return nil
	}
	return refusal.Forbidden.Errorf("%s: '%s' needs the tag %s", a.refusal, user.Name, strings.Join(a.tags, " or "))
}

// login sets r.user. The route is the zero one if there is none.
func (r *request) login(route endpoint) (err error) {
	shown, given := r.credentials()
	bearer, fromPage := shown.Bearer, r.fromOtherSite()
	if fromPage {
		if err := r.admitPage(route); err != nil {
			return err
		}
		shown.Bearer = true
	}
	if given {
		r.user, err = r.logins.Login(r.Context(), shown)
	}
	switch {
	case fromPage && !bearer && (!given || err != nil):
		return errOtherSite
	case !given:
		return loginRefused("log in with basic authentication")
	case err != nil && bearer: // A challenge for a password would make a browser ask its user for one.
		return &problem{status: http.StatusUnauthorized, Code: "not_authorized", Reason: err.Error(), header: [2]string{"WWW-Authenticate", `Bearer error="invalid_token"`}}
	case err != nil:
		// A node that is joining or healing has no copy of the users to go by.
		if status := r.cluster.Status(); !status.Votes {
			return unavailable("this node cannot check logins: " + status.Waiting)
		}
		return loginRefused(err.Error())
	}
	// Any site can point its own name at 127.0.0.1, and knows guest's password.
	// A proxy on this machine makes strangers look local in the same way.
	if r.user.LoopbackOnly() && !namesNoOtherSite(r.Host) {
		return loginRefused("login refused: guest may log in only at localhost or an IP address")
	}
	return nil
}

func (r *request) credentials() (shown auth.Credentials, given bool) {
	shown.Remote = r.RemoteAddr
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		shown.Password, shown.Bearer = strings.TrimSpace(token), true
		return shown, true
	}
	shown.Name, shown.Password, given = r.BasicAuth()
	return shown, given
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
	name := r.path["vhost"]
	v, err := r.Broker.VHost(name)
	// A token without a tag does not even learn which vhosts exist.
	if err == nil && !r.sees(v) || !managers.includes(r.user) && !r.user.MayOpen(name) {
		return nil, refusal.Forbidden.Errorf("access to vhost '%s' refused for user '%s'", name, r.user.Name)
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
	session, err := r.Broker.Open(r.user, v.Name(), nil)
	if _, ofGroup := r.path["group"]; err == nil && ofGroup {
		err = session.MayUseGroups(r.path["name"])
	}
	return session, err
}
