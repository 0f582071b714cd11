package main

import "testing"

func TestPolicies(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "room.a")
	s.run("policy", "set", "rooms", `^room\.`, "max-age=30D", "max-length-bytes=1KiB", "max-length=5", "--apply-to", "streams", "--priority", "010")
	s.run("policy", "set", "jobs", "jobs", `{"message-ttl": 5}`, "dead-letter-routing-key=007", "--strict", "--priority", "-1")
	s.run("policy", "set", "jobs", "^jobs", `{"message-ttl": 5}`, "dead-letter-routing-key=007")
	equal(t, s.run("policy", "list"), `NAME   PATTERN  APPLIES TO  PRIORITY  STRICT  DEFINITION
rooms  ^room\.  streams     10        false   max-age=30D, max-length=5, max-length-bytes=1024
jobs   ^jobs    all         0         true    dead-letter-routing-key=007, message-ttl=5
`)
	contains(t, s.run("stream", "list"), "30D, 1.0 KiB, 5 messages")
	s.refuses("KEY=VALUE", "policy", "set", "p", "x", "max-age")
	s.refuses("unknown policy key 'max_age'", "policy", "set", "p", "x", "max_age=1h")
	s.refuses("SETTING is missing", "policy", "set", "p", "x")
	s.run("policy", "delete", "rooms")
	s.refuses("no policy 'rooms'", "policy", "delete", "rooms")
	contains(t, s.run("stream", "list"), "for ever")
}

func TestStreamUpdate(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "room", "--max-age", "7D", "--max-messages", "10", "--dedupe-window", "1h")
	s.run("stream", "update", "room", "--max-age", "none", "--max-bytes", "2 KiB", "--dedupe-window", "10m")
	contains(t, s.run("stream", "list"), "  2.0 KiB, 10 messages")
	contains(t, s.run("stream", "show", "room"), "dedupe-window=10m, max-age=none, max-length-bytes=2048")
	s.run("stream", "update", "room", "--max-age", "inherit", "--max-messages", "1,000")
	contains(t, s.run("stream", "list"), "7D, 2.0 KiB, 1,000 messages")
	s.refuses("nothing to change", "stream", "update", "room")
	s.refuses("--max-bytes", "stream", "update", "room", "--max-bytes", "lots")
	s.refuses("max-age", "stream", "update", "room", "--max-age", "7")
	s.refuses("no queue 'other'", "stream", "update", "other", "--max-age", "7D")
}
