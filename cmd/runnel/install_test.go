package main

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

// inCheckout runs a build tool at the top of the repository.
func inCheckout(t *testing.T, variable string, arguments ...string) {
	if testing.Short() {
		t.Skip("builds the program")
	}
	if _, err := exec.LookPath(arguments[0]); err != nil {
		t.Skip(err)
	}
	command := exec.CommandContext(t.Context(), arguments[0], arguments[1:]...)
	command.Dir, command.Env = "../..", append(command.Environ(), "CGO_ENABLED=0", variable)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
}

func TestInstalledByGo(t *testing.T) {
	s := newShell(t)
	inCheckout(t, "GOBIN="+s.dir, "go", "install", "-trimpath", "./cmd/runnel")
	s.binary = s.path("runnel")
	firstSession(t, s)
}

func TestInstalledFromTheArchive(t *testing.T) {
	s := newShell(t)
	name := "runnel-v9.9.9-" + runtime.GOOS + "-" + runtime.GOARCH
	inCheckout(t, "DIST="+s.dir, "make", "dist", "VERSION=v9.9.9", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	equal(t, s.read("SHA256SUMS"), fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256([]byte(s.read(name+".tar.gz"))), name))
	s.binary = "tar"
	s.run("-xzf", name+".tar.gz")
	s.binary = s.path(name + "/runnel")
	contains(t, s.run("version"), "runnel v9.9.9 ")
	checkLinks(t, s.path(name))
	program, err := buildinfo.ReadFile(s.binary)
	must(t, err)
	for _, module := range program.Deps {
		if texts, _ := os.ReadDir(s.path(name + "/licenses/" + module.Path)); len(texts) == 0 {
			t.Errorf("the archive has no licence for %s", module.Path)
		}
	}
	firstSession(t, s)
}

// firstSession goes from an empty directory to a restored backup.
func firstSession(t *testing.T, installed shell) {
	s := installed.serve()
	s.run("stream", "create", "--max-age", "7D", "room")
	s.typing("one\ntwo\nthree\n").run("publish", "room")
	equal(t, s.run("tail", "--last", "2", "--until", "now", "room"), "two\nthree\n")

	response, err := http.Get("http://guest:guest@" + s.addresses["http"] + "/api/queues/%2F/room")
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	queue := decode[map[string]any](t, string(body))
	equal(t, [2]any{queue["type"], queue["messages"]}, [2]any{"stream", 3.0})

	s.run("backup", "backup.tar")
	s.stop(syscall.SIGTERM)
	s.run("restore", "--data-dir", "restored", "backup.tar")
	equal(t, installed.serve("--data-dir", "restored").run("tail", "--from", "first", "--until", "now", "room"), "one\ntwo\nthree\n")
}
