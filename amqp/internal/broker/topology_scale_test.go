package broker_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

func streamNamed(name string) broker.QueueDefinition {
	return broker.QueueDefinition{Name: name, Durable: true, Arguments: wire.Table{"x-queue-type": "stream"}}
}

func policyFor(t *testing.T, name, pattern string, priority int64) *broker.Policy {
	policy, err := broker.NewPolicy(broker.PolicyDefinition{
		Name: name, Pattern: pattern, Priority: priority, Definition: wire.Table{"max-age": fmt.Sprint(priority+1, "h")},
	})
	amqptest.Check(t, err)
	return policy
}

// checkPolicies compares each stream's and exchange's policy with what trying them all gives.
func checkPolicies(t *testing.T, v *broker.VHost) {
	t.Helper()
	policies := v.Policies()
	var patterns []*regexp.Regexp
	for _, p := range policies {
		patterns = append(patterns, regexp.MustCompile(p.Pattern))
	}
	check := func(name string, got *broker.Policy) {
		var want *broker.Policy
		if index := slices.IndexFunc(patterns, func(r *regexp.Regexp) bool { return r.MatchString(name) }); index >= 0 {
			want = policies[index]
		}
		if got != want {
			t.Fatalf("%q has the policy %+v, want %+v", name, got, want)
		}
	}
	for _, e := range v.Exchanges() {
		check(e.Name, e.Policy())
	}
	for _, q := range v.Queues() {
		check(q.Name, q.Policy())
		hours := cmp.Or(q.Policy(), &broker.Policy{PolicyDefinition: broker.PolicyDefinition{Priority: -1}}).Priority + 1
		if age := q.Settings().Retention.MaxAge; age != time.Duration(hours)*time.Hour {
			t.Fatalf("%s keeps %v, want %d hours", q.Name, age, hours)
		}
	}
}

var somePatterns = []string{`^a`, `^ab`, `^ab$`, `^a$`, `^aba$`, `^b.a`, `^b(a|b)$`, `b$`, `^ba*`, `^$`, `.*`, `^amq\.`, `(?i)^B`}

func TestEachNameHasThePolicyThatWins(t *testing.T) {
	f := newFixture(t)
	defer f.stop()
	random := rand.New(rand.NewPCG(1, 1))
	somePolicy := func() *broker.Policy {
		return policyFor(t, strconv.Itoa(random.IntN(6)), somePatterns[random.IntN(len(somePatterns))], random.Int64N(3))
	}
	for range 300 {
		v, name := f.session.VHost(), ""
		for range 1 + random.IntN(3) {
			name += string("ab"[random.IntN(2)])
		}
		var err error
		switch step := random.IntN(40); {
		case step == 0:
			f.stop()
			f.start()
		case step < 6:
			_, err = f.session.DeclareQueue(streamNamed(name))
		case step < 9:
			_, err = f.session.DeclareExchange(broker.ExchangeDefinition{Name: name, Type: "direct"})
		case step < 11:
			_, err = f.session.DeleteQueue(name, broker.Conditions{})
		case step < 20:
			_ = v.DeletePolicy(strconv.Itoa(random.IntN(6))) // there may be none
		case step < 26:
			topology := &broker.Topology{Policies: []*broker.Policy{somePolicy(), somePolicy(), somePolicy()}, Queues: []broker.QueueDefinition{streamNamed(name)}}
			err = f.broker.Import(broker.Definitions{Topologies: map[string]*broker.Topology{"/": topology}})
		default:
			_, err = v.PutPolicy(somePolicy())
		}
		amqptest.Check(t, err)
		checkPolicies(t, f.session.VHost())
	}
}

func TestPoliciesThatChangeAtOnceAllHold(t *testing.T) {
	f := newFixture(t)
	defer f.stop()
	var changers sync.WaitGroup
	for changer := range 4 {
		changers.Go(func() {
			for round := range 25 {
				_, putErr := f.session.VHost().PutPolicy(policyFor(t, strconv.Itoa(changer), somePatterns[(changer+round)%len(somePatterns)], int64(round%3)))
				_, declareErr := f.session.DeclareQueue(streamNamed(fmt.Sprint("ab"[round%2:], changer, round)))
				if err := cmp.Or(putErr, declareErr); err != nil {
					t.Error(err)
				}
			}
		})
	}
	changers.Wait()
	checkPolicies(t, f.session.VHost())
}

func TestAVHostsStatsAreTheSumOfItsQueues(t *testing.T) {
	f := newFixture(t)
	defer f.stop()
	check := func(wantActive int) {
		t.Helper()
		v := f.session.VHost()
		f.store.Recount()
		got := v.Stats()
		var want broker.QueueStats
		for _, q := range v.Queues() {
			want, _ = q.Stats()
			want.First, want.Next = 0, 0
		}
		want.Published = f.broker.Counters.Published.Load()
		if active := v.ActiveQueues().Len(); got != want || active != wantActive {
			t.Fatalf("got %+v with %d active, want %+v with %d", got, active, want, wantActive)
		}
	}
	f.declare(wire.Table{"x-queue-type": "stream", "x-max-length": int64(2)})
	for range 3 {
		f.send(nil, "hello")
		check(0)
	}
	reader := f.consume("s", 1, nil)
	check(1)
	reader.Cancel()
	check(0)
	f.consume("s", 1, wire.Table{"x-stream-group": "g"}).Cancel()
	check(1)
	f.stop()
	f.start()
	check(1)
	amqptest.Check(t, f.session.DeleteGroup("s", "g"))
	check(0)
	for _, arguments := range []wire.Table{nil, {"x-queue-type": "quorum"}} {
		_, err := f.session.DeleteQueue("s", broker.Conditions{})
		amqptest.Check(t, err)
		check(0)
		f.declare(arguments)
		f.send(nil, "hello")
		check(1)
	}
}
