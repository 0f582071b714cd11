package amqp_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/stream"
)

// tokenServer has the streams room and other. It runs in a bubble, where refusals and expiry take no time.
type tokenServer struct {
	*amqptest.Server
	*amqptest.Issuer
	t *testing.T
}

func withTokens(t *testing.T, test func(*testing.T, tokenServer)) {
	synctest.Test(t, func(t *testing.T) {
		issuer := amqptest.NewIssuer(t)
		server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem()}, Server: amqp.Options{Tokens: issuer.Tokens}, Pipes: true})
		channel := server.Channel()
		channel.DeclareStream("room", nil)
		channel.DeclareStream("other", nil)
		test(t, tokenServer{server, issuer, t})
	})
}

func (s tokenServer) with(token string) *amqptest.Channel {
	s.t.Helper()
	connection, err := s.DialAs("", token, "/")
	amqptest.Check(s.t, err)
	return amqptest.OpenChannel(s.t, connection)
}

// tryPublish returns why the server closed the channel, or nil once it has confirmed.
func tryPublish(c *amqptest.Channel, exchange, key string, message amqp091.Publishing) error {
	confirmation, err := c.PublishWithDeferredConfirm(exchange, key, false, false, message)
	if err != nil || confirmation.Wait() {
		return err
	}
	return <-c.Closed
}

func tryConsume(c *amqptest.Channel, queue string, arguments amqp091.Table) error {
	if err := c.Qos(1, 0, false); err != nil {
		return err
	}
	_, err := c.Consume(queue, "", false, false, false, false, arguments)
	return err
}

func TestScopesLimitRoutingKeysOnEveryWayIn(t *testing.T) {
	withTokens(t, func(t *testing.T, s tokenServer) {
		token := s.Sign("ada", "write:%2F/amq.*/room", "read:%2F/amq.topic/say.*", "configure:*/own*", "read:*/own*", "write:*/own*")
		publishing := func(exchange, key string, headers amqp091.Table) func(*amqptest.Channel) error {
			return func(c *amqptest.Channel) error {
				return tryPublish(c, exchange, key, amqp091.Publishing{Headers: headers, UserId: "ada"})
			}
		}
		c := s.with(token)
		c.DeclareQueue("own", nil)
		amqptest.Check(t, c.ExchangeDeclare("own", "fanout", false, false, false, false, nil))
		amqptest.Check(t, c.QueueBind("own", "say.#", "amq.topic", false, nil))
		amqptest.Check(t, publishing("", "room", amqp091.Table{"CC": []any{"room"}})(c))
		for reason, attempts := range map[string][]func(*amqptest.Channel) error{
			"write access to topic 'other'": {
				publishing("", "other", nil), publishing("amq.fanout", "other", nil), publishing("amq.topic", "other", nil),
				publishing("", "room", amqp091.Table{"CC": []any{"room", "other"}}),
				publishing("", "room", amqp091.Table{"BCC": []any{"other"}, "x-delay-level": 1}),
			},
			"read access to topic '#'": {
				func(c *amqptest.Channel) error { return c.QueueBind("own", "#", "amq.topic", false, nil) },
				func(c *amqptest.Channel) error { return c.ExchangeBind("own", "#", "amq.topic", false, nil) },
			},
			"must allow every routing key": {
				func(c *amqptest.Channel) error { return c.ExchangeBind("amq.topic", "", "own", false, nil) },
				func(c *amqptest.Channel) error {
					return c.ExchangeDeclare("own2", "direct", false, false, false, false, amqp091.Table{"alternate-exchange": "amq.topic"})
				},
				func(c *amqptest.Channel) error {
					_, err := c.QueueDeclare("own2", true, false, false, false, amqp091.Table{"x-dead-letter-exchange": ""})
					return err
				},
			},
		} {
			for _, attempt := range attempts {
				amqptest.WantRefusal(t, attempt(s.with(token)), 403, reason)
			}
		}
		amqptest.WantRefusal(t, tryPublish(c, "", "room", amqp091.Publishing{UserId: "bob"}), 406, "user_id")
		if room, other := s.Channel().Count("room"), s.Channel().Count("other"); room != 1 || other != 0 {
			t.Errorf("the streams hold %d and %d messages", room, other)
		}
	})
}

