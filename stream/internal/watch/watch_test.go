package watch

import "testing"

func TestAWatcherIsCalledUntilItStops(t *testing.T) {
	var list List
	calls := 0
	count := func() { calls++ }
	stop := list.Add(count)
	list.Add(count)
	list.Wake()
	stop()
	list.Wake()
	if calls != 3 {
		t.Errorf("got %d calls, want 3", calls)
	}
}
