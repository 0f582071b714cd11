package transcript

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

// mistaken has a wrong answer to line 6, and lacks the answer to line 8.
const mistaken = `# A comment.

=== A title
queue q
send q a b
get q
    get-ok 1 b
get q
ack 1
`

func readMistaken(t *testing.T) (path string, scenarios []scenario) {
	path = filepath.Join(t.TempDir(), "mistaken")
	amqptest.Check(t, os.WriteFile(path, []byte(mistaken), 0o600))
	return path, read(t, path)
}

func TestWrongAndMissingAnswersShow(t *testing.T) {
	_, scenarios := readMistaken(t)
	differing := map[int][]string{}
	withEmbedded(t, func(t *testing.T, on target) {
		scenarios[1].play(t, on, func(s *step, got []string) {
			if !slices.Equal(got, s.want) {
				differing[s.line] = got
			}
		})
	})
	amqptest.WantEqual(t, differing, map[int][]string{6: {"get-ok 1 a (1 more)"}, 8: {"get-ok 2 b"}})
}

func TestRewritingKeepsEveryLine(t *testing.T) {
	path, scenarios := readMistaken(t)
	write(t, path+".new", scenarios)
	text, err := os.ReadFile(path + ".new")
	amqptest.Check(t, err)
	amqptest.WantEqual(t, string(text), mistaken)
}
