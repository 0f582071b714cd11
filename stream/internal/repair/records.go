package repair

import (
	"bytes"
	"fmt"

	"github.com/runnel/runnel/stream/internal/format"
)

// storedLog is a log's own records.
type storedLog struct {
	id    uint64
	head  format.HeadRecord
	front format.Front
	// headless is set if the log is known only from its other records.
	headless bool
	groups   []*storedGroup
}

// gone reports whether the next start would delete the log.
func (l *storedLog) gone() bool { return l.head.Deleted || l.head.Options.Transient }

// readKind visits all the keys of a kind, and notes it if some are in doubt.
func (c *checker) readKind(kind format.Kind, what string, use func(key, value []byte) error) {
	c.visit(kind.All(), use)
	if !c.intact(kind.All()) {
		c.problem("records may be missing or out of date in " + what)
	}
}

func (c *checker) readCounters() {
	c.readKind(format.KindCounters, "the store's counters", func(_, value []byte) error { return c.counters.Decode(value) })
	if !c.intact(format.KindCounters.All()) {
		c.counters.Clean = false
	}
	if err := c.source.CheckReaches(c.counters.Commit); err != nil {
		c.problem(err.Error())
		c.commitsLost = true
	}
}

// readClock copies the clock's corrections. If one is lost, the stamps that
// followed it lie in the future, and the next start makes it again.
func (c *checker) readClock() {
	c.readKind(format.KindClock, "the corrections of the clock", func(key, value []byte) error {
		var record format.Clock
		if err := record.Decode(value); err != nil {
			return err
		}
		c.copyRecord(key, value)
		return nil
	})
}

// readIDs copies the IDs by which resent messages are known. If one is lost, its message may be stored again.
func (c *checker) readIDs() {
	c.readKind(format.KindID, "the IDs of recent messages", func(key, value []byte) error {
		if _, err := format.DecodeIDs(value); err != nil {
			return err
		}
		c.copyRecord(key, value)
		return nil
	})
}

// readLogRecords finds the logs and their groups, and counts the bytes that they hold.
func (c *checker) readLogRecords() {
	c.readKind(format.KindHead, "the list of logs", func(key, value []byte) error {
		log := c.logOf(format.FirstNumber(key))
		log.headless = false
		return log.head.Decode(value)
	})
	c.readKind(format.KindFront, "the logs' floors", func(key, value []byte) error {
		return c.logOf(format.FirstNumber(key)).front.Decode(value)
	})
	c.readKind(format.KindGroup, "the list of groups", func(key, value []byte) error {
		group := newStoredGroup(format.FirstNumber(key))
		err := group.Decode(bytes.Clone(value))
		log := c.logOf(group.Log)
		log.groups = append(log.groups, group)
		c.highestID = max(c.highestID, group.id)
		return err
	})
	findLog := func(key, _ []byte) error {
		c.logOf(format.FirstNumber(key))
		return nil
	}
	c.readKind(format.KindProducer, "the producers' sequences", findLog)
	c.readKind(format.KindBookmark, "the readers' cursors", func(key, value []byte) error {
		c.logOf(format.FirstNumber(key))
		return new(format.Bookmark).Decode(value)
	})
	c.readKind(format.KindRun, "the summaries of runs", findLog)
	c.readKind(format.KindTail, "the logs' newest messages", findLog)
	c.readKind(format.KindSummary, "the summaries of chunks", func(key, value []byte) error {
		c.logOf(format.FirstNumber(key))
		var chunk format.Summary
		err := chunk.Decode(key, value)
		c.count(chunk.Payload.Address, format.Segment{Live: chunk.Payload.Length})
		for body := range chunk.LargeBodies() {
			for part := range body.Parts() {
				c.count(part.Address, format.Segment{Live: part.Length})
			}
		}
		return err
	})
	c.readKind(format.KindUnsettled, "the groups' unsettled messages", func(_, _ []byte) error { return nil })
}

// logOf returns the log that a record belongs to, even if its head is lost.
func (c *checker) logOf(id uint64) *storedLog {
	if c.logs[id] == nil {
		c.logs[id] = &storedLog{id: id, headless: true}
		c.highestID = max(c.highestID, id)
	}
	return c.logs[id]
}

func (c *checker) readAccounts() {
	c.readKind(format.KindSegment, "the accounts of stored bytes", func(key, value []byte) error {
		var segment format.Segment
		err := segment.Decode(value)
		c.recorded[format.FirstNumber(key)] = segment
		return err
	})
	c.readKind(format.KindGarbage, "the list of space to reclaim", func(key, value []byte) error {
		payload, err := format.DecodeGarbage(key, value)
		c.count(payload.Address, format.Segment{Garbage: payload.Length})
		return err
	})
}

func (c *checker) count(address uint64, bytes format.Segment) {
	if bytes != (format.Segment{}) {
		number := format.SegmentOf(address)
		c.counted[number] = c.counted[number].Plus(bytes)
	}
}

func (c *checker) readMetadata() {
	c.visit(format.KindMetadata.All(), func(key, value []byte) error {
		c.report.Metadata[string(key[1:])] = bytes.Clone(value)
		c.copyRecord(key, value)
		return nil
	})
	if !c.intact(format.KindMetadata.All()) {
		c.problem("metadata may be missing or out of date")
	}
}

func (c *checker) readSchedule() {
	c.visit(format.KindScheduled.All(), func(key, value []byte) error {
		var entry format.ScheduledKey
		if err := entry.Decode(key); err != nil {
			return err
		}
		c.highestID = max(c.highestID, entry.ID)
		c.report.Scheduled++
		c.copyRecord(key, value)
		return nil
	})
	if !c.intact(format.KindScheduled.All()) {
		c.problem("scheduled entries may be missing, or be back after their release")
	}
	if c.counters.Scheduled != c.report.Scheduled && c.intact(format.KindCounters.All()) {
		c.problem(fmt.Sprintf("%d of %d scheduled entries were found", c.report.Scheduled, c.counters.Scheduled))
	}
}
