package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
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
