package peer

import (
	"encoding/binary"
	"math"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/runnel/runnel/stream/internal/journal"
)

// A raft message is varints, then bytes. The link says who it is from and to.
// Raft's own encoding is not used, since that copies the entries' data both ways.
//
//	type, term, log term, index, commit, reject, reject hint, context's length, entries,
//	for each entry: term, type, length,
//	context, and the data of each entry.

const (
	// maxEntries is more than fit a message, at the size of a record of the log.
	maxEntries = 1 << 16
	// maxNumber leaves terms and indexes room to grow without wrapping.
	maxNumber = math.MaxInt64
)

func appendMessageHead(out []byte, m *raftpb.Message) []byte {
	var reject uint64
	if m.GetReject() {
		reject = 1
	}
	out = appendNumbers(out, uint64(m.GetType()), m.GetTerm(), m.GetLogTerm(), m.GetIndex(), m.GetCommit(),
		reject, m.GetRejectHint(), uint64(len(m.GetContext())), uint64(len(m.GetEntries())))
	for _, entry := range m.GetEntries() {
		out = appendNumbers(out, entry.GetTerm(), uint64(entry.GetType()), uint64(len(entry.GetData())))
	}
	return append(out, m.GetContext()...)
}

func appendNumbers(out []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		out = binary.AppendUvarint(out, number)
	}
	return out
}

// decodedMessage and decodedEntry hold what raft's types point to, in the same allocation.
type decodedMessage struct {
	message                            raftpb.Message
	kind                               raftpb.MessageType
	term, logTerm, index, commit, hint uint64
	reject                             bool
}

type decodedEntry struct {
	entry               raftpb.Entry
	kind                raftpb.EntryType
	index, term, length uint64
}

// decodeMessage accepts only what raft sends to a peer, since raft trusts what
// it is given. The result points into the body.
func decodeMessage(body []byte) (*raftpb.Message, error) {
	in, d := decoder{data: body}, new(decodedMessage)
	d.kind = raftpb.MessageType(in.number(math.MaxInt32))
	d.term, d.logTerm, d.index, d.commit = in.number(maxNumber), in.number(maxNumber), in.number(maxNumber), in.number(maxNumber)
	d.reject, d.hint = in.number(1) == 1, in.number(maxNumber)
	contextLength := in.number(maxNoteBytes)
	entries := make([]decodedEntry, in.number(min(maxEntries, uint64(len(body)))))
	for i := range entries {
		e := &entries[i]
		e.index, e.term = d.index+1+uint64(i), in.number(d.term)
		e.kind, e.length = raftpb.EntryType(in.number(uint64(raftpb.EntryConfChange))), in.number(journal.MaxEntryBytes)
	}
	m := &d.message
	m.Type, m.Term, m.LogTerm, m.Index, m.Commit = &d.kind, &d.term, &d.logTerm, &d.index, &d.commit
	m.Reject, m.RejectHint, m.Context = &d.reject, &d.hint, in.take(contextLength)
	for i := range entries {
		e := &entries[i]
		e.entry.Index, e.entry.Term, e.entry.Type, e.entry.Data = &e.index, &e.term, &e.kind, in.take(e.length)
		m.Entries = append(m.Entries, &e.entry)
	}
	if in.failed || len(in.data) > 0 {
		return nil, malformed("a raft message cannot be decoded")
	}
	if err := checkMessage(m); err != nil {
		return nil, err
	}
	return m, nil
}

func checkMessage(m *raftpb.Message) error {
	switch m.GetType() {
	case raftpb.MsgApp:
	case raftpb.MsgAppResp, raftpb.MsgHeartbeat, raftpb.MsgHeartbeatResp, raftpb.MsgTimeoutNow,
		raftpb.MsgVote, raftpb.MsgVoteResp, raftpb.MsgPreVote, raftpb.MsgPreVoteResp:
		if len(m.GetEntries()) > 0 {
			return malformed("%v has entries", m.GetType())
		}
	default:
		return malformed("peers do not send %v", m.GetType())
	}
	if m.GetTerm() == 0 {
		return malformed("%v has no term", m.GetType())
	}
	if len(m.GetContext()) > 0 && m.GetType() != raftpb.MsgVote {
		return malformed("%v has a context", m.GetType())
	}
	term := max(m.GetLogTerm(), 1)
	for _, entry := range m.GetEntries() {
		if entry.GetTerm() < term {
			return malformed("the term goes back at entry %d", entry.GetIndex())
		}
		term = entry.GetTerm()
		if entry.GetType() == raftpb.EntryConfChange && proto.Unmarshal(entry.GetData(), new(raftpb.ConfChange)) != nil {
			return malformed("entry %d is no change of membership", entry.GetIndex())
		}
	}
	return nil
}

// decoder remembers a failure and returns zeros from then on, so callers check once.
type decoder struct {
	data   []byte
	failed bool
}

func (d *decoder) number(most uint64) uint64 {
	number, size := binary.Uvarint(d.data)
	if size <= 0 || number > most {
		d.data, d.failed = nil, true
		return 0
	}
	d.data = d.data[size:]
	return number
}

func (d *decoder) take(count uint64) []byte {
	if count > uint64(len(d.data)) {
		d.data, d.failed = nil, true
	}
	if count == 0 || d.failed {
		return nil
	}
	taken := d.data[:count:count]
	d.data = d.data[count:]
	return taken
}
