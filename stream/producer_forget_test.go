package stream

import (
	"fmt"
	"testing"
)

func TestAFullLogForgetsItsOldestTemporaryProducers(t *testing.T) {
	const temporary = maxForgottenProducers + 2
	name := func(index int) string { return fmt.Sprint(temporaryProducerPrefix, 1_700_000_000+index, ".x") }
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	add := func(count int, name func(int) string) {
		var b Batch
		for index := range count {
			b.Append(log, &Entry{Producer: []byte(name(index)), Sequence: 7})
		}
		f.commit(&b)
	}
	wantSequences := func(wanted map[string]int64) {
		t.Helper()
		for producer, want := range wanted {
			sequence, err := log.Sequence(producer)
			check(t, err)
			equal(t, producer, sequence, want)
		}
	}
	add(MaxProducers-temporary, func(index int) string { return fmt.Sprint("lasting", index) })
	add(temporary, name)
	check(t, log.AdmitProducer([]byte("lasting0")))
	wantSequences(map[string]int64{name(0): 7})

	check(t, log.AdmitProducer([]byte("new")))
	wanted := map[string]int64{name(0): 0, name(maxForgottenProducers - 1): 0, name(maxForgottenProducers): 7, "lasting0": 7}
	wantSequences(wanted)
	f.reopen()
	log = f.Log(log.ID())
	wantSequences(wanted)

	add(maxForgottenProducers, func(index int) string { return fmt.Sprint("more", index) })
	check(t, log.AdmitProducer([]byte("new")))
	add(2, func(index int) string { return fmt.Sprint("last", index) })
	wantError(t, log.AdmitProducer([]byte("new")), ErrTooManyProducers)
}
