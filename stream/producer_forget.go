package stream

import "github.com/runnel/runnel/stream/internal/format"

const (
	// temporaryProducerPrefix starts a name that is made for one run of a program.
	// The time of that run follows it, so the oldest names come first.
	temporaryProducerPrefix = "runnel.temporary."
	// maxForgottenProducers keeps the write that forgets names short, and such writes rare.
	maxForgottenProducers = 1000
)

// forgetTemporaryProducers makes room for new names in a log that has
// MaxProducers. It fails with ErrTooManyProducers if none is temporary.
func (l *Log) forgetTemporaryProducers() error {
	names, err := l.Producers(temporaryProducerPrefix, maxForgottenProducers)
	if err != nil {
		return err
	}
	if len(names) == 0 && l.latest().head.Producers >= MaxProducers {
		return ErrTooManyProducers
	}
	return l.store.writeAndApply(func(w *write) error {
		change := l.latest()
		if l.deleting || change.head.Producers < MaxProducers {
			return nil // another caller has made room
		}
		for _, name := range names {
			if err := w.forgetProducer(producerName{l.id, name}, &change.head); err != nil {
				return err
			}
		}
		w.changeLog(change)
		return nil
	})
}

func (w *write) forgetProducer(producer producerName, head *format.Head) error {
	sequence, known, err := w.store.latestSequence(producer)
	if err != nil || !known {
		return err
	}
	head.Producers--
	w.remove(producer.key(), len(format.AppendNumber(w.value[:0], sequence)))
	w.then(func() { w.store.producers[producer] = cachedSequence{commit: w.counters.Commit, forgotten: true} })
	return nil
}
