package stream

import (
	"fmt"
	"maps"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// MaxProducers is how many producers' sequences one log remembers. They are
	// never forgotten, so a name made afresh for each run would grow for ever.
	MaxProducers = 100_000
	// maxCachedProducers bounds the sequences held in memory, over all logs, but
	// for those in flight.
	maxCachedProducers = 32 << 10
)

// ErrTooManyProducers is AdmitProducer's refusal.
var ErrTooManyProducers = fmt.Errorf("the limit of %d producer names is reached", MaxProducers)

type producerName struct {
	log  uint64
	name string
}

func (p producerName) key() []byte { return format.ProducerKey(p.log, p.name) }

// cachedSequence is a producer's highest sequence, and the commit that stores it.
type cachedSequence struct {
	sequence int64
	commit   uint64
}

// AdmitProducer refuses a new producer's name if the log has MaxProducers.
func (l *Log) AdmitProducer(name []byte) error {
	if l.latest().head.Producers < MaxProducers {
		return nil
	}
	// The name may be one of those that are in flight.
	if l.latest().head.Producers > l.view().applied.Producers {
		if err := l.store.awaitApplied(); err != nil {
			return err
		}
	}
	if err := l.store.beginRead(); err != nil {
		return err
	}
	defer l.store.endRead()
	_, known, err := l.store.readSequence(producerName{l.id, string(name)})
	if err == nil && !known {
		return ErrTooManyProducers
	}
	return err
}

func (s *Store) readSequence(producer producerName) (sequence int64, known bool, err error) {
	known, err = s.engine.Get(producer.key(), func(value []byte) (err error) {
		sequence, err = format.DecodeNumber(value)
		return err
	})
	return sequence, known, err
}

// sequenceUpdate advances the sequences of one log's producers within a write.
type sequenceUpdate struct {
	write      *write
	log        *Log
	head       *format.Head
	highest    map[producerName]int64
	duplicates int64
}

// advance reports whether a record is to be stored. One with no producer is.
func (u *sequenceUpdate) advance(name string, sequence int64) (fresh bool, err error) {
	if name == "" {
		return true, nil
	}
	store, producer := u.write.store, producerName{u.log.id, name}
	highest, known := u.highest[producer]
	if !known {
		var cached cachedSequence
		cached, known = store.producers[producer]
		highest = cached.sequence
	}
	if !known {
		highest, known, err = store.readSequence(producer)
		if err != nil {
			return false, err
		}
	}
	if known && sequence <= highest {
		u.duplicates++
		return false, nil
	}
	if !known {
		u.head.Producers++
	}
	if u.highest == nil {
		u.highest = map[producerName]int64{}
	}
	u.highest[producer] = sequence
	return true, nil
}

func (u *sequenceUpdate) save() {
	w, store := u.write, u.write.store
	for producer, sequence := range u.highest {
		w.set(producer.key(), format.AppendNumber(w.value[:0], sequence))
	}
	w.then(func() {
		store.activity.duplicates.Add(u.duplicates)
		for producer, sequence := range u.highest {
			store.producers[producer] = cachedSequence{sequence, w.counters.Commit}
		}
		if len(store.producers) > maxCachedProducers {
			applied := store.pipeline.applied.Load()
			maps.DeleteFunc(store.producers, func(_ producerName, cached cachedSequence) bool { return cached.commit <= applied })
		}
	})
}
