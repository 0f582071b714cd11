package dedupe

import (
	"slices"

	"github.com/runnel/runnel/stream/internal/format"
)

// generation is IDs in memory, in the order of their adding, with a chain
// through those of each bucket. A link is an index plus one, or 0 for none.
// The zero value is empty.
type generation struct {
	ids format.IDs
	// newest links to each bucket's last ID, and earlier to the one before each ID.
	newest, earlier []int32
	// lastExpiry is no earlier than the expiry of any of the IDs.
	lastExpiry int64
}

// reserve makes room for a little more than that many IDs.
func (g *generation) reserve(count int) {
	count += count / 16
	g.ids, g.earlier = slices.Grow(g.ids, count*format.IDBytes), slices.Grow(g.earlier, count)
}

func (g *generation) add(id *format.ID) {
	if g.newest == nil {
		g.newest = make([]int32, format.IDBuckets)
	}
	bucket := id.Digest().Bucket()
	g.ids = append(g.ids, id[:]...)
	g.earlier = append(g.earlier, g.newest[bucket])
	g.newest[bucket] = int32(len(g.earlier))
	g.lastExpiry = max(g.lastExpiry, id.Expiry())
}

// truncate drops all but the first IDs.
func (g *generation) truncate(count int) {
	for index := len(g.earlier) - 1; index >= count; index-- {
		g.newest[g.ids.At(index).Digest().Bucket()] = g.earlier[index]
	}
	g.ids, g.earlier = g.ids[:count*format.IDBytes], g.earlier[:count]
}

func (g *generation) visit(bucket int, visit func(*format.ID)) {
	if g.newest == nil {
		return
	}
	for link := g.newest[bucket]; link != 0; link = g.earlier[link-1] {
		visit(g.ids.At(int(link - 1)))
	}
}
