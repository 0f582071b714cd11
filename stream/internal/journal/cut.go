package journal

import "sort"

// Cut deletes the segments that hold no entry after an index. The store must
// have all up to there on disk.
func (j *Journal) Cut(index uint64) error {
	j.cutting.Lock()
	defer j.cutting.Unlock()
	for {
		number, found := j.dropOldest(index)
		if !found {
			return nil
		}
		if err := j.options.FS.Remove(j.path(segmentName(number))); err != nil {
			return err
		}
		// One at a time, or a power cut could leave a gap among the segments.
		if err := j.syncFolder(); err != nil {
			return err
		}
	}
}

// Segments returns the numbers of the oldest segment on disk, and of the one being written.
func (j *Journal) Segments() (first, last uint64) {
	j.cutting.Lock()
	defer j.cutting.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.segments[0].number, j.segments[len(j.segments)-1].number
}

// dropOldest takes the oldest segment out of the index, if it can go.
func (j *Journal) dropOldest(index uint64) (number uint64, found bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	// The later segments must be on disk, since they then say where the log starts.
	if len(j.segments) < 2 || j.segments[len(j.segments)-1].number > j.syncedSegment {
		return 0, false
	}
	count := sort.Search(len(j.slots), func(i int) bool { return j.slots[i].address >= j.segments[1].address })
	if j.base.Index+uint64(count) > index && count > 0 {
		return 0, false
	}
	if count > 0 {
		j.base = Position{j.base.Index + uint64(count), j.slots[count-1].term}
		j.slots = j.slots[count:]
	}
	for len(j.cache) > len(j.slots) {
		j.forgetOldest()
	}
	number, j.segments = j.segments[0].number, j.segments[1:]
	return number, true
}
