package main

import (
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// work joins the group billing of the stream orders, and returns once it holds that many messages.
func (s *testServer) work(count int, arguments amqp091.Table) (*amqp091.Channel, []amqp091.Delivery) {
	arguments["x-stream-group"], arguments["x-stream-offset"] = "billing", "first"
	channel := s.channel()
	must(s.t, channel.Qos(max(1, count), 0, false))
	deliveries, err := channel.Consume("orders", "worker", false, false, false, false, arguments)
	must(s.t, err)
	var held []amqp091.Delivery
	for range count {
		held = append(held, <-deliveries)
	}
	return channel, held
}

func TestTailKeepsAGroupsSettingsAndSaysWhatItChanges(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "orders")
	channel, _ := s.work(0, amqp091.Table{"x-stream-filter-tags": "red", "x-stream-max-retries": 2, "x-stream-group-version": 7})
	must(t, channel.Close())
	tail := func(in shell, flags ...string) string {
		for _, colour := range []string{"green", "red"} {
			s.typing(colour+"\n").run("publish", "orders", "--header", "x-stream-filter-value="+colour)
		}
		stdout, stderr, code := in.try(append([]string{"tail", "orders", "--group", "billing", "--limit", "1"}, flags...)...)
		equal(t, code, 0)
		return stdout + stderr
	}
	equal(t, tail(s.shell), "red\n")
	equal(t, tail(s.shell, "--tags", "red"), "red\n")
	equal(t, tail(s.shell, "--tags", "green"), "green\nchanged x-stream-filter-tags of the group \"billing\" from red to green, for all of its members\n")
	contains(t, s.run("group", "show", "orders", "billing"), "x-stream-filter-tags=green, x-stream-group-version=7, x-stream-max-retries=2")

	equal(t, tail(s.with("RUNNEL_HTTP_URL="), "--tags", "red"), "red\nthe group \"billing\" now has x-stream-filter-tags=red, for all of its members\n")
}

func TestResetSaysWhatItDropsAndMovesALiveGroupByForce(t *testing.T) {
	s := startServer(t)
	s.fill("orders", numbers(0, 3))
	channel, held := s.work(3, amqp091.Table{"x-stream-retry-delays": "1h"})
	must(t, held[1].Nack(true, true))
	must(t, channel.Qos(3, 0, false)) // its answer follows the nack

	shown := strings.Join(strings.Fields(s.run("group", "show", "orders", "billing")), " ")
	contains(t, shown, "waiting to retry 2", "dead 0", "MEMBER CONNECTION UNACKED OLDEST worker 127.0.0.1:")
	s.refuses("force", "group", "reset", "orders", "billing", "--to", "next")
	equal(t, s.run("group", "reset", "orders", "billing", "--to", "next", "--force"), "moved the group \"billing\" from offset 3 to next, and dropped 2 waiting retries\n")
}

func TestRedrive(t *testing.T) {
	s := startServer(t)
	s.fill("orders", numbers(0, 3))
	channel, held := s.work(3, amqp091.Table{})
	must(t, held[2].Nack(true, false))
	must(t, channel.Close())
	equal(t, s.run("tail", "orders.dead.billing", "--from", "first", "--limit", "3"), numbers(0, 3))

	redrive := func(flags ...string) string {
		return s.run(append([]string{"group", "redrive", "orders", "billing"}, flags...)...)
	}
	equal(t, redrive("--dry-run"), "would redrive 3 dead letters\n")
	equal(t, redrive("--sql", "[x-original-offset] > 0", "--limit", "1"), "redrove 1 dead letter\n")
	s.refuses("sql", "group", "redrive", "orders", "billing", "--sql", "")
	equal(t, redrive(), "redrove 2 dead letters\n")
	equal(t, s.run("tail", "orders", "--group", "billing", "--limit", "3"), "1\n0\n2\n")
}
