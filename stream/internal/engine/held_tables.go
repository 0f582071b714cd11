package engine

import (
	"errors"
	"io/fs"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// heldTables keeps the tables that checkpoints use where they are, even once
// Pebble has removed them. That does what hard links would, on any file system.
// Where those fail, Pebble would copy the whole database within its volume.
type heldTables struct {
	files vfs.FS

	mu sync.Mutex
	// byCheckpoint has the paths that each checkpoint's folder stands for.
	byCheckpoint map[string][]string
	tables       map[string]*heldTable
}

type heldTable struct {
	holders int
	removed bool
}

func (h *heldTables) hold(checkpoint, path string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tables == nil {
		h.tables, h.byCheckpoint = map[string]*heldTable{}, map[string][]string{}
	}
	if h.tables[path] == nil {
		h.tables[path] = &heldTable{}
	}
	h.tables[path].holders++
	h.byCheckpoint[checkpoint] = append(h.byCheckpoint[checkpoint], path)
}

func (h *heldTables) pathsOf(checkpoint string) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byCheckpoint[checkpoint]
}

// putOffRemoval reports whether the file is held, and if so has it removed on
// its release. After a crash, Pebble removes it when it next opens.
func (h *heldTables) putOffRemoval(path string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	table := h.tables[path]
	if table != nil {
		table.removed = true
	}
	return table != nil
}

func (h *heldTables) release(checkpoint string) (err error) {
	for _, path := range h.forget(checkpoint) {
		if failure := h.files.Remove(path); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// forget returns the tables that nobody needs any more.
func (h *heldTables) forget(checkpoint string) (unneeded []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, path := range h.byCheckpoint[checkpoint] {
		table := h.tables[path]
		table.holders--
		if table.holders > 0 {
			continue
		}
		delete(h.tables, path)
		if table.removed {
			unneeded = append(unneeded, path)
		}
	}
	delete(h.byCheckpoint, checkpoint)
	return unneeded
}
