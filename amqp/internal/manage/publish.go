package manage

import (
	"encoding/base64"
	"errors"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

type publication struct {
	RoutingKey string  `json:"routing_key"`
	Properties table   `json:"properties"`
	Payload    *string `json:"payload"`
	Encoding   string  `json:"payload_encoding"`
}

// publish answers once the message is on disk, as a confirm does.
func (r *request) publish() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body publication
	if err := r.decodeUpTo(2*r.MaxMessageBytes+maxBodyBytes, &body); err != nil { // room for base64 or escapes
		return err
	}
	message, err := body.parse(exchangeName(r.path["name"]), r.MaxMessageBytes)
	if err != nil {
		return err
	}
	if trouble := r.trouble(); trouble != "" {
		return unavailable("publishing is blocked: " + trouble)
	}
	publisher := session.NewPublisher()
	fate, err := publisher.Publish(message)
	var ticket stream.Ticket
	if err == nil {
		ticket, err = publisher.Commit()
	}
	if errors.Is(err, stream.ErrNoRoom) {
		return unavailable("publishing is blocked: " + err.Error())
	} else if err != nil {
		return err
	}
	if err := r.Broker.Store().Await(ticket); err != nil {
		return err
	}
	if fate == broker.Refused {
		return refusal.Invalid.Errorf("a queue that is full has rejected the message")
	}
	return r.reply(map[string]bool{"routed": fate == broker.Accepted})
}

func (p publication) parse(exchange string, maxBytes int64) (*broker.Message, error) {
	body, err := p.body()
	if err != nil {
		return nil, err
	}
	properties, err := encodeProperties(p.Properties)
	switch {
	case err != nil:
		return nil, err
	case len(exchange) > wire.MaxShort || len(p.RoutingKey) > wire.MaxShort:
		return nil, refusal.Invalid.Errorf("an exchange's name and a routing key each take at most %d bytes", wire.MaxShort)
	case len(properties) > broker.MaxPropertiesBytes:
		return nil, refusal.Invalid.Errorf("the properties take %d bytes, and may take %d", len(properties), broker.MaxPropertiesBytes)
	case int64(len(body)) > maxBytes:
		return nil, refusal.Invalid.Errorf("message size %d is larger than configured max size %d", len(body), maxBytes)
	}
	return &broker.Message{Envelope: wire.NewEnvelope(exchange, p.RoutingKey, properties), Body: body}, nil
}

func (p publication) body() ([]byte, error) {
	switch {
	case p.Payload == nil:
		return nil, refusal.Invalid.Errorf("give a payload")
	case p.Encoding == "string" || p.Encoding == "":
		return []byte(*p.Payload), nil
	case p.Encoding != "base64":
		return nil, refusal.Invalid.Errorf("invalid payload_encoding '%.40s': use string or base64", p.Encoding)
	}
	body, err := base64.StdEncoding.DecodeString(*p.Payload)
	if err != nil {
		return nil, refusal.Invalid.Errorf("invalid payload: %v", err)
	}
	return body, nil
}
