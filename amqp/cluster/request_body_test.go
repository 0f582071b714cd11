package cluster

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyAShortBodyCanBeSentAgainOnceRead(t *testing.T) {
	for size, attempts := range map[int]int{1: 2, maxKeptBodyBytes: 2, maxKeptBodyBytes + 1: 1} {
		text := strings.Repeat("abcdefg", size)[:size]
		body := newRequestBody(httptest.NewRequest(http.MethodPut, "/", strings.NewReader(text)))
		if err := body.open().Close(); err != nil || body.spent.Load() {
			t.Fatalf("a body of %d bytes was lost unread: %v", size, err)
		}
		for range attempts {
			if read, err := io.ReadAll(body.open()); err != nil || string(read) != text {
				t.Fatalf("%d of %d bytes were read: %v", len(read), size, err)
			}
		}
		if spent := body.spent.Load(); spent != (attempts == 1) {
			t.Errorf("whether a body of %d bytes is spent is %v", size, spent)
		}
	}
}
