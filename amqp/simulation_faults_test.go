package amqp_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// faults each begin something that lasts until a later one undoes it, or the storm ends.
var faults = []func(*simulation){
	(*simulation).crash, (*simulation).crash, (*simulation).cutPowerSoon, (*simulation).cutAllPower, (*simulation).restart,
	(*simulation).partition, (*simulation).partition, (*simulation).breakLinks, (*simulation).changeWeather, (*simulation).changeWeather,
	(*simulation).pause, (*simulation).slowDisks, (*simulation).skewClocks, (*simulation).repair,
	(*simulation).wipe, (*simulation).damage, (*simulation).strandMinority,
	(*simulation).transfer, (*simulation).remove, (*simulation).grow, (*simulation).load,
}

// storm does a few faults, one on top of another.
func (s *simulation) storm() {
	s.setStormy(true)
	for count := 1 + s.random.IntN(5); count > 0 && !s.failed(); count-- {
		s.noteRecoveries()
		oneOf(s.random, faults...)(s)
		s.wait(0, 5*time.Millisecond, 200*time.Millisecond, time.Second, 4*time.Second)
	}
}

// wait sleeps for up to one of the times.
func (s *simulation) wait(longest ...time.Duration) {
	time.Sleep(time.Duration(s.random.Int64N(int64(oneOf(s.random, longest...)) + 1)))
}

// victim is the leader as often as not.
func (s *simulation) victim() *machine {
	return oneOf(s.random, s.lastLeader(), oneOf(s.random, s.members()...))
}

// shuffled returns the members, but for the given ones, in any order.
func (s *simulation) shuffled(except ...*machine) []*machine {
	members := without(s.members(), except...)
	s.random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	return members
}

func (s *simulation) eachProcess(do func(*process)) {
	for _, m := range s.members() {
		if p := m.running.Load(); p != nil {
			do(p)
		}
	}
}

// mayLoseData reports whether a majority would keep theirs, which is all that the promise covers.
func (s *simulation) mayLoseData(victim *machine) bool {
	unsound := slices.DeleteFunc(s.members(), func(m *machine) bool { return m != victim && !m.emptied.Load() && !m.damaged.Load() })
	return s.founded && 2*len(unsound) < len(s.members())
}

func (s *simulation) crash() {
	m, survival := s.victim(), oneOf(s.random, 0, 50, killed, killed)
	s.note("%s crashes, and keeps %d%% of what is not synced", m.name, survival)
	m.crash(survival)
}

// cutPowerSoon cuts at a file operation, which for a node that is down is one of its recovery.
func (s *simulation) cutPowerSoon() {
	m, fuse := s.victim(), s.random.IntN(oneOf(s.random, 10, 60, 150))
	for _, each := range s.members() {
		if each.running.Load() == nil || each.emptied.Load() {
			m = each
		}
	}
	if p := m.running.Load(); p != nil {
		p.set(func() { p.fuse = fuse })
	}
	m.start(fuse)
}

// cutAllPower brings a bare majority back first, so that it must do without the others' disks.
func (s *simulation) cutAllPower() {
	s.note("all lose power")
	leader := s.lastLeader()
	s.network.change(func() {
		for _, h := range s.network.hosts {
			h.dead = true
		}
	})
	for _, m := range s.members() {
		m.crash(oneOf(s.random, 0, 0, 50))
	}
	s.wait(0, time.Second)
	for _, m := range s.shuffled(oneOf(s.random, leader, nil))[:len(s.members())/2+1] {
		m.start(never)
	}
}

func (s *simulation) restart() {
	m := s.victim()
	s.note("%s is stopped", m.name)
	if p := m.running.Load(); p != nil {
		p.set(func() { p.thawed = nil })
	}
	m.stop()
	m.start(never)
}

// partition parts some nodes from all the others or from a few, in both directions or in one.
func (s *simulation) partition() {
	first := s.victim()
	others := s.shuffled(first)
	split := s.random.IntN(len(others)/2 + 1)
	near, far := append([]*machine{first}, others[:split]...), others[split:]
	far = oneOf(s.random, far, far, far[:1+s.random.IntN(len(far))])
	ways := s.random.IntN(4)
	if ways != 0 {
		s.block(near, far)
	}
	if ways != 1 {
		s.block(far, near)
	}
}

func (s *simulation) block(from, to []*machine) {
	s.note("nothing goes from %v to %v", from, to)
	s.network.change(func() {
		for _, x := range from {
			for _, y := range to {
				s.network.blocked[direction{x.name, y.name}] = true
			}
		}
	})
}

func (m *machine) String() string { return m.name }

func (s *simulation) breakLinks() {
	s.note("connections break")
	s.network.breakLinks()
}

func (s *simulation) changeWeather() {
	chance := func() int { return oneOf(s.random, 0, 5, 30) }
	w := weather{delay: oneOf(s.random, 0, time.Millisecond, 30*time.Millisecond, 500*time.Millisecond), lost: chance(), doubled: chance(), late: chance()}
	s.note("the network turns to %+v", w)
	s.network.change(func() { s.network.weather = w })
}

