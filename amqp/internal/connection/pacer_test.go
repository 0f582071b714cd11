package connection

import (
	"testing"
	"time"
)

func TestOnlyAFloodOfSmallWritesIsPaced(t *testing.T) {
	const messageBytes = 160
	type traffic struct {
		messages, reads   int64
		overlapped, mixed bool
	}
	flood := traffic{messages: 400, reads: 100, overlapped: true}
	held := traffic{messages: 400, reads: 4}
	for name, test := range map[string]struct {
		intervals []traffic
		paced     bool
	}{
		"a flood":                        {[]traffic{flood}, true},
		"a flood that is being paced":    {[]traffic{flood, held, held}, true},
		"one confirm at a time":          {[]traffic{{messages: 100, reads: 100}}, false},
		"a flood, then one at a time":    {[]traffic{flood, {messages: 100, reads: 100}}, false},
		"a trickle":                      {[]traffic{{messages: 20, reads: 20, overlapped: true}}, false},
		"a client that batches":          {[]traffic{{messages: 4000, reads: 10, overlapped: true}}, false},
		"a flood, then large batches":    {[]traffic{flood, {messages: 4000, reads: 4}}, false},
		"a flood beside acks or methods": {[]traffic{flood, {messages: 400, reads: 4, mixed: true}}, false},
	} {
		now, received := time.Unix(1, 0), int64(0)
		p := pacer{since: now}
		for _, each := range test.intervals {
			p.messages, p.reads, p.overlapped, p.mixed = each.messages, each.reads-1, each.overlapped, each.mixed
			now, received = now.Add(paceInterval), received+each.messages*messageBytes
			p.judge(now, received)
		}
		if p.active != test.paced {
			t.Errorf("%s: paced is %v", name, p.active)
		}
	}
}
