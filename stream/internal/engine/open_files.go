package engine

import (
	"cmp"

	"github.com/cockroachdb/pebble/v2"
)

const (
	defaultMaxOpenFiles = 1000
	// closingTables is how many tables each shard of Pebble's file cache may have
	// evicted and not yet closed. Its own limit leaves those out.
	closingTables = 100
)

// limitOpenFiles sizes Pebble's file cache. A limit below the default means that
// files are scarce, so it is made to cover the tables that are being closed too.
func limitOpenFiles(options *pebble.Options, limit int) {
	options.MaxOpenFiles = cmp.Or(limit, defaultMaxOpenFiles)
	if options.MaxOpenFiles < defaultMaxOpenFiles {
		options.Experimental.FileCacheShards = 1
		options.MaxOpenFiles = max(1, limit-closingTables)
	}
}
