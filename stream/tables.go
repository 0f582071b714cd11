package stream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// tableFile is one of Pebble's tables, for a survey to read by itself.
type tableFile struct {
	name  string
	bytes int64
	keys  keyRange
}

// listTables lists the tables in use, or without a database to ask, all that
// there are. The oldest is first.
func (v *survey) listTables() (tables []tableFile, err error) {
	if db := v.source.db; db != nil {
		// SSTables would fail if one of them is missing.
		for _, level := range db.DebugCurrentVersion().Levels {
			for table := range level.All() {
				keys := keyRange{table.Smallest().UserKey, successor(table.Largest().UserKey)}
				tables = append(tables, tableFile{table.TableBacking.DiskFileNum.String() + ".sst", int64(table.Size), keys})
			}
		}
		return sortTables(tables), nil
	}
	d := v.source.directory
	names, err := d.fs.List(d.pebblePath())
	for _, name := range names {
		if info, err := d.fs.Stat(d.fs.PathJoin(d.pebblePath(), name)); err == nil && strings.HasSuffix(name, ".sst") {
			tables = append(tables, tableFile{name, info.Size(), allKeys()})
		}
	}
	return sortTables(tables), err
}

func sortTables(tables []tableFile) []tableFile {
	slices.SortFunc(tables, func(x, y tableFile) int {
		return cmp.Or(cmp.Compare(len(x.name), len(y.name)), cmp.Compare(x.name, y.name))
	})
	return tables
}

// readTables shows each table to use, and notes those that fail.
func (v *survey) readTables(use func(tableFile, *sstable.Reader) error) (failed []tableFile) {
	d := v.source.directory
	for _, table := range v.tables {
		if err := withTable(d.fs, d.fs.PathJoin(d.pebblePath(), table.name), func(reader *sstable.Reader) error { return use(table, reader) }); err != nil {
			v.problem(fmt.Sprintf("%s: %v", table.name, err))
			failed = append(failed, table)
		}
		v.progress(table.bytes)
	}
	return failed
}

func withTable(files vfs.FS, path string, use func(*sstable.Reader) error) error {
	file, err := files.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	var defaults pebble.Options
	defaults.EnsureDefaults()
	reader, err := sstable.NewReader(context.Background(), readable, defaults.MakeReaderOptions())
	if err != nil {
		return errors.Join(err, readable.Close())
	}
	return errors.Join(use(reader), reader.Close())
}

// nextBlock returns the first key of a range that the table's index puts in a
// later block than the range's start, or else the range's end. Pebble cannot
// step over a damaged block and does not show its index, but it does say how
// many bytes lie between two keys. So this bisects, taking keys for numbers.
func nextBlock(table *sstable.Reader, keys keyRange) ([]byte, error) {
	// longestFixedKey is a run's. Names may be longer, and then the start is too.
	const longestFixedKey = 25
	width := max(longestFixedKey, len(keys.lower)) + 8
	number := func(key []byte) *big.Int {
		padded := make([]byte, width)
		copy(padded, key)
		return new(big.Int).SetBytes(padded)
	}
	oneBlock, err := table.EstimateDiskUsage(keys.lower, keys.lower, sstable.NoReadEnv)
	low, high, found := number(keys.lower), number(keys.upper), keys.upper
	for err == nil {
		middle := new(big.Int).Add(low, high)
		if middle.Rsh(middle, 1).Cmp(low) <= 0 {
			break
		}
		candidate := bytes.TrimRight(middle.FillBytes(make([]byte, width)), "\x00")
		var spanned uint64
		if spanned, err = table.EstimateDiskUsage(keys.lower, candidate, sstable.NoReadEnv); spanned > oneBlock {
			high, found = middle, candidate
		} else {
			low = middle
		}
	}
	return found, err
}
