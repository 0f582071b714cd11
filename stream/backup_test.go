package stream

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }

func (f *fixture) backup() []byte {
	f.t.Helper()
	var archive bytes.Buffer
	check(f.t, f.Backup(&archive))
	return archive.Bytes()
}

func wantAbsent(t *testing.T, files vfs.FS, path string) {
	t.Helper()
	_, err := files.Stat(path)
	wantError(t, err, fs.ErrNotExist)
}

func TestBackupOfARunningStoreRestores(t *testing.T) {
	f := newFixture(t, Options{FS: vfs.Default, Dir: t.TempDir()})
	stream, queue := f.populate()
	want := f.read(stream, CursorOptions{})
	var archive bytes.Buffer
	check(t, f.Backup(writerFunc(func(data []byte) (int, error) {
		if archive.Len() == 0 { // all that it is about to copy is deleted under it
			var b Batch
			b.DeleteLog(stream)
			f.commit(&b)
			f.settle()
		}
		return archive.Write(data)
	})))
	wantAbsent(t, vfs.Default, filepath.Join(f.options.Dir, engine.ScratchFolder))

	options := Options{FS: vfs.Default, Dir: filepath.Join(t.TempDir(), "new", "data")}
	check(t, Restore(&archive, options))
	restored := newFixture(t, options)
	equalSlices(t, "messages", restored.read(restored.Log(stream.ID()), CursorOptions{}), want)
	equal(t, "metadata", len(restored.metadata()), len(f.metadata()))
	equal(t, "scheduled", restored.Metrics().Scheduled, f.Metrics().Scheduled)
	held := groupStats(t, queue.Groups()[0])
	equal(t, "unread", groupStats(t, restored.Log(queue.ID()).Groups()[0]).Unread, held.Unread+held.Out)
}

func TestInterruptedBackupLeavesNothing(t *testing.T) {
	files := vfs.NewCrashableMem()
	f := newFixture(t, Options{FS: files})
	f.populate()
	var crashed *vfs.MemFS
	wantError(t, f.Backup(writerFunc(func([]byte) (int, error) {
		crashed = files.CrashClone(vfs.CrashCloneCfg{})
		return 0, io.ErrClosedPipe
	})), io.ErrClosedPipe)
	wantAbsent(t, files, "/data/"+engine.ScratchFolder)

	equal(t, "the crash left files", len(listFiles(t, crashed, "/data/"+engine.ScratchFolder)) > 0, true)
	newFixture(t, Options{FS: crashed})
	wantAbsent(t, crashed, "/data/"+engine.ScratchFolder)
}

func TestRestoreDetectsEveryCutAndFlip(t *testing.T) {
	f := newFixture(t, Options{})
	f.fill(f.createLog(LogOptions{}), 10, 10)
	archive := f.backup()
	random := rand.New(rand.NewPCG(1, 0))
	for at := 0; at < len(archive); at += 1 + random.IntN(16) {
		flipped := slices.Clone(archive)
		flipped[at] ^= 1 << random.IntN(8)
		for name, spoiled := range map[string][]byte{"cut": archive[:at], "block cut": archive[:at-at%tarBlockBytes], "flip": flipped} {
			files := vfs.NewMem()
			if Restore(bytes.NewReader(spoiled), Options{FS: files, Dir: "/new/data"}) == nil {
				t.Fatalf("a %s at byte %d of %d was restored", name, at, len(archive))
			}
			wantAbsent(t, files, "/new")
		}
	}
	files := vfs.NewMem()
	check(t, files.MkdirAll("/volume/lost+found", 0o700))
	wantError(t, Restore(bytes.NewReader(archive[:len(archive)-1]), Options{FS: files, Dir: "/volume"}), ErrDamaged)
	names, err := files.List("/volume")
	check(t, err)
	equalSlices(t, "what is left", names, []string{"lost+found"})
	check(t, Restore(bytes.NewReader(archive), Options{FS: files, Dir: "/volume"}))
}

func TestRestoreRefusesADirectoryWithData(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	archive := f.backup()
	f.fill(log, 1, 1)
	check(t, f.Close())
	if err := Restore(bytes.NewReader(archive), f.options); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Fatalf("got %v", err)
	}
	equal(t, "messages", verifyHealthy(t, f.options).Logs[0].Messages, 1)
}

func TestRestoreRefusesForeignEntries(t *testing.T) {
	for _, header := range []tar.Header{
		{Name: "../outside"}, {Name: "/outside"}, {Name: "pebble/../../outside"}, {Name: "pebble/LOCK"}, {Name: engine.MarkerFile},
		{Name: "pebble/000001.sst", Typeflag: tar.TypeSymlink, Linkname: "/outside"},
		{Name: "pebble/000001.sst", Typeflag: tar.TypeLink, Linkname: engine.FormatFile},
	} {
		const formatText = "runnel format 1\n"
		var data bytes.Buffer
		archive := tar.NewWriter(&data)
		check(t, archive.WriteHeader(&tar.Header{Name: engine.FormatFile, Size: int64(len(formatText))}))
		_, err := io.WriteString(archive, formatText)
		check(t, errors.Join(err, archive.WriteHeader(&header), archive.Close()))
		files := vfs.NewMem()
		if err := Restore(&data, Options{FS: files, Dir: "/data"}); err == nil || !strings.Contains(err.Error(), "no file of a store") {
			t.Errorf("%s: got %v", header.Name, err)
		}
		equalSlices(t, "files left", listFiles(t, files, "/"), nil)
	}
}

func TestBackupFindsDamageThatNobodyHasRead(t *testing.T) {
	f := newFixture(t, Options{})
	f.fill(f.createLog(LogOptions{}), 1000, 1000)
	check(t, f.Close())
	path, data := largestTable(t, f.options.FS)
	data[len(data)/2] ^= 1
	overwrite(t, f.options.FS, path, data)
	f = newFixture(t, f.options)
	check(t, f.Health().Damage)
	wantError(t, f.Backup(io.Discard), ErrDamaged)
	wantError(t, f.Health().Damage, ErrDamaged)
}

func TestRestoreRefusesABackupOfDamage(t *testing.T) {
	f := newFixture(t, Options{})
	f.fill(f.createLog(LogOptions{}), 100, 1000)
	check(t, f.engine.DB().Delete(format.KindPayload.Key(0), nil))
	files := vfs.NewMem()
	wantError(t, Restore(bytes.NewReader(f.backup()), Options{FS: files, Dir: "/data"}), ErrDamaged)
	wantAbsent(t, files, "/data")
}
