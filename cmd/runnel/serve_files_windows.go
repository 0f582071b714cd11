package main

// openFileLimit is the number of handles that Windows allows any process.
func openFileLimit() (int, error) { return 1 << 24, nil }
