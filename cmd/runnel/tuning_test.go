package main

import "testing"

func TestOnlyLastingMemoryRaisesTheCollectorsLimit(t *testing.T) {
	limit := collectorLimit{least: 100}
	for range lastingSeconds - 1 {
		equal(t, limit.next(1000), 100)
	}
	equal(t, limit.next(1000), 1500)
	equal(t, limit.next(10), 100)
	equal(t, liveBytes() > 0, true)
}
