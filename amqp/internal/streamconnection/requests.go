package streamconnection

import (
	"errors"
	"log/slog"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/stream"
)

type handler func(*Connection, streamwire.Frame) error

// requests are the commands whose answer is a code, and perhaps a content.
var requests = map[streamwire.Key]handler{
	streamwire.KeyDeclarePublisher:  action((*Connection).declarePublisher),
	streamwire.KeyDeletePublisher:   action((*Connection).deletePublisher),
	streamwire.KeyUnsubscribe:       action((*Connection).unsubscribe),
	streamwire.KeyCreate:            action((*Connection).create),
	streamwire.KeyDelete:            action((*Connection).delete),
	streamwire.KeyCreateSuperStream: action((*Connection).createSuperStream),
	streamwire.KeyDeleteSuperStream: action((*Connection).deleteSuperStream),
	streamwire.KeyQuerySequence:     query((*Connection).querySequence),
	streamwire.KeyQueryOffset:       query((*Connection).queryOffset),
	streamwire.KeyRoute:             query((*Connection).route),
	streamwire.KeyPartitions:        query((*Connection).partitions),
	streamwire.KeyStats:             query((*Connection).stats),
	streamwire.KeyCommandVersions:   query((*Connection).exchangeVersions),
}

// content is a pointer to T that a frame can carry.
type content[T any] interface {
	*T
	streamwire.Content
}

// query makes a handler whose answer has a content, even after an error.
func query[Request, Answer any, R content[Request], A content[Answer]](ask func(*Connection, Request) (Answer, error)) handler {
	return func(c *Connection, frame streamwire.Frame) error {
		var id streamwire.Correlation
		var request Request
		if err := streamwire.Decode(frame.Payload, &id, R(&request)); err != nil {
			return err
		}
		answer, err := ask(c, request)
		return c.answer(frame.Key, id, A(&answer), err)
	}
}

func action[Request any, R content[Request]](act func(*Connection, Request) error) handler {
	return query[Request, streamwire.Nothing, R](func(c *Connection, request Request) (streamwire.Nothing, error) {
		return streamwire.Nothing{}, act(c, request)
	})
}

func (c *Connection) create(request streamwire.Create) error {
	return c.session.CreateStream(request.Stream, argument.FromCreation(request.Arguments))
}

func (c *Connection) delete(name streamwire.Name) error { return c.session.DeleteStream(string(name)) }

func (c *Connection) createSuperStream(request streamwire.CreateSuperStream) error {
	return c.session.CreateSuperStream(broker.SuperStream{
		Name: request.Name, Partitions: request.Partitions, BindingKeys: request.BindingKeys, Arguments: argument.FromCreation(request.Arguments),
	})
}

func (c *Connection) deleteSuperStream(name streamwire.Name) error {
	return c.session.DeleteSuperStream(string(name))
}

func (c *Connection) route(request streamwire.Route) (streamwire.Names, error) {
	return c.session.VHost().Route(request.SuperStream, request.Key)
}

func (c *Connection) partitions(name streamwire.Name) (streamwire.Names, error) {
	return c.session.VHost().Partitions(string(name))
}

func (c *Connection) querySequence(request streamwire.Reference) (streamwire.Number, error) {
	sequence, err := c.session.Sequence(request.Stream, request.Name)
	return streamwire.Number(sequence), err
}

var errNoOffset = mistakef(streamwire.NoOffset, "no offset is stored under that name")

func (c *Connection) queryOffset(request streamwire.Reference) (streamwire.Number, error) {
	offset, found, err := c.session.Cursor(request.Stream, request.Name)
	// No offset is stored under a name that could not be a cursor's.
	if err == nil && (!found || offset < 0) || codeOf(err) == streamwire.PreconditionFailed {
		return 0, errNoOffset
	}
	return streamwire.Number(offset), err
}

// handleStoreOffset can only log a refusal, as the command has no answer.
func (c *Connection) handleStoreOffset(frame streamwire.Frame) error {
	var reference streamwire.Reference
	var offset streamwire.Number
	if err := streamwire.Decode(frame.Payload, &reference, &offset); err != nil {
		return err
	}
	err := c.session.StoreOffset(reference.Stream, reference.Name, max(-1, int64(offset)))
	if errors.Is(err, stream.ErrClosed) {
		return err
	}
	if err != nil {
		c.logRarely("did not store an offset", err)
	}
	return nil
}

