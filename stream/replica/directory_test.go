package replica

import (
	"log/slog"
	"reflect"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream"
)

func TestEngineGetsEveryOptionThatItSharesWithTheStore(t *testing.T) {
	var fatal bool
	store := stream.Options{
		Dir: dataDir, FS: vfs.NewMem(), Logger: slog.Default(), Fatal: func(error) { fatal = true },
		DiskFreeLimit: 1, CacheBytes: 2, MaxOpenFiles: 3, Compression: stream.CompressionOff,
	}
	options := engineOptions(store)
	for field, got := range reflect.ValueOf(options).Fields() {
		want := reflect.ValueOf(store).FieldByName(field.Name)
		switch {
		case !want.IsValid():
		case want.IsZero():
			t.Errorf("this test must set %s", field.Name)
		case field.Name != "Fatal" && !got.Equal(want):
			t.Errorf("%s is %v, want %v", field.Name, got, want)
		}
	}
	// Fatal is wrapped, and panics if the store's returns.
	defer func() {
		_ = recover()
		equal(t, "whether the store's Fatal was called", fatal, true)
	}()
	options.Fatal(stream.ErrClosed)
}
