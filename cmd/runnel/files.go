package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLineBytes is beyond any message, even in base64. It stops a file that has no lines.
const maxLineBytes = 1 << 30

// isStandard reports whether a file's name stands for standard input or output.
func isStandard(name string) bool { return name == "" || name == "-" }

// input is a file, or standard input.
type input struct {
	*os.File
	// start and size span what is left of a regular file. Any other has the size unknownTotal.
	start, size int64
}

func openInput(name string) (in input, err error) {
	in.File, in.size = os.Stdin, unknownTotal
	if !isStandard(name) {
		in.File, err = os.Open(name)
		if err != nil {
			return input{}, err
		}
	}
	if info, err := in.Stat(); err == nil && info.Mode().IsRegular() {
		in.start, err = in.Seek(0, io.SeekCurrent)
		if err == nil {
			in.size = info.Size() - in.start
		}
	}
	return in, nil
}

func (in input) close() { _ = in.Close() } // it was only read

// decodeText drops a byte-order mark, and converts the UTF-16 that one announces.
func decodeText(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	// Looking at one byte does not hold up a short first line that is typed.
	if first, err := buffered.Peek(1); err != nil || first[0] < 0xEF {
		return buffered
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}

// line is a line of text without its ending, numbered from 1.
type line struct {
	number int
	text   []byte
}

func (l line) blank() bool { return len(bytes.TrimSpace(l.text)) == 0 }

// readLines takes LF or CRLF endings, and needs none on the last line. An error is the last item.
func readLines(r io.Reader) iter.Seq2[line, error] {
	return func(yield func(line, error) bool) {
		scanner := bufio.NewScanner(decodeText(r))
		scanner.Buffer(make([]byte, outputBufferBytes), maxLineBytes)
		number := 1
		// After a failed read, the scanner would give half a line as if it were whole.
		for ; scanner.Scan() && scanner.Err() == nil; number++ {
			if !yield(line{number, bytes.Clone(scanner.Bytes())}, nil) {
				return
			}
		}
		if err := scanner.Err(); err != nil {
			yield(line{number: number}, fmt.Errorf("line %d: %w", number, err))
		}
	}
}

// unlessCancelled abandons a read that cannot be cancelled, if the context ends first.
func unlessCancelled[Value any](ctx context.Context, read func() (Value, error)) (Value, error) {
	var value, none Value
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// writeFile makes or replaces a file that only its owner can read: whole and
// synced, or not at all. Standard output, devices and pipes are written as they are.
func writeFile(c *cli.Context, name string, write func(io.Writer) error) error {
	if isStandard(name) {
		return write(c.App.Writer)
	}
	if info, err := os.Stat(name); err == nil && isFile(os.Stdout, info) { // such as /dev/stdout, when that is appended to a file
		return write(c.App.Writer)
	} else if err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(name, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(file), file.Close())
	}
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	draft, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".*.partial")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", name, rootCause(err))
	}
	err = write(draft)
	if err == nil {
		err = draft.Sync()
	}
	err = errors.Join(err, draft.Close())
	if err == nil {
		err = os.Rename(draft.Name(), name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	// Not every system can sync a directory; where one can, the name then survives a power cut.
	if folder, err := os.Open(filepath.Dir(name)); err == nil {
		_, _ = folder.Sync(), folder.Close()
	}
	return nil
}

func isFile(open *os.File, named os.FileInfo) bool {
	info, err := open.Stat()
	return err == nil && os.SameFile(info, named)
}
