package main

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

// startUnready stands for a node that runs but cannot serve. It counts the requests other than for /readyz.
func startUnready(t *testing.T) (url string, requests *atomic.Int64) {
	requests = new(atomic.Int64)
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/readyz" {
			requests.Add(1)
		}
		http.Error(w, `{"reason": "there is no leader"}`, http.StatusServiceUnavailable)
	}))
	t.Cleanup(node.Close)
	return node.URL, requests
}

func TestACommandPassesOverNodesThatCannotServe(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "log")
	unready, requests := startUnready(t)
	several := s.with("RUNNEL_HTTP_URL=" + unready + ",http://" + s.addresses["http"])
	several.run("vhost", "add", "chat")
	contains(t, s.run("vhost", "list"), "chat")
	equal(t, requests.Load(), 0)
	several.refuses("there is no leader", "probe", "ready")

	frozen := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			<-r.Context().Done()
		}
	}))
	defer frozen.Close()
	contains(t, s.with("RUNNEL_HTTP_URL="+frozen.URL+",http://"+s.addresses["http"]).run("stream", "list"), "log")
}

func TestWithNoNodeReadyAChangeGoesOnceToTheFirst(t *testing.T) {
	t.Parallel()
	first, toFirst := startUnready(t)
	second, toSecond := startUnready(t)
	newShell(t).with("RUNNEL_HTTP_URL="+first+","+second).refuses("there is no leader", "cluster", "remove", "c")
	equal(t, toFirst.Load(), 1)
	equal(t, toSecond.Load(), 0)
}
