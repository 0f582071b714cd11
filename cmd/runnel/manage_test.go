package main

import (
	"strings"
	"testing"
)

func TestStreams(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "北京", "--max-age", "7D", "--max-bytes", "2 GiB", "--max-messages", "1000")
	s.run("stream", "create", "北京", "--max-age", "168h", "--max-bytes", "2048MiB", "--max-messages", "1000")
	s.refuses("x-max-age", "stream", "create", "北京", "--max-age", "1D", "--max-bytes", "2GiB", "--max-messages", "1000")
	s.refuses("7D", "stream", "create", "bare", "--max-age", "7")
	s.fill("a/b?c\x1b", "one\ntwo\n")
	_, err := s.channel().QueueDeclare("jobs", true, false, false, false, nil)
	must(t, err)

	equal(t, s.run("stream", "list"), `NAME         STATE    MESSAGES  SIZE  CONSUMERS  RETENTION
a/b?c\u001b  running  2         12 B  0          for ever
北京         running  0         0 B   0          7D, 2.0 GiB, 1,000 messages
`)
	listed := decode[[]struct{ Name string }](t, s.run("stream", "list", "--json"))
	equal(t, len(listed), 2)
	contains(t, s.run("stream", "show", "a/b?c\x1b"), "next offset   2\n")
	shown := decode[map[string]any](t, s.run("stream", "show", "a/b?c\x1b", "--json"))
	equal(t, [2]any{shown["vhost"], shown["next_offset"]}, [2]any{"/", 2.0})

	s.run("stream", "create", "..")
	for _, name := range []string{"北京", "a/b?c\x1b", ".."} {
		s.run("stream", "delete", name)
	}
	s.refuses("北京", "stream", "delete", "北京")
	equal(t, s.run("stream", "list", "--json"), "[]\n")
}

func TestFindFollowsThePages(t *testing.T) {
	s := startServer(t)
	s.fill("orders", numbers(0, maxPageMessages+5))
	s.typing("\xff wanted\n").run("publish", "orders", "--key", "order 12&3", "--id", "m+1")
	bodies := func(flags ...string) string {
		var found strings.Builder
		for line := range strings.Lines(s.run(append([]string{"find", "orders"}, flags...)...)) {
			found.WriteString(strings.SplitN(line, "\t", 3)[2])
		}
		return found.String()
	}
	equal(t, bodies("--from", "1h"), numbers(0, maxPageMessages+5)+"\xff wanted\n")
	equal(t, bodies("--offset", "2", "--limit", "1001"), numbers(2, 1003))
	equal(t, bodies("--key", "order 12&3"), "\xff wanted\n")
	equal(t, bodies("--key", "order*", "--id", "m+1", "--to", "2200-01-01"), "\xff wanted\n")
	equal(t, bodies("--to", "1h"), "")
	s.refuses("--key is empty", "find", "orders", "--key", "")
	s.refuses("yesterday", "find", "orders", "--from", "yesterday")

	s.run("stream", "create", "found")
	s.typing(s.run("find", "orders", "--id", "m+1", "--json")).run("import", "found")
	equal(t, s.bodies("found"), "\xff wanted\n")
}

func TestGroups(t *testing.T) {
	s := startServer(t)
	s.fill("orders", numbers(0, 10))
	s.refuses("--to", "group", "reset", "orders", "billing")
	s.refuses("past the stream's end, 10", "group", "reset", "orders", "billing", "--to", "1772357400000")
	equal(t, s.run("group", "reset", "orders", "billing", "--to", "10"), "made the group \"billing\" at offset 10\n")
	equal(t, s.run("group", "reset", "orders", "billing", "--to", "7"), "moved the group \"billing\" from offset 10 to 7\n")
	equal(t, s.run("group", "list", "orders"), `NAME     MEMBERS  POSITION  UNREAD  UNACKED  WAITING  TRIMMED
billing  0        7         3       0        0        0
`)
	member := s.start("tail", "orders", "--group", "billing", "--tags", "*", "--limit", "4")
	member.expect("7", "8", "9")
	contains(t, s.run("group", "show", "orders", "billing"), "members           1\n", "x-stream-filter-tags=*")
	s.refuses("members", "group", "reset", "orders", "billing", "--to", "first")
	s.refuses("members", "group", "delete", "orders", "billing")
	s.typing("10\n").run("publish", "orders")
	member.exits(0)

	s.run("group", "reset", "orders", "billing", "--to", "1h")
	equal(t, decode[groupFields](t, s.run("group", "show", "orders", "billing", "--json")).Unread, 11)
	s.run("group", "delete", "orders", "billing")
	s.refuses("billing", "group", "show", "orders", "billing")
}

