package replica

import (
	"crypto/rand"
	"encoding/base64"
)

// randomText does not compress, so it shows in a table as it is, and takes its size there.
func randomText(size int) string {
	noise := make([]byte, size)
	_, _ = rand.Read(noise) // it never fails
	return base64.StdEncoding.EncodeToString(noise)[:size]
}
