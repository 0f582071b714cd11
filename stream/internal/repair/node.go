package repair

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/apply"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/journal"
)

const (
	// raftLogName and firstSequence are beyond any file and any key that a database has.
	raftLogName   = "999999999999.log"
	firstSequence = 1 << 52
)

// addRaftLog checks a node's own files. The commits that only its raft log has
// are then shown to Pebble as a write-ahead log, in memory, so that the rest of
// the work is as for a single server. If it fails the source is closed.
func (c *checker) addRaftLog(options engine.Options) error {
	options = options.WithDefaults()
	if _, err := engine.ReadNodeFile(options); err != nil {
		c.problem(err.Error())
	}
	log, err := journal.Open(journal.Options{FS: options.FS, Folder: options.FS.PathJoin(options.Dir, engine.JournalFolder)})
	if err != nil {
		c.problem(err.Error())
	}
	after := c.raftLogAfter(log)
	if err := c.source.Close(); err != nil {
		return err
	}
	overlay := &raftLogFS{FS: options.FS, folder: c.source.PebblePath(), memory: vfs.NewMem()}
	if err := overlay.fill(log, after); errors.Is(err, format.ErrDamaged) {
		c.problem(err.Error())
	} else if err != nil {
		return err
	}
	options.FS = overlay
	c.source, err = engine.Examine(options, func(error) {})
	return err
}

// raftLogAfter returns the entry after which the log adds to the database. If
// that cannot be told, a rebuild goes by the commits' numbers.
func (c *checker) raftLogAfter(log *journal.Journal) uint64 {
	_ = c.source.OpenToExamine() // it is opened again, and reported then
	if !c.source.HasDatabase() {
		return log.Base().Index
	}
	applied, err := apply.Position(c.source)
	if err != nil {
		return log.Base().Index
	}
	if err := apply.CheckLog(c.source, log); err != nil {
		c.problem(err.Error())
		return log.Last().Index
	}
	return applied.Index
}

// raftLogFS adds one write-ahead log to a folder.
type raftLogFS struct {
	vfs.FS
	folder string
	memory *vfs.MemFS
}

func (f *raftLogFS) fill(log *journal.Journal, after uint64) error {
	file, err := f.memory.Create(raftLogName, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	writer, sequence := record.NewWriter(file), pebble.SeqNum(firstSequence)
	err = apply.EachBatch(log, after, func(batch []byte) error {
		header, ok := batchrepr.ReadHeader(batch)
		if !ok {
			return format.ErrDamaged
		}
		batchrepr.SetSeqNum(batch, sequence)
		sequence += pebble.SeqNum(header.Count)
		_, err := writer.WriteRecord(batch)
		return err
	})
	return errors.Join(err, writer.Close(), file.Close())
}

func (f *raftLogFS) List(folder string) ([]string, error) {
	names, err := f.FS.List(folder)
	if err == nil && folder == f.folder {
		names = append(names, raftLogName)
	}
	return names, err
}

func (f *raftLogFS) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	if path == f.PathJoin(f.folder, raftLogName) {
		return f.memory.Open(raftLogName)
	}
	return f.FS.Open(path, options...)
}

func (f *raftLogFS) Stat(path string) (vfs.FileInfo, error) {
	if path == f.PathJoin(f.folder, raftLogName) {
		return f.memory.Stat(raftLogName)
	}
	return f.FS.Stat(path)
}