// stats gives offsets under the names of RabbitMQ's chunk IDs. Any message may start a chunk here.
// Only the next offset, which RabbitMQ does not give, shows that the newest messages have gone.
func (c *Connection) stats(name streamwire.Name) (streamwire.Stats, error) {
	q, err := c.session.Stream(string(name))
	if err != nil {
		return nil, err
	}
	span, err := q.Span()
	return streamwire.Stats{
		"first_chunk_id": span.Oldest, "last_chunk_id": span.Newest, "committed_chunk_id": span.Newest, "committed_offset": span.Newest,
		streamwire.NextOffsetStat: span.Next,
	}, err
}

// knownVersions are those of the commands that a client sends on an open connection.
var knownVersions = func() (versions streamwire.Versions) {
	for _, key := range []streamwire.Key{
		streamwire.KeyDeclarePublisher, streamwire.KeyPublish, streamwire.KeyQuerySequence, streamwire.KeyDeletePublisher,
		streamwire.KeySubscribe, streamwire.KeyCredit, streamwire.KeyStoreOffset, streamwire.KeyQueryOffset, streamwire.KeyUnsubscribe,
		streamwire.KeyCreate, streamwire.KeyDelete, streamwire.KeyMetadata, streamwire.KeyClose, streamwire.KeyHeartbeat,
		streamwire.KeyRoute, streamwire.KeyPartitions, streamwire.KeyStats, streamwire.KeyCreateSuperStream, streamwire.KeyDeleteSuperStream,
	} {
		known := streamwire.VersionRange{Key: key, Min: 1, Max: 1}
		if key == streamwire.KeyPublish {
			known.Max = 2
		}
		versions = append(versions, known)
	}
	return versions
}()

func (c *Connection) exchangeVersions(clients streamwire.Versions) (streamwire.Versions, error) {
	for _, known := range clients {
		if known.Key == streamwire.KeyDeliver && known.Max >= 2 {
			c.deliverVersion = 2
		}
	}
	return knownVersions, nil
}

// handleMetadata names one broker, the node that was asked, as the leader of every stream.
func (c *Connection) handleMetadata(frame streamwire.Frame) error {
	var id streamwire.Correlation
	var names streamwire.Names
	if err := streamwire.Decode(frame.Payload, &id, &names); err != nil {
		return err
	}
	var metadata streamwire.Metadata
	for _, name := range names {
		found := streamwire.StreamMetadata{Name: name, Code: streamwire.StreamDoesNotExist, Leader: streamwire.NoBroker}
		if q, err := c.session.VHost().Queue(name); err == nil && q.IsStream() {
			found.Code, found.Leader = streamwire.OK, 0
			metadata.Brokers = []streamwire.Broker{{Host: c.terms.address.Host, Port: uint32(c.terms.address.Port)}}
		}
		metadata.Streams = append(metadata.Streams, found)
	}
	c.send(frame.Key|streamwire.Response, &id, &metadata)
	return nil
}

// logRarely is for what a client can cause with every message.
func (c *Connection) logRarely(message string, cause error) {
	if now := time.Now(); now.Sub(c.loggedAt) >= time.Second {
		c.loggedAt = now
		c.log(slog.LevelWarn, message, cause)
	}
}

// unusedPause is many times what a client takes to act on the answer to a metadata request.
const unusedPause = 2 * time.Millisecond

// pauseIfUnused holds back the answer that leaves a connection with no publisher and
// no subscription. RabbitMQ's Go client closes the connection on that answer, but may
// meanwhile give it to a consumer or producer that is starting, which then fails. The
// pause lets one that starts as the other ends find the connection still in use.
func (c *Connection) pauseIfUnused() {
	var unused bool
	c.locked(func() { unused = len(c.publishers)+len(c.subscriptions) == 0 })
	if unused {
		time.Sleep(unusedPause)
	}
}
