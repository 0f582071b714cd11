package manage

import (
	"net/http"
)

// preflightSeconds is how long a browser may remember that a route is open to its page.
const preflightSeconds = "600"

var crossOrigin http.CrossOriginProtection

var errOtherSite = &problem{
	status: http.StatusForbidden, Code: "forbidden",
	Reason: "requests from other sites are refused, unless their origin is allowed and they bring a token to a route that is open to tokens",
}

// fromOtherSite reports whether another site's page sent the request. A browser
// attaches a remembered login to those, which must not start even a GET: that
// may be a backup or a long scan.
func (r *request) fromOtherSite() bool {
	return crossOrigin.Check(&http.Request{Method: http.MethodPost, Header: r.Header, Host: r.Host, URL: r.URL}) != nil
}

// admitPage lets the page that sent the request read the answer, if its origin is allowed and the route is open to tokens.
func (r *request) admitPage(route endpoint) error {
	origin := r.Header.Get("Origin")
	if !route.audience.tokens || !r.Origins.Allow(origin) {
		return errOtherSite
	}
	r.response.Header().Set("Access-Control-Allow-Origin", origin)
	r.response.Header().Set("Vary", "Origin")
	return nil
}

// preflightMethod returns the method that a browser is asking about, or "" if this is an ordinary request.
func (r *request) preflightMethod() string {
	if r.Method != http.MethodOptions || r.Header.Get("Origin") == "" {
		return ""
	}
	return r.Header.Get("Access-Control-Request-Method")
}

// answerPreflight needs no login, as a browser sends none.
func (r *request) answerPreflight(method string) error {
	route, _ := r.findRoute(method) // One that is missing is open to nobody.
	if err := r.admitPage(route); err != nil {
		return err
	}
	header := r.response.Header()
	header.Set("Access-Control-Allow-Methods", method)
	header.Set("Access-Control-Allow-Headers", "Authorization, Content-Type")
	header.Set("Access-Control-Max-Age", preflightSeconds)
	return r.done(nil)
}
