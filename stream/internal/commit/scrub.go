package commit

import (
	"context"
	"errors"
)

// ErrNodeUnavailable is wrapped by the failure of a scrub that could not reach every node.
var ErrNodeUnavailable = errors.New("the scrub could not reach every node")

// Scrubber is a Journal whose entries reach other nodes, or stay in files of its
// own. Each of its nodes scrubs its files, the journal's among them, once it has
// applied counters with a new ScrubCommit.
type Scrubber interface {
	// AwaitScrubbed returns once every node has done so for that commit.
	AwaitScrubbed(ctx context.Context, number uint64) error
}
