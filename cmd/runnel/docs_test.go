package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

const projectRoot = "../.."

var (
	codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	link      = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// invocation is the program and its arguments, up to a pipe, a redirection or a comment.
	invocation = regexp.MustCompile(`(?m)(?:^|[|&] )runnel((?: +(?:'[^']*'|"[^"]*"|[^ '"|&<>#\n])+)+)`)
)

// eachPage runs a test on each page of the manual.
func eachPage(t *testing.T, test func(t *testing.T, path, text string)) {
	eachPageUnder(t, projectRoot, test)
}

func eachPageUnder(t *testing.T, root string, test func(t *testing.T, path, text string)) {
	paths, err := filepath.Glob(root + "/docs/*.md")
	must(t, err)
	for _, path := range append(paths, root+"/README.md") {
		text, err := os.ReadFile(path)
		must(t, err)
		t.Run(filepath.Base(path), func(t *testing.T) { test(t, path, string(text)) })
	}
}

// script runs a line as a reader's shell would, and returns its output.
func (s shell) script(line string) string {
	s.t.Helper()
	if runtime.GOOS == "windows" {
		s.t.Skip("the manual's commands are for a POSIX shell")
	}
	s = s.with("PROGRAM=" + s.binary)
	s.binary = "sh"
	return s.run("-c", `runnel() { "$PROGRAM" "$@"; }; `+line)
}

func TestTranscriptsInTheManual(t *testing.T) {
	eachPage(t, func(t *testing.T, _, text string) {
		if !strings.Contains(text, "```console") {
			return
		}
		server := startServer(t)
		for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			if block[1] != "console" {
				continue
			}
			for _, step := range regexp.MustCompile(`(?m)^\$ `).Split(block[2], -1)[1:] {
				line, output, _ := strings.Cut(step, "\n")
				equal(t, server.script(line), output)
			}
		}
	})
}

// Commands that never end, or that need a reader's own files, must at least parse.
func TestOtherCommandsInTheManual(t *testing.T) {
	eachPage(t, func(t *testing.T, _, text string) {
		t.Parallel()
		s := newShell(t)
		for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			for _, command := range invocation.FindAllStringSubmatch(block[2], -1) {
				if block[1] == "sh" {
					contains(t, s.script("runnel"+strings.TrimSuffix(command[1], `\`)+" --help"), "USAGE")
				}
			}
		}
	})
}

func TestRequestsInTheManual(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	server := startServer(t)
	server.run("stream", "create", "orders")
	eachPage(t, func(t *testing.T, _, text string) {
		s := server.shell
		s.t = t
		for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			if request, found := strings.CutPrefix(block[2], "curl "); found {
				if !strings.Contains(request, "localhost:15672/") {
					t.Fatalf("this cannot be aimed at the test's server: %s", request)
				}
				s.script("curl --fail --noproxy '*' " + strings.ReplaceAll(request, "localhost:15672", server.addresses["http"]))
			}
		}
	})
}

func TestProgramInTheManual(t *testing.T) {
	server := startServer(t)
	text, err := os.ReadFile(projectRoot + "/docs/groups.md")
	must(t, err)
	_, program, _ := strings.Cut(string(text), "```go\n")
	program, _, _ = strings.Cut(program, "```")
	server.write("main.go", program)
	build := exec.Command("go", "build", "-ldflags=-w", "-o", server.path("service"), server.path("main.go"))
	build.Env = append(build.Environ(), "CGO_ENABLED=0") // as in make test, which has compiled all that it imports
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	server.script("runnel stream create events-log && runnel group reset events-log billing --to next && echo paid | runnel publish events-log")
	service := server.shell
	service.binary = server.path("service")
	service.start().expect("paid")
}

func TestLinksInTheManual(t *testing.T) { checkLinks(t, projectRoot) }

func checkLinks(t *testing.T, root string) {
	eachPageUnder(t, root, func(t *testing.T, path, text string) {
		for _, found := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			name, anchor, _ := strings.Cut(found[1], "#")
			target := path
			if name != "" {
				target = filepath.Join(filepath.Dir(path), name)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !hasAnchor(t, target, anchor) {
				t.Errorf("the link to %s is broken", found[1])
			}
		}
	})
}

func hasAnchor(t *testing.T, path, anchor string) bool {
	text, err := os.ReadFile(path)
	must(t, err)
	for _, title := range heading.FindAllStringSubmatch(string(text), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(title[1]), "")
		if strings.ReplaceAll(words, " ", "-") == anchor {
			return true
		}
	}
	return false
}
