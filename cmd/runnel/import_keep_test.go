package main

import "testing"

func TestImportKeepsOffsetsAndTimes(t *testing.T) {
	s := startServer(t)
	const records = `{"offset":3,"timestamp":1700000000000,"exchange":"events","routing_key":"paid","properties":{"headers":{"CC":["x"],"x-delay-level":18}},"payload":"a","payload_encoding":"string"}
{"offset":9,"timestamp":1700000000500,"exchange":"","routing_key":"old","properties":{},"payload":"b","payload_encoding":"string"}
`
	s.run("stream", "create", "copy")
	s.write("good", records)
	s.write("unordered", records+`{"offset":9,"payload":"c"}`)
	s.write("bare", `{"payload":"c"}`)
	s.write("timeless", `{"offset":"10","payload":"c"}`)
	s.refuses("line 3: offset 9 follows 9", "import", "copy", "unordered", "--keep-offsets")
	s.refuses(`needs an "offset"`, "import", "copy", "bare", "--keep-offsets")
	s.refuses(`needs a "timestamp"`, "import", "copy", "timeless", "--keep-offsets", "--keep-times")
	s.refuses("needs --keep-offsets", "import", "copy", "good", "--keep-times")

	s.run("import", "copy", "good", "--keep-offsets", "--keep-times")
	_, notes, code := s.try("import", "copy", "good", "--keep-offsets", "--keep-times")
	equal(t, code, 0)
	contains(t, notes, "imported 0 messages", "skipped 2 messages below offset 10")
	equal(t, s.run("export", "copy"), records)

	s.run("import", "copy", "bare")
	s.refuses("line 1: PRECONDITION_FAILED - invalid header 'x-stream-at-offset'", "import", "copy", "timeless", "--keep-offsets")
}
