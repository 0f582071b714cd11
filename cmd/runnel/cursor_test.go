package main

import "testing"

func TestCursorCommands(t *testing.T) {
	s := startServer(t)
	s.fill("room", "a\nb\nc\nd\n")
	read := func() string {
		return s.run("tail", "room", "--cursor", "ada/phone", "--from", "first", "--limit", "2")
	}
	equal(t, read(), "a\nb\n")
	equal(t, s.run("cursor", "show", "room", "ada/phone"), "1\n")
	equal(t, read(), "c\nd\n")

	s.refuses("stays at 3: add --force", "cursor", "set", "room", "ada/phone", "0")
	s.run("cursor", "set", "room", "ada/phone", "0", "--force")
	equal(t, read(), "b\nc\n")
	for _, none := range []string{"none", "-1"} {
		s.run("cursor", "set", "room", "ada/phone", none, "--force")
		equal(t, decode[cursorFields](t, s.run("cursor", "show", "room", "ada/phone", "--json")).Offset, -1)
	}
	s.refuses("from -1 for none to 3", "cursor", "set", "room", "ada/phone", "4")
	s.refuses("invalid offset", "cursor", "set", "room", "ada/phone", "soon")
	s.refuses("give it or x-stream-until", "tail", "room", "--cursor", "ada/phone", "--until", "now")

	s.run("cursor", "delete", "room", "ada/phone")
	s.refuses("no cursor 'ada/phone'", "cursor", "show", "room", "ada/phone")
}
