package stream

import (
	"fmt"
	"slices"
	"testing"
)

func TestEntriesThatShareASequence(t *testing.T) {
	forJournals(t, func(t *testing.T, newFixture fixtureMaker) {
		f := newFixture(t, Options{})
		log := f.createLog(LogOptions{})
		pair := func(producer string, sequence int64) []*Entry {
			name := []byte(producer)
			return []*Entry{{Producer: name, Sequence: sequence}, {Producer: name, Sequence: sequence, WithPrevious: true}}
		}
		f.append(log, slices.Concat(pair("ada", 1), pair("bob", 1), pair("ada", 1), pair("ada", 5), pair("bob", 0))...)
		f.append(log, slices.Concat(pair("ada", 5), pair("bob", 2))...)
		equal(t, "the end", log.End(), 8)

		f.reopen()
		log = f.Log(log.ID())
		for producer, want := range map[string]int64{"ada": 5, "bob": 2, "nobody": 0} {
			sequence, err := log.Sequence(producer)
			check(t, err)
			equal(t, producer, sequence, want)
		}
		all, err := log.Sequences()
		check(t, err)
		equal(t, "all sequences", fmt.Sprint(all), "map[ada:5 bob:2]")
	})
}
