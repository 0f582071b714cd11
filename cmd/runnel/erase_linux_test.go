package main

import "testing"

func TestEraseAsksOnATerminal(t *testing.T) {
	s := startServer(t)
	s.fill("room", numbers(0, 3))
	answering := func(answer string) string {
		return s.onTerminal([]string{answer}, "erase", "--stream", "room", "--before", "2")
	}
	contains(t, answering(""), "Erase 2 messages in 1 stream for good?", "nothing was erased")
	equal(t, s.bodies("room"), numbers(0, 3))
	contains(t, answering("Y"), "erased 2 messages")
	equal(t, s.bodies("room"), numbers(2, 3))
}
