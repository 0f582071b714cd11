package amqp_test

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rabbitmq/amqp091-go"
)

const (
	// lastAttempts allow for a check that a node disturbs by finding damage, and for a late commit.
	lastAttempts = 5
	// positionKey holds the last entry that a node has applied. The keys after
	// compactionKey list its own pending compactions, and alone may differ.
	positionKey, compactionKey = "\x01", "\x03"
)

// finish checks every model once more, and then compares the nodes.
func (s *simulation) finish() {
	for _, step := range []func() bool{s.checkModels, s.compareNodes} {
		for attempt := 1; !s.failed() && s.settle(s.members()) && !step(); attempt++ {
			if attempt == lastAttempts {
				s.fail("the cluster never comes to rest")
			}
		}
	}
}

// checkModels reports false if it was disturbed.
func (s *simulation) checkModels() bool {
	start := time.Now()
	ended, end := context.WithCancel(s.t.Context())
	end()
	_, actors := s.startActors(ended)
	actors.Wait()
	var whole []amqp091.Delivery
	v := s.visit(s.lastLeader().running.Load())
	v.run(func() {
		v.checking = true
		l := &life{referee: v, t: v, channel: v.Channel()}
		s.bulk.check(l)
		l.channel.DeclareStream(historyStream, nil)
		whole = l.look(historyStream)
	})
	time.Sleep(time.Nanosecond)
	if !s.calmSince(start) {
		return false
	}
	if err := s.history.check(whole); err != nil {
		s.fail("broken promise: %v", err)
	}
	return true
}

// compareNodes stops all nodes, parted so that none can commit, and reports false if they had not all applied the same entry.
func (s *simulation) compareNodes() bool {
	s.setStormy(true)
	members := s.members()
	s.block(members, members)
	var stopping sync.WaitGroup
	for _, m := range members {
		stopping.Go(m.stop)
	}
	stopping.Wait()
	var first *machine
	var want map[string]string
	for _, m := range members {
		got, err := keySpace(m.files)
		switch {
		case err != nil && m.damaged.Load():
		case err != nil:
			s.fail("reading the keys of %s: %v", m.name, err)
		case first == nil:
			first, want = m, got
		case got[positionKey] != want[positionKey]:
			return false
		case !maps.Equal(got, want):
			s.fail("broken promise: %s and %s have applied the same entries, and differ at the key %q", first.name, m.name, firstDifference(got, want))
		}
	}
	return true
}

func firstDifference(x, y map[string]string) string {
	for _, key := range slices.AppendSeq(slices.Sorted(maps.Keys(x)), maps.Keys(y)) {
		inX, hasX := x[key]
		if inY, hasY := y[key]; hasX != hasY || inX != inY {
			return key
		}
	}
	return ""
}

func keySpace(files vfs.FS) (keys map[string]string, err error) {
	db, err := pebble.Open(nodeDir+"/pebble", &pebble.Options{
		FS: files, ReadOnly: true, CacheSize: 1, Logger: silentLogger{pebble.DefaultLogger},
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}},
	})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	iterator, err := db.NewIter(nil)
	if err != nil {
		return nil, err
	}
	keys = map[string]string{}
	for iterator.First(); iterator.Valid(); iterator.Next() {
		if !bytes.HasPrefix(iterator.Key(), []byte(compactionKey)) {
			keys[string(iterator.Key())] = string(iterator.Value())
		}
	}
	return keys, iterator.Close()
}
