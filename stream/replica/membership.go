package replica

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/runnel/runnel/stream"
)

const (
	// minFounders is the least that can lose one.
	minFounders = 3
	// maxMembers is the size of the largest cluster. More would slow every commit.
	maxMembers = 5
)

// member is a directory that belongs to the cluster.
type member struct {
	ID      uint64 `json:"id"`
	Name    string `json:"name"`
	Address string `json:"address"`
	Voter   bool   `json:"voter"`
}

// membership is a cluster's members after one committed change. It is never
// changed in place. As it is committed, any node may believe a newer one from any other.
type membership struct {
	Cluster string `json:"cluster"`
	// Version counts the changes.
	Version uint64 `json:"version"`
	// Members are in order of name.
	Members []member `json:"members"`
	// Founders are the nodes that must yet vote before the cluster serves anyone.
	Founders []string `json:"founders,omitempty"`
	// Replacing gives the ID under which a node asked to be replaced, until its
	// name votes again. That tells it from one that was removed against its will.
	Replacing map[string]uint64 `json:"replacing,omitempty"`
}

func (m *membership) encode() []byte {
	encoded, _ := json.Marshal(m) // it has only strings and integers
	return encoded
}

func decodeMembership(encoded []byte) (*membership, error) {
	m := new(membership)
	if json.Unmarshal(encoded, m) != nil || !m.valid() {
		return nil, fmt.Errorf("%w: the list of members is malformed", stream.ErrDamaged)
	}
	return m, nil
}

func (m *membership) valid() bool {
	if m == nil || m.Cluster == "" {
		return false
	}
	ids, names := map[uint64]bool{}, map[string]bool{}
	for _, each := range m.Members {
		if each.ID == 0 || each.ID > math.MaxInt64 || each.Name == "" || ids[each.ID] || names[each.Name] {
			return false
		}
		ids[each.ID], names[each.Name] = true, true
	}
	return len(m.voters()) > 0
}

// get returns the member with that ID, or the zero one.
func (m *membership) get(id uint64) member {
	for _, each := range m.Members {
		if each.ID == id {
			return each
		}
	}
	return member{}
}

func (m *membership) has(id uint64) bool { return m.get(id).ID != 0 }

func (m *membership) find(name string) (member, error) {
	for _, each := range m.Members {
		if each.Name == name {
			return each, nil
		}
	}
	return member{}, fmt.Errorf("%w: %q", ErrUnknownMember, name)
}

func (m *membership) voters() (ids []uint64) {
	for _, each := range m.Members {
		if each.Voter {
			ids = append(ids, each.ID)
		}
	}
	return ids
}

// majority reports whether more than half of the voters pass a test.
func (m *membership) majority(passes func(id uint64) bool) bool {
	voters, count := m.voters(), 0
	for _, id := range voters {
		if passes(id) {
			count++
		}
	}
	return 2*count > len(voters)
}

func (m *membership) confState() *raftpb.ConfState {
	state := &raftpb.ConfState{Voters: m.voters()}
	for _, each := range m.Members {
		if !each.Voter {
			state.Learners = append(state.Learners, each.ID)
		}
	}
	return state
}

// change is one step from a membership to the next.
type change struct {
	kind   raftpb.ConfChangeType
	id     uint64
	result *membership
}

func (m *membership) without(id uint64) *membership {
	next := &membership{Cluster: m.Cluster, Version: m.Version + 1, Founders: m.Founders, Replacing: map[string]uint64{}}
	next.Members = slices.DeleteFunc(slices.Clone(m.Members), func(each member) bool { return each.ID == id })
	maps.Copy(next.Replacing, m.Replacing)
	return next
}

func (m *membership) with(added member) *membership {
	next := m.without(added.ID)
	next.Members = append(next.Members, added)
	slices.SortFunc(next.Members, func(x, y member) int { return cmp.Compare(x.Name, y.Name) })
	return next
}

func (m *membership) promotion(id uint64) *change {
	promoted := m.get(id)
	promoted.Voter = true
	next := m.with(promoted)
	delete(next.Replacing, promoted.Name)
	next.Founders = slices.DeleteFunc(slices.Clone(m.Founders), func(name string) bool { return name == promoted.Name })
	return &change{raftpb.ConfChangeAddNode, id, next}
}

// applicant is a node that asks to join, with no data that it may keep.
type applicant struct {
	member
	// replaces is the ID that its directory had, if it knows one.
	replaces uint64
}

// admission returns the next step towards making an applicant a learner, or nil once it is one.
func (m *membership) admission(a applicant, down func(id uint64) bool) (*change, error) {
	if m.has(a.ID) {
		return nil, nil
	}
	if a.replaces != 0 && !m.has(a.replaces) && m.Replacing[a.Name] != a.replaces {
		return nil, fmt.Errorf("%w: node %s was removed from the cluster", ErrRefused, a.Name)
	}
	old, err := m.find(a.Name)
	switch {
	case err != nil && len(m.Members) >= maxMembers:
		return nil, fmt.Errorf("%w: the cluster has %d members already, so remove one first", ErrRefused, maxMembers)
	case err != nil:
		return &change{raftpb.ConfChangeAddLearnerNode, a.ID, m.with(a.member)}, nil
	case old.ID != a.replaces && !down(old.ID):
		return nil, fmt.Errorf("%w: a member named %s is live, or was within %v", ErrRefused, a.Name, downAfter)
	}
	next := m.without(old.ID)
	if old.ID == a.replaces {
		next.Replacing[a.Name] = old.ID
	}
	if len(next.voters()) == 0 {
		return nil, fmt.Errorf("%w: %s is the only member that votes", ErrRefused, a.Name)
	}
	return &change{raftpb.ConfChangeRemoveNode, old.ID, next}, nil
}

// removal returns the step that removes a member, or nil once it is gone.
func (m *membership) removal(id uint64, working func(id uint64) bool) (*change, error) {
	if !m.has(id) {
		return nil, nil
	}
	name, next := m.get(id).Name, m.without(id)
	delete(next.Replacing, name)
	if !next.majority(working) {
		return nil, fmt.Errorf("%w: without %s, no working majority would be left", ErrRefused, name)
	}
	return &change{raftpb.ConfChangeRemoveNode, id, next}, nil
}
