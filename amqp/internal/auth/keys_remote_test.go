package auth

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// issuer answers for a URL of keys without a network, so that the test owns the clock.
type issuer struct {
	// keys is empty while the issuer is down.
	keys    string
	hangs   bool
	fetches int
}

func (i *issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	i.fetches++
	if i.hangs {
		<-r.Context().Done()
	}
	if i.keys == "" || i.hangs {
		return nil, errors.New("down")
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"keys":[` + i.keys + `]}`))}, nil
}

func TestFetchedKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, unknown := newSigner("1"), newSigner("2"), newSigner("3")
		tokens, source := must(trusting(t, []byte(newSigner("file").jwk()))), &issuer{}
		tokens.remote = must(newRemoteKeys("https://issuer.invalid/keys", slog.New(slog.DiscardHandler)))
		tokens.remote.client.Transport = source
		tokens.remote.fetch(t.Context())
		expect := func(when string, s signer, trusted bool, fetches int) {
			t.Helper()
			source.fetches = 0
			var logins sync.WaitGroup
			for range 10 {
				logins.Go(func() {
					if _, err := tokens.verify(t.Context(), s.sign(nil)); (err == nil) != trusted {
						t.Errorf("%s: got %v", when, err)
					}
				})
			}
			logins.Wait()
			if source.fetches > fetches {
				t.Errorf("%s: %d fetches, want at most %d", when, source.fetches, fetches)
			}
		}
		source.keys = first.jwk()
		expect("once an issuer that was down at the start is up", first, true, 1)
		expect("with the key cached", first, true, 0)
		source.keys += "," + second.jwk()
		expect("with a new key", second, true, 1)
		expect("with an unknown key, and no fetch to spare", unknown, false, 0)
		time.Sleep(time.Minute)
		expect("with an unknown key", unknown, false, fetchBurst)

		source.keys = ""
		time.Sleep(24 * time.Hour)
		expect("with the issuer down", first, true, 1)
		source.hangs = true
		time.Sleep(maxKeyAge)
		expect("with the issuer silent", first, true, 1)

		source.keys, source.hangs = second.jwk(), false
		time.Sleep(maxKeyAge)
		expect("with the key that is kept", second, true, 1)
		expect("with the key that is withdrawn", first, false, fetchBurst)
	})
}

func TestKeysOutlastTheirIssuer(t *testing.T) {
	ours := newSigner("k")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"keys":[%s]}`, ours.jwk()) }))
	var log strings.Builder
	tokens := must(NewTokens(t.Context(), TokenOptions{Audience: "chat", KeysURL: server.URL, Logger: slog.New(slog.NewTextHandler(&log, nil))}))
	server.Close()
	if _, err := tokens.verify(t.Context(), newSigner("new").sign(nil)); err == nil || !strings.Contains(log.String(), "could not fetch") {
		t.Errorf("with an unknown key: got %v, and logged %q", err, log.String())
	}
	if _, err := tokens.verify(t.Context(), ours.sign(nil)); err != nil {
		t.Error(err)
	}
}

func TestKeysAreFetchedOnlyWhereNobodyCanChangeThem(t *testing.T) {
	for address, accepted := range map[string]bool{
		"https://issuer.invalid/keys": true, "http://localhost:1/keys": true, "http://127.0.0.1:1": true, "http://[::1]:1": true,
		"http://issuer.invalid/keys": false, "http://localhost.invalid": false, "file:///keys": false, "issuer.invalid": false, "": false,
	} {
		if _, err := newRemoteKeys(address, nil); (err == nil) != accepted {
			t.Errorf("%s: got %v", address, err)
		}
	}
	remote := must(newRemoteKeys("https://issuer.invalid/keys", nil))
	if remote.client.CheckRedirect(must(http.NewRequest(http.MethodGet, "http://localhost/keys", nil)), nil) == nil {
		t.Error("a redirect away from https would be followed")
	}
}
