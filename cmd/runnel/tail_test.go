package main

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestTailSelects(t *testing.T) {
	s := startServer(t)
	s.fill("orders", "plain\n")
	s.typing("small\n").run("publish", "orders", "--filter-value", "a,b", "--header", "amount:=5")
	s.typing("large\n").run("publish", "orders", "--filter-value", "c", "--filter-value", "d", "--header", "amount=500", "--header", "city=北京")
	for want, flags := range map[string][]string{
		"plain small large": {"--from", "1h", "--prefetch", "1"},
		"small large":       {"--filter", "a,b", "--filter", "d"},
		"plain large":       {"--filter", "c", "--match-unfiltered"},
		"large":             {"--sql", "amount > 100 AND city = '北京'"},
		"small":             {"--from", "1", "--limit", "1"},
		"plain":             {"--last", "1", "--until", "1"},
		"plain small":       {"--tags", "a,b || z", "--match-unfiltered"},
		"":                  {"--from", "2200-01-01"},
	} {
		equal(t, strings.Join(strings.Fields(s.run(append([]string{"tail", "orders", "--until", "now"}, flags...)...)), " "), want)
	}
	equal(t, s.run("tail", "orders", "--from", "2h", "--until", "1h", "--limit", "1,000"), "")
	s.refuses("position 4", "tail", "orders", "--sql", "a >")
	s.refuses("no queue 'odrers'", "tail", "odrers")
}

func TestTailEnds(t *testing.T) {
	s := startServer(t)
	follow := func() *process {
		tail := s.start("tail", "room", "--last", "1")
		tail.expect("one")
		return tail
	}
	s.fill("room", "one\n")

	tail := follow()
	must(t, tail.Process.Signal(os.Interrupt))
	equal(t, tail.exits(0), "")

	tail = follow()
	must(t, tail.stdout.Close()) // and nothing more is published
	equal(t, tail.exits(0), "")

	tail = follow()
	_, err := s.channel().QueueDelete("room", false, false, false)
	must(t, err)
	equal(t, tail.exits(0), "")

	s.fill("room", "one\n")
	tail = follow()
	s.stop(syscall.SIGTERM)
	contains(t, tail.exits(1), "CONNECTION_FORCED")
}

func TestTailLeavesAnOrdinaryQueueAlone(t *testing.T) {
	s := startServer(t)
	channel := s.channel()
	_, err := channel.QueueDeclare("jobs", true, false, false, false, nil)
	must(t, err)
	s.typing("job\n").run("publish", "jobs")
	s.refuses("stream", "tail", "jobs")
	s.refuses("stream", "export", "jobs")
	s.refuses("not a stream", "stream", "delete", "jobs")
	job, _, err := channel.Get("jobs", true)
	must(t, err)
	equal(t, string(job.Body), "job")
}

func TestTailInAGroupAcksOnlyWhatItWrote(t *testing.T) {
	s := startServer(t)
	s.fill("room", numbers(0, 10))
	member := []string{"tail", "room", "--group", "audit", "--from", "first", "--limit", "3"}
	equal(t, s.run(member...), numbers(0, 3))

	reader, writer, err := os.Pipe()
	must(t, err)
	must(t, reader.Close())
	unread := s.command(member...)
	unread.Stdout = writer
	must(t, unread.Run())
	must(t, writer.Close())

	s.write("read-only", "")
	unwritable := s.command(member...)
	file, err := os.Open(s.path("read-only"))
	must(t, err)
	defer file.Close()
	unwritable.Stdout = file
	if unwritable.Run() == nil {
		t.Error("a failed write went unreported")
	}

	equal(t, s.run(member...), numbers(3, 6))
	interrupted := s.start("tail", "room", "--group", "audit")
	interrupted.expect("6", "7", "8", "9")
	must(t, interrupted.Process.Signal(os.Interrupt))
	interrupted.exits(0)
	s.typing(numbers(10, 13)).run("publish", "room")
	equal(t, s.run(member...), numbers(10, 13))
}

func TestPublishReadsLines(t *testing.T) {
	s := startServer(t)
	s.fill("room", "\uFEFFone\r\n\r\n two \n\x1b[31m\xff\nlast")
	equal(t, s.bodies("room"), "one\n two \n\x1b[31m\xff\nlast\n")

	s.run("stream", "create", "poem")
	s.typing("one\n\ntwo\n").run("publish", "poem", "--keep-blank")
	equal(t, s.bodies("poem"), "one\n\ntwo\n")

	many := numbers(0, maxUnconfirmed+defaultPrefetch)
	s.fill("many", many)
	equal(t, s.bodies("many"), many)
}

func TestPublishDelays(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "room")
	s.typing("later\n").run("publish", "room", "--delay", "2 days")
	s.typing("soon\n").run("publish", "room", "--delay", "10ms")
	equal(t, s.run("tail", "room", "--from", "first", "--limit", "1"), "soon\n")
	equal(t, s.bodies("room"), "soon\n")
}

func TestPublishSaysHowFarItGot(t *testing.T) {
	s := startServer(t, "--max-message-size", "100")
	s.refuses("no queue 'room'", "publish", "room")
	s.run("stream", "create", "room")
	line := s.typing(numbers(0, 500)+"\n"+strings.Repeat("x", 101)+"\n"+numbers(0, 500)).refuses("line 502: ", "publish", "room")
	contains(t, line, "confirmed 500 messages, up to line 500")
	equal(t, s.bodies("room"), numbers(0, 500))

	// Each of these has sent one line, and waits for the next.
	typist := func(name string) *process {
		s.run("stream", "create", name)
		publisher := s.start("publish", name)
		_, err := io.WriteString(publisher.stdin, "a\n")
		must(t, err)
		equal(t, s.run("tail", name, "--from", "first", "--limit", "1"), "a\n")
		return publisher
	}
	publisher := typist("interrupted")
	must(t, publisher.Process.Signal(os.Interrupt))
	contains(t, publisher.exits(1), "interrupted (confirmed 1 message")

	publisher = typist("deleted")
	_, err := s.channel().QueueDelete("deleted", false, false, false)
	must(t, err)
	_, err = io.WriteString(publisher.stdin, "b\n")
	must(t, err)
	contains(t, publisher.exits(1), "the stream was deleted")

	publisher = typist("stopped")
	s.stop(syscall.SIGTERM)
	contains(t, publisher.exits(1), "CONNECTION_FORCED")
}

func TestPublishSetsHeaders(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "room")
	s.typing("x").run("publish", "room", "--key", "two words", "--id", "m1", "--header", "sum=1+1=2", "--header", `small:={"$int8": 3}`)
	m := s.deliveries("room")[0]
	equal(t, m.MessageId, "m1")
	equalMessages(t, m.Headers, amqp091.Table{"x-stream-keys": []any{"two words"}, "sum": "1+1=2", "small": int8(3)})
}
