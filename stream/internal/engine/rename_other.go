//go:build !windows

package engine

import "github.com/cockroachdb/pebble/v2/vfs"

func renameOver(files vfs.FS, from, to string) error { return files.Rename(from, to) }
