package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const eraseTimeout = 30 * time.Second

// erase removes a message from the room's stream for good, with the login and the vhost of the AMQP URL.
// That needs a management tag, so a real chat would ask its back end to do this.
func erase(ctx context.Context, httpURL, amqpURL, room, id string) error {
	login, err := amqp.ParseURI(amqpURL)
	if err != nil {
		return err
	}
	httpURL = cmp.Or(httpURL, standardHTTPURL(login))
	if httpURL == "" {
		return errors.New("give the server's HTTP address with -http-url")
	}
	body, err := json.Marshal(map[string]string{"stream": room, "id": id})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, eraseTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, httpURL+"/api/erase/"+url.PathEscape(login.Vhost), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.SetBasicAuth(login.Username, login.Password)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	var refusal struct{ Reason string }
	_ = json.NewDecoder(response.Body).Decode(&refusal) // the status is reason enough
	return errors.New(cmp.Or(refusal.Reason, response.Status))
}

// standardHTTPURL is empty unless the AMQP port is a standard one. Otherwise the standard HTTP port may be another server's.
func standardHTTPURL(server amqp.URI) string {
	switch {
	case server.Scheme == "amqp" && server.Port == 5672:
		return "http://" + net.JoinHostPort(server.Host, "15672")
	case server.Scheme == "amqps" && server.Port == 5671:
		return "https://" + net.JoinHostPort(server.Host, "15671")
	}
	return ""
}