func TestATokenKeepsToItsOwnCursorsAndProducers(t *testing.T) {
	withTokens(t, func(t *testing.T, s tokenServer) {
		token := s.Sign("ada", "read:*/*", "write:*/*", "configure:*/other")
		uses := map[string]func(c *amqptest.Channel, queue, name string) error{
			"cursor": func(c *amqptest.Channel, queue, name string) error {
				return tryConsume(c, queue, amqp091.Table{"x-stream-cursor": name})
			},
			"producer": func(c *amqptest.Channel, queue, name string) error {
				return tryPublish(c, "", queue, amqp091.Publishing{Headers: amqp091.Table{"x-stream-producer": name, "x-stream-sequence": 1}})
			},
		}
		for kind, use := range uses {
			amqptest.Check(t, use(s.Channel(), "room", "adam"))
			c := s.with(token)
			amqptest.Check(t, use(c, "room", "ada"))
			for number := range 99 {
				amqptest.Check(t, use(c, "room", fmt.Sprint("ada/", number)))
			}
			for range 2 {
				amqptest.Check(t, use(s.with(token), "room", "ada/7"))
				amqptest.WantRefusal(t, use(s.with(token), "room", "ada/more"), 403, kind, "100")
				s.Restart()
			}
			for _, name := range []string{"bob", "adam", "bob/ada"} {
				amqptest.WantRefusal(t, use(s.with(token), "room", name), 403, kind+" '"+name+"'")
				amqptest.Check(t, use(s.with(token), "other", name))
			}
		}
		group := amqp091.Table{"x-stream-group": "ada"}
		amqptest.WantRefusal(t, tryConsume(s.with(token), "room", group), 403, "groups")
		amqptest.Check(t, tryConsume(s.with(token), "other", group))
	})
}

func TestAConnectionEndsWithItsToken(t *testing.T) {
	withTokens(t, func(t *testing.T, s tokenServer) {
		start := time.Now()
		brief := s.SignUntil(start.Add(3*time.Second), "ada", "read:*/*")
		lapsing, renewed := s.with(brief), s.with(brief)
		amqptest.Check(t, renewed.Connection.UpdateSecret(s.SignUntil(start.Add(6*time.Second), "ada", "read:*/*"), ""))
		for index, c := range []*amqptest.Channel{lapsing, renewed} {
			amqptest.WantRefusal(t, amqptest.Await(t, c.Closed), 320, "token has expired")
			if lasted := time.Since(start); lasted != time.Duration(index+1)*3*time.Second {
				t.Errorf("connection %d lasted %v", index, lasted)
			}
		}
	})
}

func TestRenewalEndsWhatTheNewTokenDoesNotAllow(t *testing.T) {
	withTokens(t, func(t *testing.T, s tokenServer) {
		wide := s.Sign("ada", "read:*/*", "write:*/*", "configure:*/*")
		c := s.with(wide)
		kept := c.Subscribe("room", 1, amqp091.Table{"x-stream-cursor": "ada"})
		ended := []<-chan amqp091.Delivery{
			c.Subscribe("other", 1, nil),
			c.Subscribe("room", 1, amqp091.Table{"x-stream-group": "g"}),
			c.Subscribe("room", 1, amqp091.Table{"x-stream-cursor": "bob"}),
		}
		c.SendText("nowhere", "allowed")
		amqptest.Check(t, c.Connection.UpdateSecret(s.Sign("ada", "read:*/room"), ""))
		s.Channel().SendText("room", "after")
		amqptest.Await(t, kept)
		for index, deliveries := range ended {
			if _, open := <-deliveries; open {
				t.Errorf("consumer %d goes on", index)
			}
		}
		amqptest.WantRefusal(t, tryPublish(c, "", "nowhere", amqp091.Publishing{}), 403, "write access")

		for token, code := range map[string]int{
			s.Sign("bob", "read:*/*"): 403, s.SignUntil(time.Now(), "ada", "read:*/*"): 403, "guest": 403, s.Sign("ada", "read:elsewhere/*"): 530,
		} {
			amqptest.WantRefusal(t, s.with(wide).Connection.UpdateSecret(token, ""), code)
		}
		amqptest.Check(t, s.Dial().UpdateSecret("a stored user has nothing to renew", ""))
	})
}

func TestTopicPermissionsLimitOnlyTopicExchanges(t *testing.T) {
	withTokens(t, func(t *testing.T, s tokenServer) {
		s.Administer(func(b *broker.Broker) {
			permission, err := auth.NewTopicPermission(auth.Guest, "/", `^{username}\.`, "")
			amqptest.Check(t, err)
			for _, exchange := range []string{"amq.topic", "amq.direct"} {
				_, err = b.SetTopicPermission(auth.Guest, auth.Topic{VHost: "/", Exchange: exchange}, permission)
				amqptest.Check(t, err)
			}
		})
		c := s.Channel()
		c.Send("amq.topic", "guest.typing", amqp091.Publishing{})
		c.Send("amq.direct", "ada.typing", amqp091.Publishing{})
		amqptest.Check(t, c.QueueBind("room", "any", "amq.direct", false, nil))
		amqptest.WantRefusal(t, c.QueueBind("room", "#", "amq.topic", false, nil), 403, "read access to topic '#' in exchange 'amq.topic'")
		amqptest.WantRefusal(t, tryPublish(s.Channel(), "amq.topic", "ada.typing", amqp091.Publishing{}), 403, "write access to topic 'ada.typing'")
		copied := amqp091.Publishing{Headers: amqp091.Table{"CC": []any{"ada.typing"}}}
		amqptest.WantRefusal(t, tryPublish(s.Channel(), "amq.topic", "guest.typing", copied), 403, "ada.typing")
	})
}
