package amqp_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

var (
	clusterSeeds = flag.Int("cluster-seeds", 12, "how many seeds TestClusterSimulation runs; with -short, a third of that")
	stuckAfter   = flag.Duration("stuck-after", 3*time.Minute, "the real time after which a seed is taken to have stopped the simulated clock")
	keepGoing    = flag.Bool("keep-going", false, "whether it goes on after a seed has failed")
)

// recoveryTime is the simulated time in which a cluster must serve again, once its faults have ended.
const recoveryTime = time.Minute

// seedsThatFoundFaults are run every time. In 1158 a node finds damage while it starts, and must not go on to lead.
var seedsThatFoundFaults = []int{1158}

// TestClusterSimulation runs the actors of TestPowerLoss against clusters of whole nodes, on
// simulated disks, network and clock. Storms of faults alternate with calms, in which
// the actors check. A seed fixes the faults and the clients' choices, but neither the
// scheduler's nor raft's own timers.
func TestClusterSimulation(t *testing.T) {
	prepared := &preparedDisks{clusters: map[int][]*vfs.MemFS{}}
	synctest.Test(t, func(t *testing.T) { prepared.single = preparedFiles(t) })
	// Labels make a panic name its seed too. Handshakes take most of the time, and plain X25519 less of it.
	t.Setenv("GODEBUG", "tracebacklabels=1,tlsmlkem=0")
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that a disk which yields lets all else run
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	seeds, passed, promises := *clusterSeeds, 0, int64(0)
	if testing.Short() {
		seeds = max(1, seeds/3)
	}
	var chosen []int
	for index := range seeds {
		chosen = append(chosen, *firstSeed+index)
	}
	if *firstSeed == 0 {
		chosen = append(chosen, seedsThatFoundFaults...)
	}
	for _, seed := range chosen {
		if t.Failed() && !*keepGoing {
			break
		}
		repeat := fmt.Sprintf("go test ./amqp -run TestClusterSimulation -first-seed %d -cluster-seeds 1 -count 20", seed)
		s := &simulation{seed: seed, random: rand.New(rand.NewPCG(uint64(seed), 1))}
		watchdog := time.AfterFunc(*stuckAfter, func() {
			debug.SetTraceback("all")
			panic(s.story() + "\nthe clock has stopped, as when a mutex is held over a wait; repeat with " + repeat)
		})
		pprof.Do(t.Context(), pprof.Labels("repeat with", repeat), func(context.Context) {
			synctest.Test(t, func(t *testing.T) { s.run(t, prepared) })
		})
		watchdog.Stop()
		if s.failed() {
			t.Errorf("\n%s\nseed %d: %s\nrepeat with %s", s.story(), seed, s.failure, repeat)
			continue
		}
		passed, promises = passed+1, promises+s.promises.Load()
	}
	t.Logf("%d seeds passed, with %d promises", passed, promises)
}

// simulation is one cluster's life. One goroutine does all that is done to it.
type simulation struct {
	t       *testing.T
	seed    int
	random  *rand.Rand
	network *network
	actors  []actor
	history *history
	bulk    bulk
	// relayed is set if a relay stands in every connection between nodes.
	relayed bool
	// skew is the most that a clock is out.
	skew     time.Duration
	founded  bool
	machines int
	// operating is the faults that end by themselves, and background what ends with the nodes.
	operating, background sync.WaitGroup
	promises              atomic.Int64
	hasBeenDamaged        atomic.Bool

	mu      sync.Mutex
	current []*machine
	leader  string
	stormy  bool
	// disturbed is the last time of a storm, an election, or a finding of damage.
	disturbed, began time.Time
	lines            []string
	failure          string
}

func (s *simulation) run(t *testing.T, prepared *preparedDisks) {
	s.t, s.began, s.network, s.history = t, time.Now(), newNetwork(fork(s.random)), &history{sim: s, seen: map[int]int{}}
	s.relayed, s.skew = s.random.IntN(2) == 0, oneOf(s.random, 0, 0, 100*time.Millisecond, 500*time.Millisecond, 3*time.Hour)
	for _, kind := range s.random.Perm(len(actorKinds)) {
		if len(s.actors) < 3 && (s.skew < time.Second || !actorKinds[kind].timed) {
			s.note("an actor works on %s", actorKinds[kind].name)
			s.actors = append(s.actors, actorKinds[kind].create())
		}
	}
	defer s.close()
	if !s.found(prepared) {
		return
	}
	s.founded = true
	s.skewClocks()

	writing, stopWriting := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	for range 3 {
		random := fork(s.random)
		writers.Go(func() { s.history.write(writing, random) })
	}
	for count := 2 + s.random.IntN(2); count > 0 && !s.failed(); count-- {
		s.round()
	}
	stopWriting()
	writers.Wait()
	s.finish()
}

// round has the actors check and work, and then go on working into a storm.
func (s *simulation) round() {
	working, stop := context.WithCancel(s.t.Context())
	visits, actors := s.startActors(working)
	s.wait(100*time.Millisecond, 2500*time.Millisecond)
	s.storm()
	stop()
	for _, v := range visits {
		v.hangUp()
	}
	// A machine that is down may stay so, and fall further behind.
	needed := s.members()
	if m := oneOf(s.random, needed...); m.running.Load() == nil && s.mayLoseData(m) {
		needed = without(needed, m)
	}
	s.settle(needed, actors)
}

