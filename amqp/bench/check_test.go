package bench

import "testing"

func TestChecker(t *testing.T) {
	message := func(number int, offset int64) delivery {
		return delivery{offset: offset, body: appendBody(nil, number, smallBodyBytes)}
	}
	load := load{routes: make([]route, 3), count: 6, bodyBytes: smallBodyBytes}
	room := checkStream(load, 2)
	filtered := checker{load: load, next: 2, step: 3, streams: 1, inexact: true}
	for name, test := range map[string]struct {
		checker    checker
		deliveries []delivery
		// want is in the last delivery's error. If it is empty, the checker must be done.
		want string
	}{
		"one of three streams":    {room, []delivery{message(2, 0), message(5, 1)}, ""},
		"another stream's":        {room, []delivery{message(1, 0)}, "not asked for"},
		"a gap in the offsets":    {room, []delivery{message(2, 0), message(5, 2)}, "at offset 2, not 1"},
		"no offset":               {room, []delivery{message(2, noOffset)}, "without an x-stream-offset"},
		"an invented message":     {room, []delivery{message(-1, 0)}, "never published"},
		"an empty body":           {room, []delivery{{}}, "a body of 0 bytes"},
		"an exact filter":         {filtered, []delivery{message(2, 2), message(5, 5)}, ""},
		"an inexact filter":       {filtered, []delivery{message(0, 0), message(2, 2), message(4, 4), message(5, 5)}, ""},
		"a filter that loses one": {filtered, []delivery{message(1, 1), message(3, 3)}, "lost"},
		"extras out of order":     {filtered, []delivery{message(1, 1), message(0, 0)}, "out of order"},
	} {
		t.Run(name, func(t *testing.T) {
			var err error
			for _, got := range test.deliveries {
				if err != nil || test.checker.done() {
					t.Fatalf("ended early, with %v", err)
				}
				err = test.checker.check(got)
			}
			if test.want != "" {
				checkError(t, err, test.want)
			} else if err != nil || !test.checker.done() {
				t.Errorf("got %v, done %t", err, test.checker.done())
			}
		})
	}
}
