package stream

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
func (v *survey) rebuildSource(staging *engine.Staging) error {
	s := v.source
	if err := s.engine.UseScratchDatabase(staging); err != nil {
		return err
	}
	// Without a sync marker nothing says how far the commits should reach.
	v.commitsLost = s.engine.MarkedSynced() == 0
	for _, table := range v.readTables(v.loadTable) {
		v.doubtful = append(v.doubtful, table.Keys)
	}
	logs, err := wal.Scan(wal.Dir{FS: s.options.FS, Dirname: s.engine.PebblePath()})
	for _, log := range logs {
		if err := v.loadWriteAheadLog(log.OpenForRead()); err != nil {
			v.problem(fmt.Sprintf("%s.log: %v", log.Num, err))
			v.commitsLost = true
		}
	}
	return err
}

// loadTable loads a table, but for its damaged blocks. It fails if the index is damaged.
func (v *survey) loadTable(file engine.Table, table *sstable.Reader) error {
	for rest := file.Keys; bytes.Compare(rest.Lower, rest.Upper) < 0 && v.err == nil; {
		damage := v.loadKeys(table, &rest)
		if damage == nil {
			break
		}
		resume, err := engine.NextBlock(table, rest)
		if err != nil {
			return err
		}
		v.problem(fmt.Sprintf("%s: %v", file.Name, damage))
		v.doubtful, rest.Lower = append(v.doubtful, format.Between(rest.Lower, resume)), resume
	}
	return nil
}

// loadKeys loads a range, and moves its start past each key that it has loaded.
func (v *survey) loadKeys(table *sstable.Reader, rest *format.KeyRange) error {
	iterator, err := table.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	if err != nil {
		return err
	}
	for pair := iterator.SeekGE(rest.Lower, 0); pair != nil && v.err == nil; pair = iterator.Next() {
		value, _, err := pair.Value(nil)
		if err != nil {
			return errors.Join(err, iterator.Close())
		}
		versionKey, version := append(kindVersion.Key(), pair.K.UserKey...), uint64(pair.SeqNum())
		superseded := false
		_, err = v.source.engine.Get(versionKey, func(loaded []byte) error {
			superseded = binary.BigEndian.Uint64(loaded) > version
			return nil
		})
		v.fail(err)
		if !superseded {
			v.fail(v.source.engine.DB().Set(versionKey, binary.BigEndian.AppendUint64(nil, version), pebble.NoSync))
			v.loadOperation(pair.Kind(), pair.K.UserKey, value)
		}
		rest.Lower = format.Successor(pair.K.UserKey)
	}
	return errors.Join(iterator.Error(), iterator.Close())
}

func (v *survey) loadOperation(kind pebble.InternalKeyKind, key, value []byte) {
	switch kind {
	case pebble.InternalKeyKindSet, pebble.InternalKeyKindSetWithDelete:
		v.fail(v.source.engine.DB().Set(key, value, pebble.NoSync))
	case pebble.InternalKeyKindDelete, pebble.InternalKeyKindDeleteSized:
		v.fail(v.source.engine.DB().Delete(key, pebble.NoSync))
	}
}

// loadWriteAheadLog loads the commits that are newer than those loaded so far.
func (v *survey) loadWriteAheadLog(log wal.Reader) (err error) {
	defer func() { err = errors.Join(err, log.Close()) }()
	for v.err == nil {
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
		_, err = v.source.engine.Get(format.KindCounters.Key(), loaded.Decode)
		v.fail(err)
		err = eachOperation(batch, func(_ pebble.InternalKeyKind, key, value []byte) {
			if len(key) == 1 && format.Kind(key[0]) == format.KindCounters {
				v.fail(logged.Decode(value))
			}
		})
		if err == nil && logged.Commit > loaded.Commit {
			if logged.Commit > loaded.Commit+1 {
				v.problem(fmt.Sprintf("commits %d to %d are missing", loaded.Commit+1, logged.Commit-1))
				v.doubtful = append(v.doubtful, format.AllKeys())
			}
			err = eachOperation(batch, v.loadOperation)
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
