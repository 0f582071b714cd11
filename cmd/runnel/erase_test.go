package main

import "testing"

func TestEraseAndScrub(t *testing.T) {
	s := startServer(t)
	s.fill("room", numbers(0, 6))
	s.refuses("would erase 2 messages in 1 stream for good, and there is no terminal", "erase", "--stream", "room", "--before", "2")
	s.typing("y\n").refuses("add --yes", "erase", "--stream", "room", "--before", "2")
	s.refuses("'key': it is blank", "erase", "--stream", "room", "--before", "2", "--key", " ", "--yes")
	s.refuses("'offsets'", "erase", "--stream", "room", "--before", "2", "--offsets", ",", "--yes")
	s.refuses("--before is given 2 times", "erase", "--stream", "room", "--before", "1", "--before", "2", "--yes")
	s.refuses(`invalid offset "000"`, "erase", "--stream", "room", "--offsets", "1,000", "--yes")
	equal(t, s.run("erase", "--stream", "room", "--before", "2", "--dry-run", "--yes"), "2\troom\nwould erase 2 messages in 1 stream\n")
	equal(t, s.bodies("room"), numbers(0, 6))

	erased := s.run("erase", "--stream", "room", "--offsets", "0, 1", "--offsets", "5", "--yes", "--json")
	equal(t, decode[erasedFields](t, erased).Erased, 3)
	equal(t, s.run("scrub"), "")
	equal(t, s.bodies("room"), numbers(2, 5))
}
