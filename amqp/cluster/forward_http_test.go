package cluster_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp"
)

// watchedResponse notes how deadlines are used, since a real stall would take a minute.
type watchedResponse struct {
	*httptest.ResponseRecorder
	deadline time.Time
	// unlimited counts the writes that had no deadline of their own, and uncleared the deadlines that outlived theirs.
	unlimited, uncleared int
}

func (w *watchedResponse) SetWriteDeadline(at time.Time) error {
	if !at.IsZero() && !w.deadline.IsZero() {
		w.uncleared++
	}
	w.deadline = at
	return nil
}

func (w *watchedResponse) Write(data []byte) (int, error) {
	w.noteWrite()
	return w.ResponseRecorder.Write(data)
}

func (w *watchedResponse) Flush() {
	w.noteWrite()
	w.ResponseRecorder.Flush()
}

func (w *watchedResponse) noteWrite() {
	if left := time.Until(w.deadline); left <= 0 || left > time.Minute {
		w.unlimited++
	}
}

func TestAFollowerLimitsEachWriteToAnHTTPClient(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, amqp.Options{})
	follower := nodes.without(nodes.awaitLeader())[0]
	request := follower.request("GET", "/api/overview", "")
	request.RemoteAddr = "127.0.0.1:1"
	response := &watchedResponse{ResponseRecorder: httptest.NewRecorder()}
	follower.Handler().ServeHTTP(response, request)
	response.noteWrite() // net/http ends the response after the handler has returned
	equal(t, response.Code, http.StatusOK)
	equal(t, response.Flushed, true)
	equal(t, response.unlimited, 0)
	equal(t, response.uncleared, 0)
}
