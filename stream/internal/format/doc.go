// Package format is the store's keys and the encodings of its values, as
// docs/format.md describes them. It does no I/O and takes no locks.
//
// Each stored value has a type, with an Append method that encodes it and a
// Decode method that reads it back. Decoding never panics: a malformed value
// gives an error that wraps [ErrDamaged]. Decoded byte slices point into the
// value, and are valid only for as long as it is.
//
// To add a kind of key, give it a [Kind] in keys.go, a type for its value
// here, and a row in docs/format.md.
package format

import "errors"

// Version is the version of the stored format that this package writes. Each
// version only adds to the one before, so older data is read as it is.
const Version = 2

// ErrDamaged is wrapped by every error about stored data that is not as it was written.
var ErrDamaged = errors.New("damaged data")
