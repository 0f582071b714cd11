package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
)

const (
	// maxRefusalBytes is as much of an error's body as is worth reading.
	maxRefusalBytes = 16 << 10
	// readyTimeout is how long one of several addresses may take to say that it is ready.
	readyTimeout = 3 * time.Second
)

// api is a client of the HTTP address, for the length of one command.
type api struct {
	ctx    context.Context
	client *http.Client
	// base is the address in use, and spares are those to try if it cannot be reached.
	base   apiAddress
	spares []apiAddress
	// chosen is set once a ready address has been looked for.
	chosen bool
	vhost  string
}

type apiAddress struct {
	// URL has no login and no final slash.
	*url.URL
	login *url.Userinfo
}

// withAPI makes a command's action of a function that needs the HTTP address.
func withAPI(action func(*cli.Context, *api) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		t, err := readTarget(c)
		if err != nil {
			return err
		}
		addresses, err := t.apiAddresses(c.String("http-url"))
		if err != nil {
			return err
		}
		a := &api{ctx: c.Context, base: addresses[0], spares: addresses[1:], vhost: t.nodes[0].uri.Vhost}
		a.client = &http.Client{
			Transport: &http.Transport{
				Proxy:               http.ProxyFromEnvironment,
				DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
				TLSClientConfig:     t.tls,
				TLSHandshakeTimeout: connectTimeout,
			},
			// A redirect would turn a change into a GET, which would seem to succeed.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
		return action(c, a)
	}
}

func (t target) apiAddresses(given string) ([]apiAddress, error) {
	urls, err := t.httpURLs(given)
	if err != nil {
		return nil, err
	}
	first := t.nodes[0].uri
	var addresses []apiAddress
	for _, base := range urls {
		login := cmp.Or(base.User, url.UserPassword(first.Username, first.Password))
		base.User, base.RawQuery, base.Fragment = nil, "", ""
		base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/api")
		addresses = append(addresses, apiAddress{base, login})
	}
	return addresses, nil
}

// httpURLs infers a missing HTTP address only from a standard AMQP port. With
// any other, the standard HTTP port is likely to be another server's.
func (t target) httpURLs(given string) ([]*url.URL, error) {
	if given != "" {
		return parseURLs("http-url", given, "http", t.tls != nil || t.nodes[0].uri.Scheme == "amqps")
	}
	var urls []*url.URL
	for _, node := range t.nodes {
		switch uri := node.uri; {
		case uri.Scheme == "amqp" && uri.Port == 5672:
			urls = append(urls, &url.URL{Scheme: "http", Host: net.JoinHostPort(uri.Host, "15672")})
		case uri.Scheme == "amqps" && uri.Port == 5671:
			urls = append(urls, &url.URL{Scheme: "https", Host: net.JoinHostPort(uri.Host, "15671")})
		}
	}
	if len(urls) == 0 {
		return nil, errors.New("this command uses the server's HTTP address: give it with --http-url or RUNNEL_HTTP_URL")
	}
	return urls, nil
}

// route is a path under /api, from segments that may hold any character.
func route(segments ...string) string {
	path := "/api"
	for _, segment := range segments {
		if segment == "." || segment == ".." {
			path += "/" + strings.Repeat("%2E", len(segment))
		} else {
			path += "/" + url.PathEscape(segment)
		}
	}
	return path
}

// apiError is an answer that is not a success.
type apiError struct {
	status int
	reason string
}

func (e *apiError) Error() string { return e.reason }

func isNotFound(err error) bool {
	refusal, ok := errors.AsType[*apiError](err)
	return ok && refusal.status == http.StatusNotFound
}

// preferReady puts first the first address that is ready, if there is a choice. It does so only once.
func (a *api) preferReady() {
	if a.chosen || len(a.spares) == 0 {
		return
	}
	a.chosen = true
	addresses := append([]apiAddress{a.base}, a.spares...)
	index := slices.IndexFunc(addresses, a.isReady)
	if index > 0 {
		a.base = addresses[index]
		a.spares = slices.Delete(addresses, index, index+1)
	}
}

func (a *api) isReady(address apiAddress) bool {
	ctx, cancel := context.WithTimeout(a.ctx, readyTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String()+"/readyz", nil)
	if err != nil {
		return false
	}
	request.Close = true // so that the request that follows dials, and can move on if that fails
	response, err := a.client.Do(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// send moves on to the next address only if it could not connect, so no change is made twice.
func (a *api) send(method, path string, body []byte) (*http.Response, error) {
	// A probe is outside the API, and must not pass over the node that it is to judge.
	if strings.HasPrefix(path, route()) {
		a.preferReady()
	}
	for {
		request, err := http.NewRequestWithContext(a.ctx, method, a.base.String()+path, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		password, _ := a.base.login.Password()
		request.SetBasicAuth(a.base.login.Username(), password)
		request.Header.Set("Content-Type", "application/json")
		response, err := a.client.Do(request)
		if err == nil {
			return response, nil
		}
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != "dial" || len(a.spares) == 0 {
			return nil, cmp.Or(context.Cause(a.ctx), unreachable(a.base.String(), "http-url", err))
		}
		a.base, a.spares = a.spares[0], a.spares[1:]
	}
}

// open makes a request, and returns the body of a successful answer.
func (a *api) open(method, path string, body []byte) (io.ReadCloser, error) {
	response, err := a.send(method, path, body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	var refusal struct{ Reason, Detail string }
	if json.NewDecoder(io.LimitReader(response.Body, maxRefusalBytes)).Decode(&refusal) != nil || refusal.Reason == "" {
		refusal.Reason = fmt.Sprintf("%s answered %s: check --http-url", a.base, response.Status)
	} else if response.StatusCode == http.StatusUnauthorized {
		refusal.Reason = fmt.Sprintf("%s refused %q: %s", a.base, a.base.login.Username(), refusal.Reason)
	}
	return nil, &apiError{response.StatusCode, cmp.Or(refusal.Detail, refusal.Reason)}
}

// change makes a request whose answer says nothing more than that it worked.
func (a *api) change(method, path string, fields map[string]any) (err error) {
	var body []byte
	if fields != nil {
		body, err = json.Marshal(fields)
		if err != nil {
			return err
		}
	}
	reply, err := a.open(method, path, body)
	if err != nil {
		return err
	}
	return reply.Close()
}

func get[Reply any](a *api, path string) (Reply, error) {
	return call[Reply](a, http.MethodGet, path, nil)
}

func call[Reply any](a *api, method, path string, request []byte) (reply Reply, err error) {
	body, err := a.open(method, path, request)
	if err != nil {
		return reply, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(body).Decode(&reply); err != nil {
		return reply, fmt.Errorf("reading the answer of %s: %w", a.base, err)
	}
	return reply, nil
}

// answer is an object from the server: the fields that a command reads, and
// all that was sent, for --json to pass on.
type answer[Fields any] struct {
	fields Fields
	whole  json.RawMessage
}

func (a *answer[Fields]) UnmarshalJSON(text []byte) error {
	a.whole = bytes.Clone(text)
	return json.Unmarshal(text, &a.fields)
}

func (a answer[Fields]) MarshalJSON() ([]byte, error) { return a.whole, nil }

// settings are the arguments of a stream or a group.
type settings map[string]json.RawMessage

func (s settings) String() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		pairs = append(pairs, name+"="+s.text(name))
	}
	return cmp.Or(strings.Join(pairs, ", "), "-")
}

// text shows one argument, and is empty if that is absent.
func (s settings) text(name string) (text string) {
	if err := json.Unmarshal(s[name], &text); err != nil {
		return string(s[name])
	}
	return text
}
