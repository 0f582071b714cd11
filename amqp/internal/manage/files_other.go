//go:build !unix

package manage

// maxOpenFiles returns 0, as the system sets no limit.
func maxOpenFiles() uint64 { return 0 }
