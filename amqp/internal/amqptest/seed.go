package amqptest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/stream"
)

// QuickPassword hashes a password as RabbitMQ does, which costs a login none of bcrypt's time.
func QuickPassword(text string) *auth.Password {
	const salt = "salt"
	sum := sha256.Sum256([]byte(salt + text))
	return &auth.Password{Algorithm: auth.RabbitSHA256, Hash: append([]byte(salt), sum[:]...)}
}

// newMetadata is what a new server stores, but that guest has a QuickPassword.
var newMetadata = sync.OnceValues(func() (metadata map[string][]byte, err error) {
	store, err := stream.Open(stream.Options{Dir: "data", FS: vfs.NewMem()})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	b, err := broker.Open(store, broker.Options{})
	if err != nil {
		return nil, err
	}
	defer b.Stop()
	_, err = b.PutUser("guest", func(user *auth.User, _ bool) error {
		user.Password = QuickPassword("guest")
		return nil
	})
	metadata = map[string][]byte{}
	return metadata, errors.Join(err, store.Metadata(func(key string, value []byte) error {
		metadata[key] = bytes.Clone(value)
		return nil
	}))
})

// Seed sets up an empty store as a server would, but sooner. It leaves any other store alone.
func Seed(store *stream.Store) error {
	empty := true
	err := store.Metadata(func(string, []byte) error {
		empty = false
		return nil
	})
	if err != nil || !empty {
		return err
	}
	metadata, err := newMetadata()
	if err != nil {
		return err
	}
	var batch stream.Batch
	for key, value := range metadata {
		batch.SetMetadata(key, value)
	}
	ticket, err := store.Commit(&batch)
	store.Wait(ticket)
	return err
}