// pause stops a node's sockets and its raft log. Its timers cannot be stopped, so relays repeat
// what it last heard, and it wakes as a paused process does: believing that nothing has changed.
func (s *simulation) pause() {
	m, length := s.victim(), oneOf(s.random, 500*time.Millisecond, 4*time.Second, 7*time.Second)
	p := m.running.Load()
	if p == nil {
		return
	}
	s.note("%s is paused for %v", m.name, length)
	thawed, thaw := context.WithTimeout(context.Background(), length)
	p.set(func() { p.thawed = thawed })
	s.network.change(func() { s.network.frozen[m.name] = true })
	s.operating.Go(func() {
		defer thaw()
		for ; thawed.Err() == nil && p.alive(); time.Sleep(500 * time.Millisecond) {
			s.network.repeatTo(m.name)
		}
		s.note("%s wakes", m.name)
		s.network.change(func() { delete(s.network.frozen, m.name) })
	})
}

func (s *simulation) slowDisks() {
	s.eachProcess(func(p *process) {
		longest := oneOf(s.random, 0, 2*time.Millisecond, 50*time.Millisecond, time.Second)
		s.note("an fsync of %s takes up to %v", p.machine.name, longest)
		p.set(func() { p.syncTime = longest })
	})
}

// skewClocks sets each clock anew, by whole milliseconds.
func (s *simulation) skewClocks() {
	for _, m := range s.members() {
		skew := (time.Duration(s.random.Int64N(2*int64(s.skew)+1)) - s.skew).Truncate(time.Millisecond)
		s.note("the clock of %s is out by %v", m.name, skew)
		m.clock.Step(time.Now().Add(skew).Sub(m.clock.Now()))
	}
}

func (s *simulation) repair() {
	s.note("the network heals")
	s.network.heal()
	for _, m := range s.members() {
		m.start(never)
	}
}

func (s *simulation) wipe() {
	if m := s.victim(); s.mayLoseData(m) {
		m.wipe()
		m.start(never)
	}
}

func (s *simulation) damage() {
	m := s.victim()
	if !s.mayLoseData(m) {
		return
	}
	if s.random.IntN(2) == 0 {
		m.stop() // which leaves tables
	}
	m.crash(killed)
	s.hasBeenDamaged.Store(true)
	if err := m.damage(s.random); err != nil {
		s.fail("damaging %s: %v", m.name, err)
	}
	m.start(never)
}

// strandMinority lets a minority fall behind, and then leaves it with one node that has
// forgotten what it confirmed. Together they are a majority, and must still elect nobody.
func (s *simulation) strandMinority() {
	leader := s.lastLeader()
	others := s.shuffled(leader)
	forgetful, behind := others[0], others[1:1+len(others)/2]
	if !s.mayLoseData(forgetful) {
		return
	}
	s.block(without(s.members(), behind...), behind)
	s.wait(2 * time.Second)
	for _, m := range without(s.members(), behind...) {
		s.note("%s crashes", m.name)
		m.crash(killed)
	}
	s.network.change(func() {
		for _, each := range s.network.sockets {
			each.reset = each.reset || each.betweenNodes() && each.peer.host.dead
		}
		clear(s.network.blocked)
	})
	forgetful.wipe()
	forgetful.start(never)
	time.Sleep(4 * time.Second)
}

// operate makes a request of any node, and returns its status.
func (s *simulation) operate(method, path, body string) func() int {
	p := oneOf(s.random, s.members()...).running.Load()
	return func() int {
		if p == nil {
			return 0
		}
		s.note("%s is asked to %s %s %s", p.machine.name, method, path, body)
		response := askAsGuest(s.visit(p).Handler(), method, path, body)
		s.note("%s answers %s %s with %d %s", p.machine.name, method, path, response.Code, response.Body)
		return response.Code
	}
}

func (s *simulation) transfer() {
	request := s.operate(http.MethodPost, "/api/cluster/leader", fmt.Sprintf(`{"node": %q}`, oneOf(s.random, s.members()...).name))
	s.operating.Go(func() { request() })
}

// remove takes a member out. If that leaves too few, or the outcome is unknown, it comes back empty.
func (s *simulation) remove() {
	m := s.victim()
	if !s.mayLoseData(m) {
		return
	}
	// A node that is empty or healing joins again by itself, and is then a member once more.
	staysOut := !m.emptied.Load() && !m.damaged.Load()
	status := s.operate(http.MethodDelete, "/api/cluster/nodes/"+m.name, "")()
	if status == 0 || status == http.StatusConflict {
		return
	}
	s.wait(0, time.Second)
	m.wipe()
	if status == http.StatusNoContent && staysOut && len(s.members()) > 3 {
		s.setMembers(without(s.members(), m))
		return
	}
	m.start(never)
}

func (s *simulation) grow() {
	members := s.members()
	if len(members) == 5 || !s.founded {
		return
	}
	m := s.newMachine()
	m.emptied.Store(true)
	s.setMembers(append(members, m))
	if !s.mayLoseData(m) {
		s.setMembers(members)
		return
	}
	m.start(never)
}
