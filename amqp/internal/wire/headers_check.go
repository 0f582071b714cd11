package wire

// CheckHeaders validates a table that has no length before it, and may change
// it in place, so that its fields can be read without decoding them all.
func CheckHeaders(data []byte) (Headers, error) { return data, validate(data, true, 1) }
