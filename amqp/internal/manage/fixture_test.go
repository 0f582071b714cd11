package manage_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	client "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/stream"
)

// epoch is where a fixture's clock starts. It moves only when a test moves it.
var epoch = time.Date(2025, 1, 31, 8, 0, 0, 0, time.UTC)

const (
	streamBody = `{"durable": true, "arguments": {"x-queue-type": "stream"}}`
	// patience only keeps a broken test from hanging.
	patience = time.Minute
)

// fixture is a server on loopback, and a user who calls it.
type fixture struct {
	*site
	t              testing.TB
	user, password string
}

type site struct {
	storeOptions stream.Options
	options      amqp.Options
	elapsed      atomic.Int64

	store   *stream.Store
	server  *amqp.Server
	web     *httptest.Server
	address string
	stop    func()
}

func start(t testing.TB, configure ...func(*site)) fixture {
	s := &site{storeOptions: stream.Options{Dir: "/data", FS: vfs.NewMem()}}
	s.storeOptions.Now = func() time.Time { return epoch.Add(time.Duration(s.elapsed.Load())) }
	for _, each := range configure {
		each(s)
	}
	f := fixture{s, t, "guest", "guest"}
	f.open()
	return f
}

func (f fixture) open() {
	var err error
	f.store, err = stream.Open(f.storeOptions)
	check(f.t, err)
	check(f.t, amqptest.Seed(f.store))
	server, err := amqp.NewServer(f.store, f.options)
	check(f.t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(f.t, err)
	served := make(chan error)
	go func() { served <- server.Serve(listener) }()
	f.server = server
	f.web, f.address = httptest.NewServer(server.Handler()), listener.Addr().String()
	f.stop = sync.OnceFunc(func() {
		f.web.Close()
		check(f.t, cmp.Or(server.Close(), <-served, f.store.Close()))
	})
	f.t.Cleanup(f.stop)
}

func (f fixture) restart() {
	f.stop()
	f.open()
}

func (f fixture) advance(by time.Duration) { f.elapsed.Add(int64(by)) }

func (f fixture) as(user, password string) fixture { return fixture{f.site, f.t, user, password} }

// addUser gives them, unless there are none, the three patterns in the vhost /.
func (f fixture) addUser(name, tags string, patterns ...string) fixture {
	f.t.Helper()
	sum := sha256.Sum256([]byte("saltsecret")) // bcrypt would take most of the tests' time
	hash := base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))
	f.want(201, "PUT /api/users/"+name, fmt.Sprintf(`{"password_hash": %q, "tags": %q}`, hash, tags))
	if patterns != nil {
		f.want(201, "PUT /api/permissions/%2F/"+name, fmt.Sprintf(`{"configure": %q, "write": %q, "read": %q}`, patterns[0], patterns[1], patterns[2]))
	}
	return f.as(name, "secret")
}

// request takes a method and a path, with a space between them.
func (f fixture) request(line, body string) *http.Request {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(f.t.Context(), method, f.web.URL+path, strings.NewReader(body))
	check(f.t, err)
	if f.user != "" {
		request.SetBasicAuth(f.user, f.password)
	}
	return request
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (f fixture) send(request *http.Request) answer {
	f.t.Helper()
	response, err := f.web.Client().Do(request)
	check(f.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(f.t, err)
	return answer{response.StatusCode, response.Header, string(body)}
}

func (f fixture) want(status int, line string, body ...string) answer {
	f.t.Helper()
	got := f.send(f.request(line, strings.Join(body, "")))
	if got.status != status {
		f.t.Fatalf("%s as %q: got %d %.300s, want %d", line, f.user, got.status, got.body, status)
	}
	return got
}

// refused wants a status, and a reason that has the phrase.
func (f fixture) refused(status int, phrase, line string, body ...string) {
	f.t.Helper()
	problem := decode[struct{ Error, Reason string }](f.t, f.want(status, line, body...).body)
	if problem.Error == "" || !strings.Contains(problem.Reason, phrase) {
		f.t.Errorf("%s: got %+v, want a reason with %q", line, problem, phrase)
	}
}

// shows wants a GET to answer with the JSON, though its objects may have more fields.
func (f fixture) shows(path, want string) {
	f.t.Helper()
	wantJSON(f.t, f.want(200, "GET "+path).body, want)
}

func wantJSON(t testing.TB, got, want string) {
	t.Helper()
	if !includes(decode[any](t, got), decode[any](t, want)) {
		t.Errorf("got %.2000s\nwant at least %s", got, want)
	}
}

func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, ok := got.(map[string]any)
		for name, value := range want {
			field, present := fields[name]
			ok = ok && present && includes(field, value)
		}
		return ok
	case []any:
		elements, ok := got.([]any)
		ok = ok && len(elements) == len(want)
		for index, value := range want {
			ok = ok && includes(elements[index], value)
		}
		return ok
	}
	return got == want
}

func decode[Value any](t testing.TB, text string) (value Value) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	if err != nil || !json.Valid([]byte(text)) {
		t.Fatalf("not the JSON of a %T: %.300s", value, text)
	}
	return value
}

func (f fixture) dial(vhost string) (*client.Connection, error) {
	address := url.URL{Scheme: "amqp", User: url.UserPassword(f.user, f.password), Host: f.address}
	connection, err := client.DialConfig(address.String(), client.Config{Vhost: vhost, Properties: client.Table{"connection_name": "<b>" + f.user}})
	if err == nil {
		f.t.Cleanup(func() { connection.Close() })
	}
	return connection, err
}

// channel is in confirm mode, on a connection of its own to the vhost /.
func (f fixture) channel() *client.Channel {
	f.t.Helper()
	connection, err := f.dial("/")
	check(f.t, err)
	channel, err := connection.Channel()
	check(f.t, err)
	check(f.t, cmp.Or(channel.Confirm(false), channel.Qos(10, 0, false)))
	return channel
}

// publish returns once the messages are confirmed.
func publish(t testing.TB, channel *client.Channel, queue string, messages ...client.Publishing) {
	t.Helper()
	var last *client.DeferredConfirmation
	for _, message := range messages {
		var err error
		last, err = channel.PublishWithDeferredConfirm("", queue, false, false, message)
		check(t, err)
	}
	equal(t, last.Wait(), true)
}

func filler(count, size int) []client.Publishing {
	messages := make([]client.Publishing, count)
	body := bytes.Repeat([]byte("x"), size)
	for index := range messages {
		messages[index].Body = body
	}
	return messages
}

func receive[Value any](t testing.TB, from <-chan Value) Value {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value any](t testing.TB, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %.500s, want %.500s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in %.1000s", phrase, text)
		}
	}
}
