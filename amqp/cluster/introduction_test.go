package cluster

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
)

func FuzzIntroduction(f *testing.F) {
	var valid bytes.Buffer
	if err := (introduction{service: service{Protocol: protocolAMQP}, Remote: address{"tcp", "[::1]:1"}, TLS: &clientTLS{Chain: [][]byte{{1}}}}).write(&valid); err != nil {
		f.Fatal(err)
	}
	f.Add(valid.Bytes())
	f.Add([]byte("\xff\xff\xff\xff{}"))
	f.Fuzz(func(t *testing.T, input []byte) {
		first, err := readIntroduction(bytes.NewReader(input))
		if err != nil {
			return
		}
		_, _ = first.TLS.state() // it may refuse, but not panic
		var again bytes.Buffer
		if err := first.write(&again); err != nil {
			t.Fatal(err)
		}
		again.WriteString("AMQP")
		second, err := readIntroduction(&again)
		if err != nil || !reflect.DeepEqual(first, second) || again.String() != "AMQP" {
			t.Fatalf("%+v came back as %+v, leaving %q: %v", first, second, &again, err)
		}
	})
}

func TestCopyBytesKeepsEveryByteAcrossItsBuffers(t *testing.T) {
	for _, size := range []int{0, 1, restingCopyBytes, restingCopyBytes + 1, restingCopyBytes + busyCopyBytes, 3*busyCopyBytes + 7} {
		text := strings.Repeat("abcdefg", size)[:size]
		var copied strings.Builder
		copyBytes(&copied, strings.NewReader(text))
		if copied.String() != text {
			t.Errorf("%d bytes became %d", size, copied.Len())
		}
	}
}
