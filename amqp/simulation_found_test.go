package amqp_test

import (
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// preparedDisks spare most seeds the founding, and all of them bcrypt.
type preparedDisks struct {
	single *vfs.MemFS
	// clusters are those of the first quiet founding of each size.
	clusters map[int][]*vfs.MemFS
}

// found starts the cluster, at times from a single server's data and in a storm, and reports whether it serves.
func (s *simulation) found(prepared *preparedDisks) bool {
	size, stormy := oneOf(s.random, 3, 3, 5), s.random.IntN(8) == 0
	for range size {
		s.setMembers(append(s.members(), s.newMachine()))
	}
	if stormy {
		oneOf(s.random, s.members()...).files = prepared.single.CrashClone(vfs.CrashCloneCfg{})
		s.repair()
		s.wait(time.Second)
		s.storm()
		return s.settle(s.members())
	}
	if prepared.clusters[size] == nil {
		prepared.clusters[size] = s.foundQuietly(prepared.single)
	}
	time.Sleep(time.Until(s.began.Add(recoveryTime))) // or the clock would be behind those disks
	for index, m := range s.members() {
		m.files = prepared.clusters[size][index].CrashClone(vfs.CrashCloneCfg{})
	}
	return s.settle(s.members())
}

// foundQuietly returns the disks of a new cluster. Only some seeds do this, so it draws nothing from the seed.
func (s *simulation) foundQuietly(single *vfs.MemFS) (disks []*vfs.MemFS) {
	defer func(random *rand.Rand) { s.random = random }(s.random)
	s.random = rand.New(rand.NewPCG(0, 0))
	s.members()[0].files = single.CrashClone(vfs.CrashCloneCfg{})
	s.settle(s.members())
	s.setStormy(true)
	for _, m := range s.members() {
		m.crash(killed)
		disks = append(disks, m.files)
	}
	return disks
}
