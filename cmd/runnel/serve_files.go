package main

import (
	"log/slog"
	"net"
	"sync"
	"time"
)

const (
	// The store's tables get a quarter of the open files, within these bounds.
	// Pebble keeps no fewer open, and gains little from more.
	leastTableFiles, mostTableFiles = 74, 1000
	// otherFiles covers write-ahead logs, compactions, backups, listeners and the runtime.
	otherFiles = 64
	// spareSockets is the most that AMQP, and likewise HTTP, must leave to the other.
	// AMQP's refusals, which take a socket each, come out of it.
	spareSockets = 256
	// refusalLogInterval keeps clients that retry from flooding the log.
	refusalLogInterval = time.Minute
)

// fileBudget divides the process's limit on open files. A store that cannot open
// a file must stop the server, so clients get only what the store leaves.
type fileBudget struct {
	limit int
	// reserve is kept from clients, and tables is the part of it for the store's tables.
	reserve, tables int
	// connections is how many sockets AMQP may have, and likewise HTTP.
	connections int
}

func divideFiles(limit int, clustered bool) fileBudget {
	b := fileBudget{limit: limit, tables: min(max(limit/4, leastTableFiles), mostTableFiles)}
	b.reserve = min(b.tables+otherFiles, limit-limit/4) // a tiny limit still serves someone
	if clustered {
		b.reserve += b.sockets() / 2 // a follower has a link to the leader for each of its clients
	}
	b.connections = b.sockets() - min(b.sockets()/4, spareSockets)
	return b
}

// sockets is how many all listeners together may have.
func (b fileBudget) sockets() int { return b.limit - b.reserve }

// socketCounter keeps the sockets of all listeners within a fileBudget.
type socketCounter struct {
	budget fileBudget
	logger *slog.Logger

	mu sync.Mutex
	// web counts those of all that are for HTTP. The AMQP server limits its own, and says why.
	all, web   int
	lastLogged time.Time
}

// take reports whether one more socket may stay open. Give must follow true.
func (c *socketCounter) take(web bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.all < c.budget.sockets() && (!web || c.web < c.budget.connections) {
		c.add(web, 1)
		return true
	}
	if time.Since(c.lastLogged) >= refusalLogInterval {
		c.lastLogged = time.Now()
		c.logger.Warn("refusing connections: raise the limit on open files (ulimit -n)", "open_files", c.budget.limit, "sockets", c.all, "http_sockets", c.web)
	}
	return false
}

func (c *socketCounter) give(web bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(web, -1)
}

func (c *socketCounter) add(web bool, count int) {
	c.all += count
	if web {
		c.web += count
	}
}

// countedListener closes at once each connection for which the counter has no room.
type countedListener struct {
	*net.TCPListener
	counter *socketCounter
	web     bool
}

func (l countedListener) Accept() (net.Conn, error) {
	for {
		socket, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		taken := l.counter.take(l.web)
		if taken {
			return &countedSocket{socket, sync.OnceFunc(func() { l.counter.give(l.web) })}, nil
		}
		_ = socket.Close() // nothing was written that could be lost
	}
}

type countedSocket struct {
	*net.TCPConn
	give func()
}

func (s *countedSocket) Close() error {
	defer s.give()
	return s.TCPConn.Close()
}

// PlainTCP tells the AMQP server that it may write to the socket directly, which is faster.
func (s *countedSocket) PlainTCP() *net.TCPConn { return s.TCPConn }
