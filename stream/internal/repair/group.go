package repair

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/runnel/runnel/stream/internal/format"
)

// storedGroup is a group's records.
type storedGroup struct {
	format.Group
	id uint64
	// words are keyed by their first offset divided by format.WordOffsets.
	words map[int64]*format.Word
}

func newStoredGroup(id uint64) *storedGroup {
	return &storedGroup{id: id, words: map[int64]*format.Word{}}
}

func (g *storedGroup) readWord(key, value []byte) error {
	word := new(format.Word)
	g.words[int64(format.LastNumber(key))] = word
	return word.Decode(value)
}

// unsettled lists the offsets that are unsettled, in order.
func (g *storedGroup) unsettled() (offsets []int64) {
	for _, number := range slices.Sorted(maps.Keys(g.words)) {
		for bit := range int64(format.WordOffsets) {
			if g.words[number].Unsettled>>bit&1 != 0 {
				offsets = append(offsets, number*format.WordOffsets+bit)
			}
		}
	}
	return offsets
}

// forget drops all record of some unsettled messages.
func (g *storedGroup) forget(unwanted func(offset int64) bool) {
	for _, offset := range g.unsettled() {
		if !unwanted(offset) {
			continue
		}
		word, bit := g.words[offset/format.WordOffsets], offset%format.WordOffsets
		word.Unsettled &^= 1 << bit
		word.Unsent &^= 1 << bit
		word.Failed = slices.DeleteFunc(word.Failed, func(failed format.Failure) bool { return failed.Bit == bit })
	}
}

// goBack has the group deliver everything from the position on, flagged as redelivered.
func (g *storedGroup) goBack(position int64) {
	g.Position, g.SuspectBelow = position, math.MaxInt64
	g.forget(func(offset int64) bool { return offset >= position })
}

func (g *storedGroup) save(t *target) {
	for number, word := range g.words {
		if word.Unsettled != 0 {
			t.batch.Set(format.KindUnsettled.Key(g.id, uint64(number)), word.Append(nil))
		}
	}
	t.batch.Set(format.KindGroup.Key(g.id), g.Append(nil))
}

func (l *logChecker) readGroups() {
	floor, end := l.front.Floor, l.head.Next
	slices.SortFunc(l.groups, func(x, y *storedGroup) int { return strings.Compare(x.Name, y.Name) })
	for _, group := range l.groups {
		keys := format.KindUnsettled.Of(group.id)
		l.visit(keys, group.readWord)
		switch {
		case !l.intact(keys):
			l.problem(fmt.Sprintf("group %q has lost the record of what it settled, and starts again", group.Name))
			clear(group.words)
			group.goBack(floor)
		case !l.intact(format.KindGroup.Of(group.id)):
			l.problem(fmt.Sprintf("group %q may have gone back to an earlier position", group.Name))
			group.goBack(max(group.Position, floor))
		case group.Position > end && !l.endUnknown:
			l.problem(fmt.Sprintf("group %q is at %d, past the end", group.Name, group.Position))
			group.Position = end
		}
	}
	if l.head.Options.Consumed && len(l.groups) == 0 && !l.intact(format.KindGroup.All()) {
		l.problem("its group is lost, so messages that were settled may be offered again, or be listed as lost")
		// A log and its groups never share an ID, so this one is free among groups.
		group := newStoredGroup(l.id)
		group.Log = l.id
		group.goBack(floor)
		l.groups = append(l.groups, group)
	}
}
