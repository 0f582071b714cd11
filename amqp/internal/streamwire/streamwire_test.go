package streamwire

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"reflect"
	"slices"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

var contents = []Content{
	&Names{"a", "b"}, &Properties{"a": "1", "b": ""}, &Stats{"first": -1}, &Authenticate{"PLAIN", "\x00a\x00b"}, &Tune{1, 2},
	&Notice{AccessRefused, "no"}, &Versions{{KeyPublish, 1, 2}}, &DeclarePublisher{3, Reference{"ada", "room"}},
	&Subscribe{1, "room", Position{AtTime, -5}, 10, Properties{"name": "ada"}}, &ConsumerUpdate{2, true}, &Create{"room", Properties{}},
	&CreateSuperStream{"s", []string{"s-0"}, []string{"0"}, Properties{"max-age": "1h"}}, &Route{"key", "s"},
	&Metadata{[]Broker{{0, "host", 5552}}, []StreamMetadata{{"room", OK, 0, []uint16{1}}}},
}

func blank(like Content) Content {
	return reflect.New(reflect.TypeOf(like).Elem()).Interface().(Content)
}

func TestContentsRoundTrip(t *testing.T) {
	for _, want := range contents {
		got := blank(want)
		if err := Decode(Append(nil, KeyOpen, want)[headBytes:], got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
}

func TestSubscribeLayout(t *testing.T) {
	const frame = "\x00\x00\x00\x18\x00\x07\x00\x01" + "\x00\x00\x00\x09" + "\x02\x00\x01s" + "\x00\x04\x00\x00\x00\x00\x00\x00\x01\x00" + "\x00\x0a"
	var id Correlation
	var got Subscribe
	err := Decode([]byte(frame[headBytes:]), &id, &got)
	if want := (Subscribe{2, "s", Position{AtOffset, 256}, 10, Properties{}}); err != nil || id != 9 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v, %v", id, got, err)
	}
}

func TestListsAreBounded(t *testing.T) {
	if err := Decode(make([]byte, 4+2*(MaxListLength+1)), new(Names)); !errors.Is(err, errLongList) {
		t.Errorf("got %v", err)
	}
}

func pack(t testing.TB, compression Compression, messages ...string) Entry {
	var plain []byte
	for _, message := range messages {
		plain = append(AppendMessageSize(plain, len(message)), message...)
	}
	entry := Entry{SubEntry: true, Compression: compression, Count: len(messages), UnpackedBytes: int64(len(plain)), Data: plain}
	var packed bytes.Buffer
	var writer io.WriteCloser
	var err error
	switch compression {
	case None:
		return entry
	case Gzip:
		writer = gzip.NewWriter(&packed)
	case Snappy:
		writer = snappy.NewBufferedWriter(&packed)
	case LZ4:
		writer = lz4.NewWriter(&packed)
	case Zstd:
		writer, err = zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1))
	}
	if err == nil {
		_, err = writer.Write(plain)
	}
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	entry.Data = packed.Bytes()
	return entry
}

func TestUnpack(t *testing.T) {
	for compression := None; compression <= Zstd; compression++ {
		entry := pack(t, compression, "one", "", "three")
		messages, err := entry.Unpack(make([]byte, entry.UnpackedBytes))
		if err != nil {
			t.Fatalf("compression %d: %v", compression, err)
		}
		if first, _ := CutMessage(messages); string(first) != "one" {
			t.Errorf("compression %d gave %q", compression, first)
		}
		for _, size := range []int64{0, 7, entry.UnpackedBytes + 4} {
			if _, err := entry.Unpack(make([]byte, size)); compression != None && !errors.Is(err, ErrSyntax) {
				t.Errorf("compression %d with a size of %d: got %v", compression, size, err)
			}
		}
		entry.Count++
		if _, err := entry.Unpack(make([]byte, entry.UnpackedBytes)); !errors.Is(err, ErrSyntax) {
			t.Errorf("compression %d with the wrong count: got %v", compression, err)
		}
	}
}

func TestChunkRoundTrip(t *testing.T) {
	entries := pack(t, None, "a", "bc").Data
	for version := uint16(1); version <= 2; version++ {
		want := Chunk{version, 4, int64(version-1) * 99, 7, 1234, 2, len(entries), crc32.ChecksumIEEE(entries)}
		data := append(make([]byte, want.HeadBytes()), entries...)
		want.PutHead(data)
		frame, _ := ParseFrame(data[:FrameBytes(data)])
		var got Chunk
		var offsets []int64
		err := got.ParseDeliver(frame, func(offset int64, _ []byte) { offsets = append(offsets, offset) })
		if err != nil || got != want || !slices.Equal(offsets, []int64{7, 8}) {
			t.Errorf("got %v at %v, %v; want %v", got, offsets, err, want)
		}
	}
}

// FuzzFrame reads any frame as a publish, and as every other content.
func FuzzFrame(f *testing.F) {
	for _, content := range contents {
		f.Add(Append(nil, KeyOpen, content))
	}
	for compression := None; compression <= Zstd; compression++ {
		var l List
		out := l.Start(nil, KeyPublish, 1+uint16(compression%2), 1)
		out = l.AppendEntry(out, &Entry{ID: 1, FilterValue: []byte("red"), Data: []byte("message")})
		f.Add(l.Finish(l.AppendEntry(out, new(pack(f, compression, "one", "two")))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, err := ParseFrame(data)
		if err != nil {
			return
		}
		for _, like := range contents {
			first, second := blank(like), blank(like)
			if Decode(frame.Payload, first) != nil || len(data) > 1<<15 { // a longer string is cut when it is written
				continue
			}
			if err := Decode(Append(nil, frame.Key, first)[headBytes:], second); err != nil || !reflect.DeepEqual(first, second) {
				t.Fatalf("%v came back as %v, %v", first, second, err)
			}
		}
		publish, _ := ParsePublish(frame)
		for entry := (Entry{}); publish.Next(&entry); {
			if !entry.SubEntry || entry.UnpackedBytes > 1<<20 {
				continue
			}
			messages, err := entry.Unpack(make([]byte, entry.UnpackedBytes))
			count := 0
			for ; len(messages) > 0; count++ {
				_, messages = CutMessage(messages)
			}
			if err == nil && count != entry.Count {
				t.Fatalf("%d messages were unpacked, not %d", count, entry.Count)
			}
		}
	})
}
