// Package filetest reads a data directory for tests, while Pebble may be changing it.
package filetest

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Contents returns what each file below a folder holds, by path, but for Pebble's
// empty lock. A folder that does not exist has no files.
//
// A compaction may move bytes from a listed file to one that is not listed, or that
// has been read already. So it starts again until no file comes or goes while it reads.
func Contents(t testing.TB, files vfs.FS, folder string) map[string]string {
	t.Helper()
	for {
		contents := map[string]string{}
		err := readFolder(files, folder, contents)
		if err == nil {
			return contents
		}
		if !errors.Is(err, errChanged) && !errors.Is(err, fs.ErrNotExist) {
			t.Fatal(err)
		}
	}
}

// Holds reports whether any file below the folder holds the text.
func Holds(t testing.TB, files vfs.FS, folder, text string) bool {
	t.Helper()
	for _, contents := range Contents(t, files, folder) {
		if strings.Contains(contents, text) {
			return true
		}
	}
	return false
}

var errChanged = errors.New("the folder has changed")

func readFolder(files vfs.FS, folder string, contents map[string]string) error {
	before, err := sortedNames(files, folder)
	if err != nil {
		return err
	}
	for _, name := range before {
		if name == "LOCK" {
			continue
		}
		if err := readEntry(files, files.PathJoin(folder, name), contents); err != nil {
			return err
		}
	}
	after, err := sortedNames(files, folder)
	if err == nil && !slices.Equal(before, after) {
		return errChanged
	}
	return err
}

func readEntry(files vfs.FS, path string, contents map[string]string) error {
	info, err := files.Stat(path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return readFolder(files, path, contents)
	}
	file, err := files.Open(path)
	if err != nil {
		return err
	}
	var text strings.Builder
	text.Grow(int(info.Size()))
	_, err = io.Copy(&text, file)
	contents[path] = text.String()
	return errors.Join(err, file.Close())
}

func sortedNames(files vfs.FS, folder string) ([]string, error) {
	names, err := files.List(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	slices.Sort(names)
	return names, err
}
