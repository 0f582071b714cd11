package main

import (
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestARoomThatWasMadeAgainIsShownFromItsStart(t *testing.T) {
	s := newServer(t)
	ada := s.enter("ada")
	ada.typed <- "hello"
	ada.expect("<ada> hello")
	s.dir = t.TempDir()
	messages, lines := numbered(0, 1)
	messages[0].MessageId = "new"
	s.whileAway(messages)
	ada.expect("* the connection was lost", "* you are in lobby")
	ada.expect(lines...)
}

func TestTheHTTPAddressIsThatOfTheSameServer(t *testing.T) {
	for url, want := range map[string]string{
		"amqp://chat.example": "http://chat.example:15672", "amqps://[::1]": "https://[::1]:15671", "amqp://127.0.0.1:5673": "",
	} {
		server, err := amqp091.ParseURI(url)
		must(t, err)
		if got := standardHTTPURL(server); got != want {
			t.Errorf("%s gives %q, not %q", url, got, want)
		}
	}
}
