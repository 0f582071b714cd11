// Package transcript plays scripts of AMQP methods to a server, and compares all
// that the server sends back with what the script says. A file holds scenarios,
// each of which gets an empty vhost:
//
//	=== A rejected message comes back
//	queue q
//	send q a
//	worker: get q
//	    worker: get-ok 1 a
//
// An indented line is what the server sends after the command above it. A plain
// answer, such as queue.bind-ok, is left out.
//
// A command may begin with a connection's name, or a name, a dot and a channel
// number. Connections and channels open when first used, and again after a close.
// The command is a method's name, less any "basic.", and then: its text and
// number fields in order; the names of its flags that are set; and name=value for
// its arguments. A value is a number, true, false, void, text (quoted if need
// be), x"bytes", an [array], a {name=value} table, or a timestamp such as
// now+1s or now-1s. The other commands are:
//
//	queue NAME, stream NAME      declare a durable queue or a stream
//	count NAME                   declare passively
//	publish EXCHANGE KEY BODY…   a message for each body; name=value is a header, p.name=value a property
//	send QUEUE BODY…             publish to the default exchange
//	consume QUEUE TAG prefetch=N set the prefetch, and consume
//	connect frame-max=N          open the connection on those terms
//	drop                         close the socket without a word
//	sleep 1s                     let time pass
//	clock -1h                    step the server's clock
//	restart                      stop the server cleanly, and start it
//
// In a routing key or a queue name, $reply is the last reply_to received, and
// $queue the last queue declared.
package transcript

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

var rewrite = flag.Bool("rewrite-transcripts", false, "make the transcripts say what Runnel does")

const (
	titlePrefix = "=== "
	indent      = "    "
)

// step is one line of a script, with the lines that the server must send after it.
type step struct {
	line    int
	command string
	want    []string
}

func (s *step) isCommand() bool {
	return s.command != "" && !strings.HasPrefix(s.command, "#") && !strings.HasPrefix(s.command, titlePrefix)
}

// scenario begins with its title, but for the comments at the top of a file.
type scenario []*step

func (s scenario) title() (string, bool) { return strings.CutPrefix(s[0].command, titlePrefix) }

func read(t *testing.T, path string) (scenarios []scenario) {
	text, err := os.ReadFile(path)
	amqptest.Check(t, err)
	var last *step
	for index, line := range strings.Split(strings.TrimRight(string(text), "\n"), "\n") {
		if output, indented := strings.CutPrefix(line, indent); indented {
			last.want = append(last.want, output)
			continue
		}
		if index == 0 || strings.HasPrefix(line, titlePrefix) {
			scenarios = append(scenarios, nil)
		}
		last = &step{line: index + 1, command: line}
		scenarios[len(scenarios)-1] = append(scenarios[len(scenarios)-1], last)
	}
	return scenarios
}

func write(t *testing.T, path string, scenarios []scenario) {
	var text strings.Builder
	for _, each := range scenarios {
		for _, s := range each {
			text.WriteString(strings.Join(append([]string{s.command}, s.want...), "\n"+indent) + "\n")
		}
	}
	amqptest.Check(t, os.WriteFile(path, []byte(text.String()), 0o644))
}

// play runs a scenario, and shows each command's outcome to judge.
func (s scenario) play(t *testing.T, on target, judge func(s *step, got []string)) {
	p := &player{t: t, target: on, clients: map[string]*client{}, confirmed: map[string]uint64{}}
	defer p.close()
	for _, each := range s {
		if each.isCommand() {
			judge(each, p.do(each.command))
		}
	}
}

func report(t *testing.T, path string, s *step, got []string) {
	t.Errorf("%s:%d: %s\nwant %s\ngot  %s", path, s.line, s.command, strings.Join(s.want, "\n     "), strings.Join(got, "\n     "))
}

// Run plays a file to embedded servers, on a fake clock.
func Run(t *testing.T, path string) {
	scenarios := read(t, path)
	for _, each := range scenarios {
		title, titled := each.title()
		if !titled {
			continue
		}
		t.Run(title, func(t *testing.T) {
			withEmbedded(t, func(t *testing.T, on target) {
				each.play(t, on, func(s *step, got []string) {
					if *rewrite {
						s.want = got
					} else if strings.Join(got, "\n") != strings.Join(s.want, "\n") {
						report(t, path, s, got)
					}
				})
			})
		})
	}
	if *rewrite {
		write(t, path, scenarios)
	}
}

// closeText matches a close, with a group for what comes before its text.
var closeText = regexp.MustCompile(`(?m)(\.close \d+) .*$`)

// RunOnRabbitMQ plays a file to a RabbitMQ, whose closes may have other texts.
func RunOnRabbitMQ(t *testing.T, path string, peer RabbitMQ) {
	codes := func(lines []string) string { return closeText.ReplaceAllString(strings.Join(lines, "\n"), "$1") }
	for _, each := range read(t, path) {
		title, titled := each.title()
		if !titled {
			continue
		}
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			each.play(t, peer.newVHost(t), func(s *step, got []string) {
				if codes(got) != codes(s.want) {
					report(t, path, s, got)
				}
			})
		})
	}
}
