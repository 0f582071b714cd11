package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp/cluster"
)

func serveCommand() *cli.Command {
	return &cli.Command{
		Name:  "serve",
		Usage: "run the server",
		Description: "A new data directory gets the user guest, who can log in from loopback only, or else\n" +
			"the administrator named by RUNNEL_DEFAULT_USER and RUNNEL_DEFAULT_PASS.\n" +
			"SIGTERM and SIGINT stop the server cleanly. SIGHUP reloads the TLS files and the keys of tokens.",
		Flags:  append(serveFlags(), clusterFlags()...),
		Action: serve,
	}
}

// serve starts each part in turn, and its defers stop them in reverse.
func serve(c *cli.Context) (err error) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	logger, err := newLogger(c.App.ErrWriter, c.String("log-level"), c.String("log-format"))
	if err != nil {
		return err
	}
	storeOptions, serverOptions, err := serveOptions(c, logger)
	if err != nil {
		return err
	}
	certificates, err := loadCertificates(c)
	if err != nil {
		return err
	}
	membership, err := readMembership(c)
	if err != nil {
		return err
	}
	limit, err := openFileLimit()
	if err != nil {
		return err
	}
	files := divideFiles(limit, membership != nil)
	storeOptions.MaxOpenFiles = files.tables
	serverOptions.MaxConnections = min(serverOptions.MaxConnections, files.connections)
	addThreads()
	var steering sync.WaitGroup
	defer steering.Wait()
	running, stop := context.WithCancel(c.Context)
	defer stop()
	plan := &memoryPlan{clientBytes: serverOptions.MemoryLimit, cacheBytes: storeOptions.CacheBytes}
	steering.Go(func() { steerCollector(running, plan) })

	// Ports come first: a busy one then leaves the directory untouched, and
	// clients that arrive during recovery wait instead of being refused.
	endpoints, err := listen(c, certificates, &socketCounter{budget: files, logger: logger})
	if err != nil {
		return err
	}
	defer endpoints.close()
	if err := endpoints.acceptWebSockets(serverOptions); err != nil {
		return err
	}

	var accepting sync.WaitGroup
	defer accepting.Wait()

	server, err := openService(membership, storeOptions, serverOptions)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	if node, ok := server.(*cluster.Node); ok {
		plan.node.Store(node)
	}

	endpoints.announce(server, certificates)
	web := newWebServer(server.Handler(), logger)
	defer web.Close()

	failures := make(chan error, len(endpoints))
	started := []slog.Attr{slog.String("version", version()), slog.String("data_dir", storeOptions.Dir)}
	for _, endpoint := range endpoints {
		accept := server.Serve
		if endpoint.web {
			accept = web.Serve
		} else if endpoint.stream {
			accept = func(listener net.Listener) error { return server.ServeStream(listener, endpoint.advertise) }
		}
		accepting.Go(func() {
			if err := accept(endpoint.listener); err != nil {
				failures <- fmt.Errorf("serving %s: %w", endpoint.scheme, err)
			}
		})
		started = append(started, slog.String(endpoint.scheme, endpoint.listener.Addr().String()))
	}
	logger.Info("limiting connections", "open_files", files.limit, "reserved_files", files.reserve, "max_connections", serverOptions.MaxConnections)
	logger.LogAttrs(c.Context, slog.LevelInfo, "serving", started...)

	for {
		select {
		case <-hangups:
			reloadFiles(c, certificates, serverOptions)
		case err := <-failures:
			return err
		case <-c.Done():
			logger.Info("stopping")
			return nil
		}
	}
}
