//go:build clients && unix

package main

import (
	"bufio"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// TestClientsInTheManual runs the start that the manual gives for each client.
func TestClientsInTheManual(t *testing.T) {
	page, err := os.ReadFile("../../docs/clients.md")
	must(t, err)
	for _, start := range []struct {
		client, heading, file, prints string
		// command defaults to the client's own, with the file in place of its program.
		command []string
	}{
		{client: "java", heading: "Java", file: "Room.java", prints: "0 hello"},
		{client: "pika", heading: "Python: pika", file: "start.py", prints: "0 tea"},
		{client: "aio-pika", heading: "Python: aio-pika", file: "start.py", prints: "0 tea"},
		{client: "celery", heading: "Python: Celery", file: "tasks.py", prints: "42", command: []string{"sh", "-c",
			debianPython + ` -m celery --app=tasks worker >&2 & ` + debianPython + ` -c 'import tasks; print(tasks.add.delay(40, 2).get(timeout=60))'; wait`}},
		{client: "amqplib", heading: "Node.js", file: "start.js", prints: "0 tea"},
		{client: "bunny", heading: "Ruby", file: "start.rb", prints: "0 tea", command: []string{"ruby", "-e", "$stdout.sync = true; load 'start.rb'"}},
		{client: "php-amqplib", heading: "PHP", file: "start.php", prints: "0 tea"},
		{client: "amqp-tools", heading: "Shell", file: "start.sh", prints: "pack", command: []string{"sh", "-c", "sh -e start.sh | tail -n 1"}},
	} {
		t.Run(start.client, func(t *testing.T) {
			program := clientPrograms[slices.IndexFunc(clientPrograms, func(p clientProgram) bool { return p.name == start.client })]
			program.requireInstalled(t)
			if start.command == nil {
				start.command = append(slices.Clone(program.command[:len(program.command)-1]), start.file)
			}
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			command := clientCommand(ctx, start.command)
			command.Dir, command.Stderr = t.TempDir(), t.Output()
			command.Env = append(command.Env, "PYTHONUNBUFFERED=1", "AMQP_URL="+newShell(t).serve().url("guest:guest"))
			must(t, os.WriteFile(filepath.Join(command.Dir, start.file), firstCodeUnder(string(page), start.heading), 0o600))
			stdout, err := command.StdoutPipe()
			if err == nil {
				err = command.Start()
			}
			must(t, err)
			if line, _ := bufio.NewReader(stdout).ReadString('\n'); strings.TrimSpace(line) != start.prints {
				t.Errorf("it printed %q, not %q", line, start.prints)
			}
			cancel() // most would go on for ever
			_ = command.Wait()
		})
	}
}

func firstCodeUnder(page, heading string) []byte {
	_, section, _ := strings.Cut(page, "\n## "+heading+"\n")
	_, code, _ := strings.Cut(section, "```")
	_, code, _ = strings.Cut(code, "\n")
	code, _, _ = strings.Cut(code, "```")
	return []byte(code)
}
