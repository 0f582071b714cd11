package repair

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// kindVersion prefixes, in a rebuilt database only, each key's sequence number.
const kindVersion format.Kind = 0

// rebuildSource stands in for a database that Pebble cannot open, or in which
// it cannot read the small keys: there, one damaged block hides every older
// version of the keys that it spans, and with them whole logs. This loads the
// newest readable version of each key, from the tables and the write-ahead
// logs, into a scratch database, and notes where a newer one may have been.
func (c *checker) rebuildSource(staging *engine.Staging) error {
	if err := c.source.UseScratchDatabase(staging); err != nil {
		return err
	}
	// Without a sync marker nothing says how far the commits should reach.
	c.commitsLost = c.source.MarkedSynced() == 0
	for _, table := range c.readTables(c.loadTable) {
		c.doubtful = append(c.doubtful, table.Keys)
	}
	logs, err := wal.Scan(wal.Dir{FS: c.source.Options().FS, Dirname: c.source.PebblePath()})
	for _, log := range logs {
		if err := c.loadWriteAheadLog(log.OpenForRead()); err != nil {
			c.problem(fmt.Sprintf("%s.log: %v", log.Num, err))
			c.commitsLost = true
		}
	}
	return err
}

// loadTable loads a table, but for its damaged blocks. It fails if the index is damaged.
func (c *checker) loadTable(file engine.Table, table *sstable.Reader) error {
	for rest := file.Keys; bytes.Compare(rest.Lower, rest.Upper) < 0 && c.err == nil; {
		damage := c.loadKeys(table, &rest)
		if damage == nil {
			break
		}
		resume, err := engine.NextBlock(table, rest)
		if err != nil {
			return err
		}
		c.problem(fmt.Sprintf("%s: %v", file.Name, damage))
		c.doubtful, rest.Lower = append(c.doubtful, format.Between(rest.Lower, resume)), resume
	}
	return nil
}

// loadKeys loads a range, and moves its start past each key that it has loaded.
func (c *checker) loadKeys(table *sstable.Reader, rest *format.KeyRange) error {
	iterator, err := table.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	if err != nil {
		return err
	}
	for pair := iterator.SeekGE(rest.Lower, 0); pair != nil && c.err == nil; pair = iterator.Next() {
		value, _, err := pair.Value(nil)
		if err != nil {
			return errors.Join(err, iterator.Close())
		}
		versionKey, version := append(kindVersion.Key(), pair.K.UserKey...), uint64(pair.SeqNum())
		superseded := false
		_, err = c.source.Get(versionKey, func(loaded []byte) error {
			superseded = binary.BigEndian.Uint64(loaded) > version
			return nil
		})
		c.noteError(err)
		if !superseded {
			c.noteError(c.source.DB().Set(versionKey, binary.BigEndian.AppendUint64(nil, version), pebble.NoSync))
			c.loadOperation(pair.Kind(), pair.K.UserKey, value)
		}
		rest.Lower = format.Successor(pair.K.UserKey)
	}
	return errors.Join(iterator.Error(), iterator.Close())
}

func (c *checker) loadOperation(kind pebble.InternalKeyKind, key, value []byte) {
	switch kind {
	case pebble.InternalKeyKindSet, pebble.InternalKeyKindSetWithDelete:
		c.noteError(c.source.DB().Set(key, value, pebble.NoSync))
	case pebble.InternalKeyKindDelete, pebble.InternalKeyKindDeleteSized:
		c.noteError(c.source.DB().Delete(key, pebble.NoSync))
	}
}

// loadWriteAheadLog loads the commits that are newer than those loaded so far.
func (c *checker) loadWriteAheadLog(log wal.Reader) (err error) {
	defer func() { err = errors.Join(err, log.Close()) }()
	for c.err == nil {
		next, _, err := log.NextRecord()
		if errors.Is(err, io.EOF) || errors.Is(err, record.ErrUnexpectedEOF) {
			return nil // a torn write, unless the sync marker says otherwise
		} else if err != nil {
			return err
		}
		batch, err := io.ReadAll(next)
		if err != nil {
			return err
		}
		var loaded, logged format.Counters
		_, err = c.source.Get(format.KindCounters.Key(), loaded.Decode)
		c.noteError(err)
		err = eachOperation(batch, func(_ pebble.InternalKeyKind, key, value []byte) {
			if len(key) == 1 && format.Kind(key[0]) == format.KindCounters {
				c.noteError(logged.Decode(value))
			}
		})
		if err == nil && logged.Commit > loaded.Commit {
			if logged.Commit > loaded.Commit+1 {
				c.problem(fmt.Sprintf("commits %d to %d are missing", loaded.Commit+1, logged.Commit-1))
				c.doubtful = append(c.doubtful, format.AllKeys())
			}
			err = eachOperation(batch, c.loadOperation)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func eachOperation(batch []byte, visit func(kind pebble.InternalKeyKind, key, value []byte)) error {
	for operations := batchrepr.Read(batch); ; {
		kind, key, value, ok, err := operations.Next()
		if !ok {
			return err
		}
		visit(kind, key, value)
	}
}
