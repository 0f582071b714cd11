package manage

// Routes returns every route's pattern.
func Routes() (patterns []string) {
	for _, each := range routes() {
		patterns = append(patterns, each.pattern)
	}
	return patterns
}
