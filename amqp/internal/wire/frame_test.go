package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

// splitSource gives its data out in pieces of the sizes listed, over and over.
type splitSource struct {
	data  []byte
	sizes []int
	reads int
}

func (s *splitSource) Read(buffer []byte) (int, error) {
	if len(s.data) == 0 {
		return 0, io.EOF
	}
	if len(buffer) == 0 {
		return 0, io.ErrShortBuffer
	}
	count := copy(buffer, s.data[:min(len(s.data), s.sizes[s.reads%len(s.sizes)])])
	s.data, s.reads = s.data[count:], s.reads+1
	return count, nil
}

func noise(size int, seed byte) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func TestReaderOverAnySplit(t *testing.T) {
	payloadSizes := rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(smallReadBytes-16, smallReadBytes+16),
		rapid.IntRange(0, MaxFrameMax), rapid.Just(MaxFrameMax))
	readSizes := rapid.OneOf(rapid.IntRange(1, 9), rapid.IntRange(1, 2*largeReadBytes), rapid.Just(largeReadBytes))
	rapid.Check(t, func(t *rapid.T) {
		var frames []Frame
		var stream []byte
		for index, size := range rapid.SliceOfN(payloadSizes, 1, 12).Draw(t, "payloads") {
			frame := Frame{FrameBody, rapid.Uint16().Draw(t, "channel"), noise(size, byte(index))}
			frames, stream = append(frames, frame), AppendFrame(stream, frame.Type, frame.Channel, frame.Payload)
		}
		// One piece is long, or a stream of megabytes would take as many reads.
		sizes := append(rapid.SliceOfN(readSizes, 1, 20).Draw(t, "reads"), 1000)
		shrinkEvery := rapid.IntRange(1, 30).Draw(t, "shrink every")
		reader := NewReader(iotest.DataErrReader(&splitSource{data: stream, sizes: sizes}))
		if rapid.Bool().Draw(t, "error apart from data") {
			reader = NewReader(&splitSource{data: stream, sizes: sizes})
		}
		for step := 0; len(frames) > 0; step++ {
			if step%shrinkEvery == 0 {
				reader.Shrink()
			}
			frame, ok, err := reader.Buffered()
			if err == nil && !ok {
				err = reader.Fill()
			}
			if err != nil {
				t.Fatalf("with %d frames to go: %v", len(frames), err)
			}
			if !ok {
				continue
			}
			if want := frames[0]; frame.Type != want.Type || frame.Channel != want.Channel || !bytes.Equal(frame.Payload, want.Payload) {
				t.Fatalf("with %d frames to go, one differs", len(frames))
			}
			frames = frames[1:]
		}
		if _, err := reader.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last frame: %v", err)
		}
	})
}

func TestReaderBorrowsOnlyWhenBusy(t *testing.T) {
	for size, want := range map[int]bool{100: false, 2 * smallReadBytes: true} {
		reader := NewReader(bytes.NewReader(AppendFrame(nil, FrameBody, 1, make([]byte, size))))
		if _, err := reader.Next(); err != nil || reader.Borrowing() != want {
			t.Errorf("after %d bytes: borrowing %t, %v", size, reader.Borrowing(), err)
		}
		reader.Shrink()
		if reader.Borrowing() {
			t.Errorf("after %d bytes, Shrink kept the large buffer", size)
		}
	}
}

func TestReaderRefusesBadFrames(t *testing.T) {
	for name, test := range map[string]struct {
		stream []byte
		want   error
	}{
		"payload of frame-max":   {AppendFrame(nil, FrameBody, 1, make([]byte, MinFrameMax)), nil},
		"larger, from its head":  {appendFrameHead(nil, FrameBody, 1, MinFrameMax+1), ErrFrame},
		"largest size, unsigned": {[]byte{3, 0, 1, 0xFF, 0xFF, 0xFF, 0xFF}, ErrFrame},
		"wrong end":              {[]byte{8, 0, 0, 0, 0, 0, 0, 0xCD}, ErrFrame},
		"no end":                 {[]byte{8, 0, 0, 0, 0, 0, 0}, io.EOF},
	} {
		reader := NewReader(bytes.NewReader(test.stream))
		reader.FrameMax = MinFrameMax
		if _, err := reader.Next(); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestBodyIsSplitToFrameMax(t *testing.T) {
	const room = MinFrameMax - FrameOverhead
	for size, wantFrames := range map[int]int{0: 0, 1: 1, room: 1, room + 1: 2, 3 * room: 3} {
		body := noise(size, 0)
		reader := NewReader(bytes.NewReader(AppendBody(nil, 1, body, MinFrameMax)))
		reader.FrameMax = room
		var joined []byte
		frames := 0
		frame, err := reader.Next()
		for ; err == nil; frame, err = reader.Next() {
			joined, frames = append(joined, frame.Payload...), frames+1
		}
		if !errors.Is(err, io.EOF) || frames != wantFrames || !bytes.Equal(joined, body) {
			t.Errorf("%d bytes came as %d in %d frames, then %v", size, len(joined), frames, err)
		}
	}
}
