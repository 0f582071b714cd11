package broker

import (
	"bytes"
	"sync"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// StoredUsers reads users from a store's metadata, on a node that has no Broker
// because it does not lead. It is safe for concurrent use.
type StoredUsers struct {
	read func(key string) (value []byte, found bool, err error)

	mu sync.Mutex
	// decoded keeps a user the same *auth.User for as long as its record is the same, as in a Broker.
	decoded map[string]decodedUser
}

type decodedUser struct {
	record []byte
	user   *auth.User
}

// NewStoredUsers takes the function that reads one entry of the metadata.
func NewStoredUsers(read func(key string) (value []byte, found bool, err error)) *StoredUsers {
	return &StoredUsers{read: read, decoded: map[string]decodedUser{}}
}

// Find returns nil if there is no such user, or if its record cannot be read.
func (s *StoredUsers) Find(name string) *auth.User {
	value, found, err := s.read(recordUser.key(name))
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || !found {
		delete(s.decoded, name)
		return nil
	}
	if known := s.decoded[name]; bytes.Equal(known.record, value) {
		return known.user
	}
	fields, err := wire.DecodeTable(bytes.Clone(value))
	if err != nil {
		return nil
	}
	user, err := decodeUser(record(fields))
	if err != nil {
		return nil
	}
	s.decoded[name] = decodedUser{record: value, user: user}
	return user
}

// Current is as [Broker.Current].
func (s *StoredUsers) Current(loggedIn *auth.User) *auth.User {
	return currentUser(loggedIn, s.Find(loggedIn.Name))
}
