package stream

import (
	"fmt"
	"maps"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// MaxProducers is how many producers' sequences one log remembers. Only temporary
	// ones are ever forgotten, so names made afresh for each run would grow for ever.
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
	// forgotten is set if that commit removes the producer instead.
	forgotten bool
}

// AdmitProducer refuses a new producer's name if the log has MaxProducers. But first
// it forgets the oldest of those that are named "runnel.temporary." and then a time.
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
	if known, err := l.hasProducer(string(name)); known || err != nil {
		return err
	}
	return l.forgetTemporaryProducers()
}

func (l *Log) hasProducer(name string) (bool, error) {
	if err := l.store.beginRead(); err != nil {
		return false, err
	}
	defer l.store.endRead()
	_, known, err := l.store.readSequence(producerName{l.id, name})
	return known, err
}

func (s *Store) readSequence(producer producerName) (sequence int64, known bool, err error) {
	known, err = s.engine.Get(producer.key(), func(value []byte) (err error) {
		sequence, err = format.DecodeNumber(value)
		return err
	})
	return sequence, known, err
}

// Sequence returns the highest that the log has stored for a producer, or 0 if
// there is none. It counts every commit before it, and waits until those are on disk.
func (l *Log) Sequence(producer string) (sequence int64, err error) {
	ticket, err := l.store.write(func(w *write) (err error) {
		w.urgent = true
		sequence, _, err = l.store.latestSequence(producerName{l.id, producer})
		return err
	})
	if err != nil {
		return 0, err
	}
	return sequence, l.store.Await(ticket)
}

// Sequences returns the highest sequence of each producer, by name. The latest may still await their fsync.
func (l *Log) Sequences() (map[string]int64, error) {
	keys, sequences := format.KindProducer.Of(l.id), map[string]int64{}
	nameAt := len(format.ProducerKey(l.id, ""))
	err := l.store.scan(keys, func(key, value []byte) (err error) {
		sequences[string(key[nameAt:])], err = format.DecodeNumber(value)
		return err
	})
	return sequences, err
}

// latestSequence counts the writes in flight too. It is for use within a write.
func (s *Store) latestSequence(producer producerName) (sequence int64, known bool, err error) {
	if cached, found := s.producers[producer]; found {
		return cached.sequence, !cached.forgotten, nil
	}
	return s.readSequence(producer)
}

// sequenceUpdate advances the sequences of one log's producers within a write.
type sequenceUpdate struct {
	write      *write
	log        *Log
	head       *format.Head
	highest    map[producerName]int64
	duplicates int64

	// While one producer's records are stored, its name and sequence are kept here, and not looked up for each.
	current         string
	currentSequence int64
	// stored is the fate of the latest record.
	stored bool
}

// admit is advance for a record that may share its fate with the one before.
func (u *sequenceUpdate) admit(record *specialRecord) (fresh bool, err error) {
	if !record.withPrevious || record.producer == "" {
		u.stored, err = u.advance(record.producer, record.sequence)
	} else if !u.stored {
		u.duplicates++
	}
	return u.stored, err
}

// advance reports whether a record is to be stored. One with no producer is.
func (u *sequenceUpdate) advance(name string, sequence int64) (fresh bool, err error) {
	if name == "" {
		return true, nil
	}
	highest, known := u.currentSequence, true
	if name != u.current {
		u.noteCurrent()
		producer := producerName{u.log.id, name}
		highest, known = u.highest[producer]
		if !known {
			highest, known, err = u.write.store.latestSequence(producer)
		}
	}
	switch {
	case err != nil:
		return false, err
	case !known:
		u.head.Producers++
	case sequence <= highest:
		u.duplicates++
		return false, nil
	}
	u.current, u.currentSequence = name, sequence
	return true, nil
}

func (u *sequenceUpdate) noteCurrent() {
	if u.current == "" {
		return
	}
	if u.highest == nil {
		u.highest = map[producerName]int64{}
	}
	u.highest[producerName{u.log.id, u.current}] = u.currentSequence
}

func (u *sequenceUpdate) save() {
	u.noteCurrent()
	w, store := u.write, u.write.store
	for producer, sequence := range u.highest {
		w.set(producer.key(), format.AppendNumber(w.value[:0], sequence))
	}
	w.then(func() {
		store.activity.duplicates.Add(u.duplicates)
		for producer, sequence := range u.highest {
			store.producers[producer] = cachedSequence{sequence: sequence, commit: w.counters.Commit}
		}
		if len(store.producers) > maxCachedProducers {
			applied := store.pipeline.applied.Load()
			maps.DeleteFunc(store.producers, func(_ producerName, cached cachedSequence) bool { return cached.commit <= applied })
		}
	})
}
