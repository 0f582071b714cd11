package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// There is no limit on a whole request: a backup takes as long as it takes.
const (
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 128 << 10 // the longest SQL condition, escaped, with room to spare
)

// webServer is an HTTP server whose Close waits for its handlers, so that none
// outlives the store.
type webServer struct {
	server *http.Server
	cancel context.CancelFunc
	// handling is held, shared, by each request, and for good by Close.
	handling sync.RWMutex
}

func newWebServer(handler http.Handler, logger *slog.Logger) *webServer {
	ctx, cancel := context.WithCancel(context.Background())
	s := &webServer{cancel: cancel}
	s.server = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !s.handling.TryRLock() {
				panic(http.ErrAbortHandler)
			}
			defer s.handling.RUnlock()
			handler.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	return s
}

// Serve returns nil after Close.
func (s *webServer) Serve(listener net.Listener) error {
	if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close cancels the requests under way, and waits for them to end.
func (s *webServer) Close() {
	_ = s.server.Close() // it fails only for a listener that is closed already
	s.cancel()
	s.handling.Lock()
}
