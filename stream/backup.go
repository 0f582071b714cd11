package stream

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/sstable"
)

// A backup is a tar archive of FORMAT, then Pebble's files under pebble/, then
// END, which holds the SHA-256 of every byte of the archive before its own contents.
const endFile = "END"

func endText(sum hash.Hash) string { return fmt.Sprintf("sha256 %x\n", sum.Sum(nil)) }

// Backup writes an archive, for Restore, of the store as it is at one moment.
// That includes every commit made before the call. The store goes on working,
// but space that it frees meanwhile comes back only when Backup returns. It
// tests every checksum on the way, and fails with ErrDamaged if one is wrong.
func (s *Store) Backup(w io.Writer) (err error) {
	if damage := s.Health().Damage; damage != nil {
		return damage
	}
	files := s.options.FS
	folder := files.PathJoin(s.options.Dir, scratchFolder, strconv.FormatInt(s.backups.Add(1), 10))
	defer func() { err = errors.Join(err, s.removeCheckpoint(folder)) }()
	if err := s.checkpoint(folder); err != nil {
		return err
	}
	names, err := files.List(folder)
	if err != nil {
		return err
	}
	slices.Sort(names)

	sum := sha256.New()
	archive := tar.NewWriter(io.MultiWriter(w, sum))
	if err := s.archiveFile(archive, formatFile, files.PathJoin(s.options.Dir, formatFile)); err != nil {
		return err
	}
	for _, name := range names {
		// The tables hold all that is promised, whereas a write-ahead log that was
		// copied while it was written can look damaged.
		if strings.HasSuffix(name, ".log") {
			continue
		}
		// Damage where nobody reads would otherwise be found only when the backup is needed.
		if strings.HasSuffix(name, ".sst") {
			if err := withTable(files, files.PathJoin(folder, name), (*sstable.Reader).ValidateBlockChecksums); err != nil {
				return s.inspect(fmt.Errorf("%s: %w", name, err))
			}
		}
		if err := s.archiveFile(archive, pebbleFolder+"/"+name, files.PathJoin(folder, name)); err != nil {
			return err
		}
	}
	if err := archive.WriteHeader(s.archiveHeader(endFile, int64(len(endText(sum))))); err != nil {
		return err
	}
	if _, err := io.WriteString(archive, endText(sum)); err != nil {
		return err
	}
	return archive.Close()
}

// checkpoint puts every commit so far in tables, and links those into the folder.
func (s *Store) checkpoint(folder string) error {
	s.keepOpen.Lock()
	defer s.keepOpen.Unlock()
	if s.released {
		return ErrClosed
	}
	if err := errors.Join(s.saveGroups(context.Background()), s.saveFloors()); err != nil {
		return err
	}
	if err := s.db.Flush(); err != nil {
		return err
	}
	return s.inspect(s.db.Checkpoint(folder))
}

func (s *Store) removeCheckpoint(folder string) error {
	err := s.options.FS.RemoveAll(folder)
	s.keepOpen.Lock()
	defer s.keepOpen.Unlock()
	_ = s.options.FS.Remove(s.options.FS.PathDir(folder)) // it stays while another backup uses it
	return err
}

func (s *Store) archiveHeader(name string, size int64) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o640, ModTime: s.Now().Truncate(time.Second)}
}

func (s *Store) archiveFile(archive *tar.Writer, name, path string) (err error) {
	file, err := s.options.FS.Open(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(s.archiveHeader(name, info.Size())); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}
