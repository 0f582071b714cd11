package main

import (
	"runtime"
	"testing"
)

func TestOnlyLastingMemoryRaisesTheCollectorsLimit(t *testing.T) {
	limit := collectorLimit{least: 100}
	for range lastingSeconds - 1 {
		equal(t, limit.next(1000), 100)
	}
	equal(t, limit.next(1000), 1500)
	equal(t, limit.next(10), 100)
	equal(t, liveBytes() > 0, true)
}

func TestAGrowingTopologyGetsRoomAtEachCollection(t *testing.T) {
	equal(t, roomToGrow(900, 900), 1800)
	equal(t, roomToGrow(900, 30), 930)
	equal(t, roomToGrow(900, 2000), 1800)
	collected := nextCollection()
	runtime.GC()
	<-collected
	equal(t, sumMetrics("/gc/scan/heap:bytes") > 0, true)
}

func TestOnlySmallMachinesGetMoreThreadsThanCores(t *testing.T) {
	for cores, want := range map[int]int{1: 2, 2: 4, 3: 4, 4: 4, 64: 64} {
		equal(t, threadsFor(cores), want)
	}
}