func TestUsersAndVHosts(t *testing.T) {
	s := startServer(t)
	s.run("vhost", "add", "shop", "--description", "the shop")
	contains(t, s.run("vhost", "list"), "shop  the shop\n")
	s.refuses("password is empty", "user", "add", "ada")
	s.typing("x").refuses(`unknown tag "admin"`, "user", "add", "ada", "--tags", "admin")
	s.typing("first word\r\n").run("user", "add", "ada", "--tags", "management,monitoring")
	s.typing("x").refuses("exists", "user", "add", "ada")
	equal(t, s.run("user", "list"), "NAME   TAGS\nada    management, monitoring\nguest  administrator\n")

	ada := s.with("RUNNEL_URL="+s.url("ada")+"/shop", "RUNNEL_PASSWORD=first word")
	ada.refuses("shop", "stream", "create", "orders")
	s.run("user", "permissions", "ada", "--vhost", "shop", "--all", "--configure", "^orders$")
	ada.fill("orders", "one\n")
	ada.refuses("ACCESS_REFUSED", "stream", "create", "other")
	contains(t, ada.run("stream", "list"), "orders") // the HTTP address gets the same login and vhost
	ada.refuses("administrator", "user", "list")
	ada.run("user", "list", "--http-url", "http://guest:guest@"+s.addresses["http"])

	s.run("user", "permissions", "ada", "--vhost", "shop", "--read", "")
	equal(t, s.run("user", "permissions", "ada"), "VHOST  CONFIGURE  WRITE  READ\nshop   ^orders$   .*     -\n")
	ada.refuses("ACCESS_REFUSED", "tail", "orders")

	// Each of these keeps what the other sets.
	s.typing("second").run("user", "password", "ada")
	ada.refuses(`refused "ada"`, "stream", "list")
	ada = ada.with("RUNNEL_PASSWORD=second")
	ada.run("stream", "list")
	s.run("user", "tags", "ada", "none")
	ada.typing("two\n").run("publish", "orders")
	ada.refuses(`"ada"`, "stream", "list")

	s.run("user", "permissions", "ada", "--vhost", "shop", "--clear")
	ada.refuses("shop", "publish", "orders")
	s.run("user", "delete", "ada")
	s.refuses("ada", "user", "tags", "ada", "management")
	s.run("vhost", "delete", "shop")
	equal(t, len(decode[[]vhostFields](t, s.run("vhost", "list", "--json"))), 1)
}

func TestDefinitionsMoveToAnotherServer(t *testing.T) {
	old := startServer(t)
	old.typing("secret").run("user", "add", "ada", "--tags", "management")
	old.run("user", "permissions", "ada", "--all")
	old.run("stream", "create", "room", "--max-age", "7D")
	_, notes, code := old.with("RUNNEL_VHOST=/").try("definitions", "export", "definitions.json")
	equal(t, code, 0)
	contains(t, notes, "new passwords", "ada")

	s := old.serve("--data-dir", "other")
	s.typing("{\n\"users\": [,]\n}").refuses("line 2: ", "definitions", "import")
	s.write("saved.json", "\uFEFF"+strings.ReplaceAll(s.read("definitions.json"), "\n", "\r\n"))
	s.run("definitions", "import", "saved.json")
	contains(t, s.run("stream", "list", "--url", s.url("ada:secret")), "room", "7D")

	_, notes, code = s.typing(`{"parameters": [{"component": "shovel", "vhost": "/", "name": "mover", "value": {}}]}`).try("definitions", "import")
	equal(t, code, 0)
	contains(t, notes, "ignored: ", "mover")
}

func TestAnEmptyFlagIsNotTheDefault(t *testing.T) {
	s := startServer(t)
	s.fill("orders", "kept\n")
	for _, each := range withTargetFlags() {
		flag := "--" + each.Names()[0]
		s.with("RUNNEL_VHOST=").refuses(flag+" is empty", "stream", "delete", "orders", flag, "")
	}
	s.refuses("--vhost is empty", "definitions", "export", "--vhost", "")
	s.refuses("--url is empty", "bench", "--url", "")
	s.refuses("--tags is empty", "export", "orders", "--tags", "")
	s.refuses("--filter is empty", "export", "orders", "--filter", "eu", "--filter", "")
	s.refuses("--delay is empty", "publish", "orders", "--delay", "")
	s.refuses("--tls-client-ca is empty", "serve", "--tls-client-ca", "")
	s.with("RUNNEL_DATA_DIR=").refuses("--data-dir is empty", "serve")
	s.with("RUNNEL_LOG_LEVEL=", "RUNNEL_LOG_FORMAT=", "RUNNEL_TLS_CERT=").refuses("in use by another process", "serve")
	s.with("RUNNEL_URL="+s.url("guest"), "RUNNEL_PASSWORD=").refuses("set RUNNEL_PASSWORD", "export", "orders")
	equal(t, s.with("RUNNEL_VHOST=").bodies("orders"), "kept\n")
}
