package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestABackupUnderLoadHoldsAllThatWasConfirmed(t *testing.T) {
	s := startServer(t)
	const warmUp, most, window = 2000, 200_000, 100
	streams := []string{"sync", "async"}
	var confirmed [2]atomic.Int64
	var stop atomic.Bool
	var warm, load sync.WaitGroup
	for index, name := range streams {
		s.run("stream", "create", name, "--flush", name)
		channel := s.channel()
		must(t, channel.Confirm(false))
		warm.Add(1)
		warmed := sync.OnceFunc(warm.Done)
		load.Go(func() {
			defer warmed()
			for sent := 1; sent <= most && !stop.Load(); sent++ {
				confirmation, err := channel.PublishWithDeferredConfirm("", name, false, false, amqp091.Publishing{Body: []byte(strconv.Itoa(sent - 1))})
				if err != nil || sent%window == 0 && !confirmation.Wait() {
					t.Errorf("message %d was not confirmed: %v", sent, err)
					return
				}
				confirmed[index].Store(int64(sent - sent%window))
				if sent == warmUp {
					warmed()
				}
			}
		})
	}
	warm.Wait()
	before := []int64{confirmed[0].Load(), confirmed[1].Load()}
	_, stderr, code := s.try("backup", "backup.tar")
	stop.Store(true)
	load.Wait()
	if code != 0 {
		t.Fatal(stderr)
	}

	s.run("restore", "backup.tar", "--data-dir", "restored")
	restored := s.serve("--data-dir", "restored")
	for index, name := range streams {
		bodies := restored.bodies(name)
		if count := strings.Count(bodies, "\n"); int64(count) < before[index] || bodies != numbers(0, count) {
			t.Errorf("%s came back with %d messages, or out of order; %d had been confirmed", name, count, before[index])
		}
	}
}

func TestRestoreLeavesNothingBehind(t *testing.T) {
	s := startServer(t)
	s.fill("room", "one\n")
	archive := s.run("backup", "-")
	s.typing(archive).refuses("runnel-data", "restore", "-")

	s.typing(archive[:len(archive)/2]).refuses("cut short", "restore", "-", "--data-dir", "new")
	s.typing("some notes").refuses("not a Runnel backup", "restore", "-", "--data-dir", "new")
	s.refuses("missing.tar", "restore", "missing.tar", "--data-dir", "new")
	equal(t, s.files(), "runnel-data")
	equal(t, s.bodies("room"), "one\n")

	s.typing(archive).run("restore", "-", "--data-dir", "new")
	contains(t, s.run("verify", "--data-dir", "new"), "no damage: 1 message in 1 log")
}

func TestAFailedBackupKeepsTheOldFile(t *testing.T) {
	t.Parallel()
	failing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("tar", 10_000))
		panic(http.ErrAbortHandler)
	}))
	defer failing.Close()
	s := newShell(t)
	s.write("backup.tar", "old")
	s.refuses("did not finish", "backup", "backup.tar", "--http-url", failing.URL)
	equal(t, s.read("backup.tar"), "old")
	equal(t, s.files(), "backup.tar")
}

func TestVerifyNamesWhatIsLostAndRepairSavesTheRest(t *testing.T) {
	s := startServer(t)
	const messages = 2000
	var lines []byte
	for number := range messages {
		lines = fmt.Appendln(lines, number, rand.Text(), rand.Text(), rand.Text(), rand.Text(), rand.Text(), rand.Text())
	}
	s.fill("room", string(lines))
	s.stop(syscall.SIGTERM)
	contains(t, s.run("verify"), "no damage: 2,000 messages")

	tables, err := filepath.Glob(s.path("runnel-data/pebble/*.sst"))
	must(t, err)
	for _, path := range tables {
		table, err := os.ReadFile(path)
		must(t, err)
		if len(table) > len(lines)/4 {
			table[len(table)/2] ^= 0xff
			must(t, os.WriteFile(path, table, 0o600))
		}
	}
	stdout, stderr, code := s.try("verify")
	equal(t, code, 1)
	contains(t, stdout, `"room" in vhost "/": offsets `)
	contains(t, stderr, "--repair")

	report := decode[verdict](t, s.run("verify", "--repair", "--json"))
	equal(t, report.Healthy, false)
	all := strings.SplitAfter(string(lines), "\n")
	for _, lost := range report.Logs[0].Lost {
		clear(all[lost.First : lost.Last+1])
	}
	saved := s.serve("--data-dir", "runnel-data.repaired").bodies("room")
	if count := strings.Count(saved, "\n"); saved != strings.Join(all, "") || count < messages/2 || count == messages {
		t.Errorf("the copy has %d messages, after the report %+v", count, report)
	}
}
