package stream

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/runnel/runnel/stream/internal/engine"
)

const (
	tarBlockBytes = 512
	// maxPaddingBytes is how many zeros a tool that blocks its output may add to an archive.
	maxPaddingBytes = 1 << 20
)

// archivedFile matches the files of a checkpoint, and so no path that leads elsewhere.
var archivedFile = regexp.MustCompile(`^` + engine.PebbleFolder + `/(\d+\.sst|(MANIFEST|OPTIONS)-\d+|marker\.[\w.-]+)$`)

// Restore makes options.Dir, which must be empty or absent, a copy of the store
// that Backup archived, and verifies it. If it fails it leaves nothing behind.
// The error for an archive that is cut short or altered wraps ErrDamaged.
func Restore(r io.Reader, options Options) error {
	staging, err := engine.Stage(options.forEngine())
	if err == nil {
		err = restore(r, staging, options)
		if err != nil {
			err = errors.Join(err, staging.Discard())
		}
	}
	if err != nil {
		return fmt.Errorf("restoring into %s: %w", options.Dir, err)
	}
	return nil
}

func restore(r io.Reader, staging *engine.Staging, options Options) error {
	if err := errors.Join(unpack(r, staging), staging.Close()); err != nil {
		return err
	}
	// The checksum shows only that this is what was archived.
	report, err := Verify(options)
	if err != nil {
		return err
	}
	if !report.Healthy() {
		return fmt.Errorf("%w in the store that was backed up: %s; to save the rest, unpack the backup with tar and repair that directory", ErrDamaged, report.firstProblem())
	}
	// Opening it writes the sync marker, which guards it from here on.
	store, err := Open(options)
	if err != nil {
		return err
	}
	return store.Close()
}

func unpack(r io.Reader, staging *engine.Staging) error {
	sum := sha256.New()
	archive := tar.NewReader(io.TeeReader(r, sum))
	header, err := archive.Next()
	if err != nil {
		return fmt.Errorf("this is not a Runnel backup: %w", archiveError(err))
	} else if header.Name != engine.FormatFile {
		return fmt.Errorf("this is not a Runnel backup: it begins with %q", header.Name)
	}
	text, err := engine.ReadShort(archive)
	if err != nil {
		return archiveError(err)
	}
	version, err := engine.ParseVersion(text)
	if err != nil {
		return fmt.Errorf("the backup: %w", err)
	}
	for {
		header, err = archive.Next()
		if err != nil {
			return archiveError(err)
		}
		if header.Name == endFile {
			break
		}
		match := archivedFile.FindStringSubmatch(header.Name)
		if match == nil || header.Typeflag != tar.TypeReg {
			return fmt.Errorf("the backup holds %q, which is no file of a store", header.Name)
		}
		if err := staging.AddFile(match[1], archive); err != nil {
			return archiveError(err)
		}
	}
	if err := checkEnd(archive, r, endText(sum)); err != nil {
		return err
	}
	return staging.Finish(version)
}

// checkEnd checks the contents of END, and the zeros that close the archive.
func checkEnd(end, rest io.Reader, want string) error {
	text, err := engine.ReadShort(end)
	if err != nil {
		return archiveError(err)
	}
	zeros, err := io.ReadAll(io.LimitReader(rest, maxPaddingBytes))
	switch {
	case err != nil:
		return archiveError(err)
	case text != want || slices.ContainsFunc(zeros, func(b byte) bool { return b != 0 }):
		return fmt.Errorf("%w: the backup fails its checksum", ErrDamaged)
	case len(text)+len(zeros) < 3*tarBlockBytes:
		return archiveError(io.ErrUnexpectedEOF)
	}
	return nil
}

func archiveError(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w: the backup is cut short", ErrDamaged)
	case errors.Is(err, tar.ErrHeader):
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}