// startActors returns once each has checked, or has been disturbed in it. They then work until the context ends.
func (s *simulation) startActors(ctx context.Context) (visits []*visit, working *sync.WaitGroup) {
	var processes []*process
	s.eachProcess(func(p *process) { processes = append(processes, p) })
	var checking sync.WaitGroup
	working = new(sync.WaitGroup)
	for _, each := range s.actors {
		v := s.visit(oneOf(s.random, processes...))
		l := &life{referee: v, t: v, random: fork(s.random), server: v, replicated: true, skew: s.skew}
		visits, v.checking = append(visits, v), true
		checking.Add(1)
		checked := sync.OnceFunc(checking.Done)
		working.Go(func() {
			defer checked()
			v.run(func() {
				l.channel = v.Channel()
				each.check(l)
				v.checking = !v.on()
				for checked(); ctx.Err() == nil && !s.failed(); {
					each.step(l)
					time.Sleep(oneOf(l.random, 0, 0, 30*time.Millisecond, 250*time.Millisecond, 1100*time.Millisecond))
				}
			})
		})
	}
	checking.Wait()
	return visits, working
}

// settle ends the storm, waits for its clients, and then until the machines serve and nothing of it is left.
func (s *simulation) settle(needed []*machine, clients ...*sync.WaitGroup) bool {
	s.note("the storm ends")
	s.network.heal()
	s.eachProcess(func(p *process) { p.set(func() { p.fuse, p.syncTime = never, 0 }) })
	start := time.Now()
	for _, m := range needed {
		m.start(never)
	}
	for _, each := range append(clients, &s.operating) {
		each.Wait()
	}
	for !s.failed() {
		since := time.Now()
		ready := s.allServe(needed)
		time.Sleep(max(250*time.Millisecond, s.network.drainTime()))
		if ready && s.allServe(needed) && s.quietSince(since) {
			s.noteRecoveries()
			s.setStormy(false)
			time.Sleep(time.Millisecond)
			return true
		}
		if time.Since(start) > recoveryTime {
			s.fail("the cluster does not serve on all of %v", needed)
		}
	}
	return false
}

// allServe empties any node that asks for it, as an operator would.
func (s *simulation) allServe(needed []*machine) bool {
	serve := true
	for _, m := range needed {
		if p := m.running.Load(); p != nil && p.removed.Load() {
			m.wipe()
		}
		m.start(never)
		p := m.running.Load()
		serve = serve && p != nil && p.ready()
	}
	// Only a leader that has loaded its store answers this.
	return serve && askAsGuest(needed[0].running.Load().node.Handler(), http.MethodGet, "/api/whoami", "").Code == http.StatusOK
}

// noteRecoveries counts the nodes that vote again as having data.
func (s *simulation) noteRecoveries() {
	s.eachProcess(func(p *process) {
		if p.machine.emptied.Load() && p.ready() {
			p.machine.emptied.Store(false)
		}
	})
}

func (s *simulation) close() {
	s.setStormy(true)
	s.network.heal()
	for _, m := range s.members() {
		m.crash(killed)
	}
	s.operating.Wait()
	s.background.Wait()
	s.network.relaying.Wait()
}

func (s *simulation) newMachine() *machine {
	s.machines++
	return &machine{sim: s, name: string(rune('a' + s.machines - 1)), files: vfs.NewCrashableMem()}
}

func (s *simulation) members() []*machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.current)
}

func (s *simulation) setMembers(members []*machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = members
}

// lastLeader is the member that was last named as the leader, or else the first.
func (s *simulation) lastLeader() *machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current[max(0, slices.IndexFunc(s.current, func(m *machine) bool { return m.name == s.leader }))]
}

func (s *simulation) noteLeader(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leader, s.disturbed = name, time.Now()
}

func (s *simulation) disturb() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disturbed = time.Now()
}

func (s *simulation) setStormy(stormy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stormy, s.disturbed = stormy, time.Now()
}

func (s *simulation) quietSince(then time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.disturbed.Before(then)
}

func (s *simulation) calmSince(then time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.stormy && s.disturbed.Before(then)
}

// note adds a line to the story that a failure tells.
func (s *simulation) note(format string, arguments ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == "" {
		s.lines = append(s.lines, fmt.Sprintf("%7.3f %s", time.Since(s.began).Seconds(), strings.TrimSpace(fmt.Sprintf(format, arguments...))))
	}
}

func (s *simulation) story() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.lines, "\n")
}

// fail records the first failure, which ends the story.
func (s *simulation) fail(format string, arguments ...any) {
	s.note("this fails")
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == "" {
		s.failure = fmt.Sprintf(format, arguments...)
		s.t.Logf("seed %d: %s", s.seed, s.failure) // now, since what is broken may go on to panic
	}
}

func (s *simulation) failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure != ""
}

func without[Value comparable](values []Value, unwanted ...Value) []Value {
	return slices.DeleteFunc(slices.Clone(values), func(each Value) bool { return slices.Contains(unwanted, each) })
}
