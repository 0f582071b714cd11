package replica

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/journal"
)

// identity is the NODE file, as JSON. It is never changed in place.
type identity struct {
	Name string `json:"name"`
	// ID belongs to the directory. A node that has lost its data has lost its
	// votes too, so it must never speak under that ID again.
	ID uint64 `json:"id"`
	// Members is the newest membership that the node has heard of. It has had this node in it.
	Members *membership `json:"members"`
	// Step is a change to the directory that has begun. It is repeated after a crash.
	Step step `json:"step,omitempty"`
	// Snapshot is the entry that the data of stepInstall ends with.
	Snapshot journal.Position `json:"snapshot,omitzero"`
	// Scrubbed is the ScrubCommit for which the node last scrubbed its files.
	Scrubbed uint64 `json:"scrubbed,omitempty"`
}

type step string

const (
	// stepFound makes the data that is there a new cluster's.
	stepFound step = "found"
	// stepSetAside keeps a copy of damaged data, and goes on to stepEmpty.
	stepSetAside step = "set aside"
	// stepEmpty leaves the directory with no data and an empty log.
	stepEmpty step = "empty"
	// stepInstall replaces the data with a snapshot.
	stepInstall step = "install"
	// stepDetachLog applies all of the log, and stepDetachCopy replaces the data
	// with a repaired copy. Either goes on to stepDetach, which removes the log
	// and then the NODE file.
	stepDetachLog  step = "detach with the log"
	stepDetachCopy step = "detach with the copy"
	stepDetach     step = "detach"
)

// newID avoids zero and the highest numbers, which raft keeps for itself.
func newID() uint64 { return 1 + rand.Uint64N(math.MaxInt64) }

func (id *identity) detaching() bool {
	return id.Step == stepDetachLog || id.Step == stepDetachCopy || id.Step == stepDetach
}

func (id *identity) removed() bool { return !id.Members.has(id.ID) }

// awaitsReplacement reports whether the node was removed because it asked to be.
func (id *identity) awaitsReplacement() bool { return id.Members.Replacing[id.Name] == id.ID }

func (id *identity) at(step step) *identity {
	changed := *id
	changed.Step = step
	if step != stepInstall {
		changed.Snapshot = journal.Position{}
	}
	return &changed
}

func (id *identity) encode() string {
	line, _ := json.Marshal(id) // it has only strings and integers
	return string(line)
}

func decodeIdentity(line string) (*identity, error) {
	var id identity
	if json.Unmarshal([]byte(line), &id) != nil || !id.Members.valid() {
		return nil, fmt.Errorf("%w: the %s file is malformed", stream.ErrDamaged, engine.NodeFile)
	}
	return &id, nil
}
