package connection

import (
	"sync"
	"testing"
)

func TestAPauseTurnsTheWriterAwayAndThenWakesIt(t *testing.T) {
	var g consumers
	wakes := 0
	g.init(func() { wakes++ })
	g.whilePaused(func() {})
	g.whilePaused(func() {
		locked := g.lockUnlessPaused()
		if locked || wakes != 0 {
			t.Fatalf("during a pause, the writer's lock is %v after %d wakes", locked, wakes)
		}
	})
	if wakes != 1 {
		t.Errorf("the writer was woken %d times", wakes)
	}
}

func TestReaderAndWriterNeverUseConsumersAtOnce(t *testing.T) {
	const rounds = 2000
	var g consumers
	g.init(func() {})
	uses := 0
	use := func() { uses++ }
	var writer sync.WaitGroup
	writer.Go(func() {
		for done := 0; done < rounds; {
			locked := g.lockUnlessPaused()
			if locked {
				use()
				g.unlockFor(use)
				g.unlock()
				done++
			}
		}
	})
	for range rounds {
		g.locked(use)
		g.whilePaused(use)
	}
	writer.Wait()
	if uses != 4*rounds {
		t.Errorf("%d of %d uses counted", uses, 4*rounds)
	}
}

func TestAPanicEndsAPause(t *testing.T) {
	var g consumers
	g.init(func() {})
	func() {
		defer func() { _ = recover() }()
		g.whilePaused(func() { panic("in a consumer") })
	}()
	locked := g.lockUnlessPaused()
	if !locked {
		t.Error("deliveries are still paused")
	}
}
