package amqp_test

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

// actor is a client with queues of its own, and a model of them that outlives the server.
// In a cluster any call may be its life's last, so it notes an attempt before it makes it.
type actor interface {
	// check declares the queues, and holds them to the model. Nothing takes time
	// meanwhile, so what has not come in a nanosecond is not there.
	check(*life)
	step(*life)
}

// life is what an actor has from a start of the server to the next cut, or for one connection to a cluster.
type life struct {
	referee
	t       testing.TB
	random  *rand.Rand
	server  service
	channel *amqptest.Channel
	// replicated is set in a cluster, where a leader's clock may be out by as much as skew, either way.
	replicated bool
	skew       time.Duration
}

// referee knows what has been done to the servers, and so which of their words count.
type referee interface {
	// on reports whether the life lasts.
	on() bool
	// promised reports whether what a client has just been told binds the next life.
	promised() bool
	// calmSince reports whether the server has been free to work at its full speed.
	calmSince(time.Time) bool
	// require records a broken promise.
	require(kept bool, format string, arguments ...any) bool
	// expect is require for a success, which a cluster that is disturbed does not owe. Its life then ends.
	expect(happened bool, format string, arguments ...any) bool
}

// service is the ways into a server.
type service interface {
	Channel() *amqptest.Channel
	Stream() *amqptest.StreamClient
	Handler() http.Handler
}

type singleServer struct{ *amqptest.Server }

func (s singleServer) Handler() http.Handler { return s.AMQP.Handler() }

// askAsGuest makes a request of the HTTP API.
func askAsGuest(handler http.Handler, method, path, body string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body)), httptest.NewRecorder()
	request.RemoteAddr = "127.0.0.1:1"
	request.SetBasicAuth("guest", "guest")
	handler.ServeHTTP(response, request)
	return response
}

// call makes a request, and decodes its answer. It reports false for a 404, and must otherwise succeed.
func call[Answer any](l *life, method, path, body string) (answer Answer, found bool) {
	response := askAsGuest(l.server.Handler(), method, path, body)
	if response.Code == http.StatusNotFound {
		return answer, false
	}
	if l.expect(response.Code/100 == 2, "%s %s: %d %s", method, path, response.Code, response.Body) && response.Body.Len() > 0 {
		amqptest.Check(l.t, json.Unmarshal(response.Body.Bytes(), &answer))
	}
	return answer, true
}

// exists reports whether there is such a queue or stream.
func (l *life) exists(name string) bool {
	_, found := call[struct{}](l, http.MethodGet, "/api/queues/%2F/"+name, "")
	return found
}
