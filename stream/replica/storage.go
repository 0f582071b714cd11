package replica

import (
	"context"
	"fmt"
	"log/slog"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/runnel/runnel/stream/internal/journal"
)

// storage is the log as raft sees it. Raft calls it under the core's lock.
type storage struct {
	*journal.Journal
	core *core
}

func (s storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	state := s.core.state
	return &raftpb.HardState{Term: &state.Term, Vote: &state.Vote, Commit: &state.Commit}, s.core.members.confState(), nil
}

func (s storage) FirstIndex() (uint64, error) { return s.Base().Index + 1, nil }

func (s storage) LastIndex() (uint64, error) { return s.Last().Index, nil }

// Snapshot only lets raft say who needs one. What is sent is made afterwards,
// and raft learns where that ends from the member's answers to its probes.
func (s storage) Snapshot() (*raftpb.Snapshot, error) {
	applied := s.core.applied
	return &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: &applied.Index, Term: &applied.Term}}, nil
}

// raftLogger logs raft's commentary at the debug level, since it names members
// by ID. The core logs what an operator needs, by name.
type raftLogger struct{ logger *slog.Logger }

func (l raftLogger) Debugf(text string, arguments ...any) {
	if l.logger.Enabled(context.Background(), slog.LevelDebug) {
		l.logger.Debug("raft: " + fmt.Sprintf(text, arguments...))
	}
}

func (l raftLogger) Infof(text string, arguments ...any)    { l.Debugf(text, arguments...) }
func (l raftLogger) Warningf(text string, arguments ...any) { l.Debugf(text, arguments...) }
func (l raftLogger) Errorf(text string, arguments ...any)   { l.Error(fmt.Sprintf(text, arguments...)) }
func (l raftLogger) Fatalf(text string, arguments ...any)   { l.Panicf(text, arguments...) }
func (l raftLogger) Panicf(text string, arguments ...any)   { l.Panic(fmt.Sprintf(text, arguments...)) }
func (l raftLogger) Debug(arguments ...any)                 { l.Debugf("%s", fmt.Sprint(arguments...)) }
func (l raftLogger) Info(arguments ...any)                  { l.Debug(arguments...) }
func (l raftLogger) Warning(arguments ...any)               { l.Debug(arguments...) }
func (l raftLogger) Error(arguments ...any)                 { l.logger.Error("raft: " + fmt.Sprint(arguments...)) }
func (l raftLogger) Fatal(arguments ...any)                 { l.Panic(arguments...) }
func (raftLogger) Panic(arguments ...any)                   { panic("raft: " + fmt.Sprint(arguments...)) }
