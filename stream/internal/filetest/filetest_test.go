package filetest

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func TestBytesAreFoundWheneverACompactionMovesThem(t *testing.T) {
	for moment, moved := 0, true; moved; moment++ {
		files := vfs.NewMem()
		write := func(path string) error {
			file, err := files.Create(path, vfs.WriteCategoryUnspecified)
			if err != nil {
				return err
			}
			_, err = file.Write([]byte("wanted"))
			return errors.Join(err, file.Close())
		}
		if err := errors.Join(files.MkdirAll("data/tables", 0o750), write("data/tables/1")); err != nil {
			t.Fatal(err)
		}
		operations := 0
		moved = false
		changing := errorfs.Wrap(files, errorfs.InjectorFunc(func(errorfs.Op) error {
			operations++
			if operations-1 != moment {
				return nil
			}
			moved = true
			return errors.Join(write("data/tables/2"), files.Remove("data/tables/1"))
		}))
		if !Holds(t, changing, "data", "wanted") {
			t.Errorf("they were missed when they moved before operation %d", moment)
		}
	}
}
