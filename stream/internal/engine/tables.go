package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/big"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

// Table is one of Pebble's tables, to be read by itself.
type Table struct {
	Name  string
	Bytes int64
	Keys  format.KeyRange
}

// Tables lists the tables in use, or without a database to ask, all that
// there are. The oldest is first.
func (e *Engine) Tables() (tables []Table, err error) {
	if e.db != nil {
		// SSTables would fail if one of them is missing.
		for _, level := range e.db.DebugCurrentVersion().Levels {
			for table := range level.All() {
				keys := format.Between(table.Smallest().UserKey, format.Successor(table.Largest().UserKey))
				tables = append(tables, Table{table.TableBacking.DiskFileNum.String() + tableSuffix, int64(table.Size), keys})
			}
		}
		return sortTables(tables), nil
	}
	d := e.directory
	names, err := d.fs.List(d.pebblePath())
	for _, name := range names {
		if info, err := d.fs.Stat(d.fs.PathJoin(d.pebblePath(), name)); err == nil && strings.HasSuffix(name, tableSuffix) {
			tables = append(tables, Table{name, info.Size(), format.AllKeys()})
		}
	}
	return sortTables(tables), err
}

func sortTables(tables []Table) []Table {
	slices.SortFunc(tables, func(x, y Table) int {
		return cmp.Or(cmp.Compare(len(x.Name), len(y.Name)), cmp.Compare(x.Name, y.Name))
	})
	return tables
}

// ReadTable shows a table to use, whether or not the database is open.
func (e *Engine) ReadTable(table Table, use func(*sstable.Reader) error) error {
	return withTable(e.options.FS, e.options.FS.PathJoin(e.PebblePath(), table.Name), use)
}

func withTable(files vfs.FS, path string, use func(*sstable.Reader) error) error {
	file, err := files.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(checkedTable{File: file})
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

// NextBlock returns the first key of a range that the table's index puts in a
// later block than the range's start, or else the range's end. Pebble cannot
// step over a damaged block and does not show its index, but it does say how
// many bytes lie between two keys. So this bisects, taking keys for numbers.
func NextBlock(table *sstable.Reader, keys format.KeyRange) ([]byte, error) {
	// longestFixedKey is a delay's. Names may be longer, and then the start is too.
	const longestFixedKey = 33
	width := max(longestFixedKey, len(keys.Lower)) + 8
	number := func(key []byte) *big.Int {
		padded := make([]byte, width)
		copy(padded, key)
		return new(big.Int).SetBytes(padded)
	}
	oneBlock, err := table.EstimateDiskUsage(keys.Lower, keys.Lower, sstable.NoReadEnv)
	low, high, found := number(keys.Lower), number(keys.Upper), keys.Upper
	for err == nil {
		middle := new(big.Int).Add(low, high)
		middle.Rsh(middle, 1)
		if middle.Cmp(low) <= 0 {
			break
		}
		candidate := bytes.TrimRight(middle.FillBytes(make([]byte, width)), "\x00")
		var spanned uint64
		spanned, err = table.EstimateDiskUsage(keys.Lower, candidate, sstable.NoReadEnv)
		if spanned > oneBlock {
			high, found = middle, candidate
		} else {
			low = middle
		}
	}
	if err != nil {
		return nil, err
	}
	// Keys that differ only in trailing zeros are one number, and the block may end among them.
	candidate := format.Successor(bytes.TrimRight(low.FillBytes(make([]byte, width)), "\x00"))
	if bytes.Compare(candidate, keys.Lower) <= 0 || bytes.Compare(candidate, found) >= 0 {
		return found, nil
	}
	spanned, err := table.EstimateDiskUsage(keys.Lower, candidate, sstable.NoReadEnv)
	if spanned > oneBlock {
		return candidate, err
	}
	return found, err
}
