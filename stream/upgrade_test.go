package stream

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/stream/internal/engine"
)

const format1, format2 = "runnel format 1\n", "runnel format 2\n"

// copyOfFormat1 returns the directory that the first release wrote, as /data.
func copyOfFormat1(t *testing.T) *vfs.MemFS {
	files := vfs.NewCrashableMem()
	_, err := vfs.Clone(vfs.Default, files, "../testdata/format-1", "/data", vfs.CloneSync)
	check(t, errors.Join(err, engine.SyncFolder(files, "/")))
	return files
}

func formatOf(t *testing.T, files vfs.FS) string {
	return string(readFile(t, files, "/data/"+engine.FormatFile))
}

func wantSameContents(t *testing.T, options Options, want Report) {
	t.Helper()
	if got := verifyHealthy(t, options); !reflect.DeepEqual(got, want) {
		t.Fatalf("it holds %+v, want %+v", got, want)
	}
}

func TestPowerLossAtAnyStepOfAnUpgradeLosesNothing(t *testing.T) {
	files := copyOfFormat1(t)
	before := snapshot(t, files, "/data")
	contents := verifyHealthy(t, Options{FS: files, Dir: "/data"})
	equal(t, "verifying changes nothing", maps.Equal(snapshot(t, files, "/data"), before), true)

	var mu sync.Mutex
	var cuts []*vfs.MemFS
	opening, random := true, rand.New(rand.NewPCG(1, 2))
	store, err := Open(Options{Dir: "/data", FS: errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if opening && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cuts = append(cuts, files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: pick(random, 0, 50, 100), RNG: random}))
		}
		return nil
	}))})
	mu.Lock()
	opening = false
	mu.Unlock()
	check(t, err)
	check(t, store.Close())

	formats := map[string]bool{}
	for _, left := range cuts {
		options := Options{FS: left, Dir: "/data"}
		formats[formatOf(t, left)] = true
		if formatOf(t, left) == format1 {
			now := snapshot(t, left, "/data")
			maps.DeleteFunc(now, func(path, _ string) bool { return strings.HasSuffix(path, "FORMAT.new") })
			equal(t, "what is still marked as format 1 is unchanged", maps.Equal(now, before), true)
		}
		store, err := Open(options)
		check(t, err)
		check(t, store.Close())
		equal(t, "the format", formatOf(t, left), format2)
		wantSameContents(t, options, contents)
	}
	equal(t, "the cuts left each format, and no other", maps.Equal(formats, map[string]bool{format1: true, format2: true}), true)
}

func TestDamagedDirectoryIsNotUpgraded(t *testing.T) {
	files := copyOfFormat1(t)
	overwrite(t, files, "/data/"+engine.MarkerFile, []byte("commit 1"))
	wantRefusal(t, Options{FS: files, Dir: "/data"}, "fails its checksum")
	equal(t, "the format", formatOf(t, files), format1)
}

// archiveOf makes a backup of a stopped store by hand, under any FORMAT.
func archiveOf(t *testing.T, files vfs.FS, formatText string) io.Reader {
	var data bytes.Buffer
	sum := sha256.New()
	archive := tar.NewWriter(io.MultiWriter(&data, sum))
	add := func(name string, size int, contents func() string) {
		check(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(size)}))
		_, err := io.WriteString(archive, contents())
		check(t, err)
	}
	add(engine.FormatFile, len(formatText), func() string { return formatText })
	for path, contents := range snapshot(t, files, "/data") {
		if name := strings.TrimPrefix(path, "/data/"); archivedFile.MatchString(name) {
			add(name, len(contents), func() string { return contents })
		}
	}
	add(endFile, len(endText(sum)), func() string { return endText(sum) })
	check(t, archive.Close())
	return &data
}

func TestBackupsOfOlderFormatsAreRestoredAndNewerRefused(t *testing.T) {
	old, options := copyOfFormat1(t), Options{FS: vfs.NewMem(), Dir: "/data"}
	if err := Restore(archiveOf(t, old, "runnel format 3\n"), options); err == nil || !strings.Contains(err.Error(), "upgrade Runnel") {
		t.Fatalf("a newer backup gave %v", err)
	}
	check(t, Restore(archiveOf(t, old, format1), options))
	equal(t, "the format", formatOf(t, options.FS), format2)
	wantSameContents(t, options, verifyHealthy(t, Options{FS: old, Dir: "/data"}))
}
