package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/cmd/internal/porttest"
	"github.com/runnel/runnel/stream"
)

// patience is how long a test waits for what should happen at once.
const patience = time.Minute

// server is a Runnel that can stop, and start again on its directory.
type server struct {
	t       *testing.T
	dir     string
	address string
	httpURL string
	stop    func()
}

func newServer(t *testing.T) *server {
	s := &server{t: t, dir: t.TempDir()}
	s.start(porttest.Reserve(t))
	t.Cleanup(func() { s.stop() })
	return s
}

func (s *server) start(address string) {
	listener, err := net.Listen("tcp", address)
	must(s.t, err)
	store, err := stream.Open(stream.Options{Dir: s.dir})
	must(s.t, err)
	broker, err := amqp.NewServer(store, amqp.Options{})
	must(s.t, err)
	go func() { _ = broker.Serve(listener) }()
	s.address = listener.Addr().String()
	web := httptest.NewServer(broker.Handler())
	s.httpURL = web.URL
	s.stop = sync.OnceFunc(func() {
		web.Close()
		must(s.t, broker.Close())
		must(s.t, store.Close())
	})
}

func (s *server) url() string { return "amqp://guest:guest@" + s.address }

func (s *server) say(messages ...amqp091.Publishing) {
	r, err := join(s.url(), "lobby")
	must(s.t, err)
	defer r.leave()
	for _, message := range messages {
		must(s.t, r.say(s.t.Context(), message))
	}
}

// whileAway restarts the server, and has messages said before any member can be back.
func (s *server) whileAway(messages []amqp091.Publishing) {
	address := s.address
	s.stop()
	s.start("127.0.0.1:0")
	s.say(messages...)
	s.stop()
	s.start(address)
}

func numbered(first, end int) (messages []amqp091.Publishing, lines []string) {
	for number := first; number < end; number++ {
		messages = append(messages, amqp091.Publishing{Headers: amqp091.Table{"from": "eve"}, Body: fmt.Append(nil, number)})
		lines = append(lines, fmt.Sprint("<eve> ", number))
	}
	return messages, lines
}

// terminal is a member's keyboard and screen.
type terminal struct {
	t     *testing.T
	typed chan string
	lines chan string
	left  chan error
}

func (s *server) enter(name string) *terminal {
	term := &terminal{t: s.t, typed: make(chan string, 1), lines: make(chan string, 1000), left: make(chan error, 1)}
	m := member{url: s.url(), room: "lobby", name: name, httpURL: s.httpURL, screen: term}
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { term.left <- m.chat(ctx, term.typed) })
	s.t.Cleanup(func() { cancel(); running.Wait() })
	term.expect("* you are in lobby")
	return term
}

// Write takes one line, and drops its time of day.
func (term *terminal) Write(text []byte) (int, error) {
	line := strings.TrimSuffix(string(text), "\n")
	if !strings.HasPrefix(line, "*") {
		_, line, _ = strings.Cut(line, " ")
	}
	term.lines <- line
	return len(text), nil
}

func (term *terminal) expect(lines ...string) {
	term.t.Helper()
	for _, want := range lines {
		select {
		case got := <-term.lines:
			if got != want {
				term.t.Fatalf("the screen shows %q, not %q", got, want)
			}
		case <-time.After(patience):
			term.t.Fatalf("the screen never showed %q", want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTwoMembersAcrossARestart(t *testing.T) {
	s := newServer(t)
	ada, bob := s.enter("ada"), s.enter("bob")
	both := func(lines ...string) {
		t.Helper()
		ada.expect(lines...)
		bob.expect(lines...)
	}
	ada.typed <- "hello"
	both("<ada> hello")
	bob.typed <- "你好\x1b[2J"
	both("<bob> 你好\uFFFD[2J")

	missed, lines := numbered(0, pageSize+10)
	s.whileAway(missed)
	both("* the connection was lost", "* you are in lobby")
	both(lines...)
	bob.typed <- "still here"
	both("<bob> still here")

	ada.typed <- "/quit"
	must(t, <-ada.left)
}

func TestAMemberOfAnEmptyRoomMissesNothing(t *testing.T) {
	s := newServer(t)
	ada := s.enter("ada")
	missed, lines := numbered(0, pageSize+10)
	s.whileAway(missed)
	ada.expect("* the connection was lost", "* you are in lobby")
	ada.expect(lines...)
}

func TestPagingBack(t *testing.T) {
	s := newServer(t)
	history, lines := numbered(0, 2*pageSize+20)
	s.say(history...)
	ada := s.enter("ada")
	ada.expect(lines[pageSize+20:]...)
	for _, page := range [][]string{lines[20 : pageSize+20], lines[:20]} {
		ada.typed <- "/more"
		ada.expect("* earlier:")
		ada.expect(page...)
		ada.expect("* end of the page")
	}
	ada.typed <- "/more"
	ada.expect("* there is nothing earlier")
	ada.typed <- "and live again"
	ada.expect("<ada> and live again")
}

func TestAMessageSentAgainShowsOnce(t *testing.T) {
	s := newServer(t)
	ada := s.enter("ada")
	messages, lines := numbered(0, 2)
	messages[0].MessageId = "twice"
	s.say(messages[0], messages[0], messages[1])
	ada.expect(lines...)
}

func TestDeletingTheRoomEndsTheChat(t *testing.T) {
	s := newServer(t)
	ada := s.enter("ada")
	r, err := join(s.url(), "lobby")
	must(t, err)
	defer r.leave()
	_, err = r.channel.QueueDelete("lobby", false, false, false)
	must(t, err)
	if err := <-ada.left; !errors.Is(err, errRoomDeleted) {
		t.Errorf("the chat ended with %v", err)
	}
}

func TestAMemberComesBackWhereTheyLeft(t *testing.T) {
	s := newServer(t)
	ada := s.enter("ada")
	ada.typed <- "bye"
	ada.expect("<ada> bye")
	ada.typed <- "/quit"
	must(t, <-ada.left)

	missed, lines := numbered(0, pageSize+10)
	s.say(missed...)
	ada = s.enter("ada")
	ada.expect(lines...)
	ada.typed <- "/more"
	ada.expect("* earlier:", "<ada> bye", "* end of the page")
}

func TestADeletedMessageLeavesTheHistory(t *testing.T) {
	s := newServer(t)
	ada := s.enter("ada")
	for _, step := range [][2]string{
		{"/delete", "* you have nothing to delete"}, {"kept", "<ada> kept"}, {"regretted", "<ada> regretted"}, {"/delete", "* ada deleted a message"},
	} {
		ada.typed <- step[0]
		ada.expect(step[1])
	}
	s.enter("bob").expect("<ada> kept", "* ada deleted a message")
}
