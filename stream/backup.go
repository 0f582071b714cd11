package stream

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/runnel/runnel/stream/internal/engine"
)

// A backup is a tar archive of FORMAT, then Pebble's files under pebble/, then
// END, which holds the SHA-256 of every byte of the archive before its own contents.
const endFile = "END"

func endText(sum hash.Hash) string { return fmt.Sprintf("sha256 %x\n", sum.Sum(nil)) }

// Backup writes an archive, for Restore, of the store as it is at one moment.
// That includes every commit made before the call. The store goes on working,
// but space that it frees meanwhile comes back only when Backup returns. It
// tests every checksum on the way, and fails with ErrDamaged if one is wrong.
// It holds no byte of a message that was erased before the call.
func (s *Store) Backup(w io.Writer) (err error) {
	if damage := s.Health().Damage; damage != nil {
		return damage
	}
	checkpoint, err := s.checkpoint()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, checkpoint.Remove()) }()

	sum := sha256.New()
	archive := tar.NewWriter(io.MultiWriter(w, sum))
	if err := s.archiveFile(archive, engine.FormatFile, s.options.FS.PathJoin(s.options.Dir, engine.FormatFile)); err != nil {
		return err
	}
	for _, name := range checkpoint.Names {
		if err := checkpoint.Validate(name); err != nil {
			return err
		}
		if err := s.archiveFile(archive, engine.PebbleFolder+"/"+name, checkpoint.Path(name)); err != nil {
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

// checkpoint saves what is unsaved, and makes a checkpoint of every commit so far.
func (s *Store) checkpoint() (*engine.Checkpoint, error) {
	s.keepOpen.Lock()
	defer s.keepOpen.Unlock()
	if s.released {
		return nil, ErrClosed
	}
	if s.erasedAt() != 0 {
		if err := s.dropRemoved(s.running); err != nil {
			return nil, fmt.Errorf("clearing out erased messages first: %w", err)
		}
	}
	if err := errors.Join(s.saveGroups(context.Background()), s.saveBookmarks(context.Background()), s.saveFloors(), s.awaitApplied()); err != nil {
		return nil, err
	}
	return s.engine.Checkpoint()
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
