package auth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

const (
	// maxKeyAge is how long a key that the issuer has withdrawn may still be trusted, if the issuer answers.
	maxKeyAge = 5 * time.Minute
	// Anyone can show a token with an unknown key. Such tokens cause fetchBurst
	// fetches at once, and then one for each fetchInterval.
	fetchInterval = 5 * time.Second
	fetchBurst    = 2
	// fetchTime leaves a login that waits for a fetch most of its handshake's time.
	fetchTime = 3 * time.Second
	// maxKeySetBytes holds hundreds of keys with their certificates.
	maxKeySetBytes = 1 << 20
	maxRedirects   = 5
)

// remoteKeys caches the key set at a URL. Logins do the fetching, and a fetch
// that fails leaves the keys as they were.
type remoteKeys struct {
	url     *url.URL
	client  *http.Client
	logger  *slog.Logger
	current atomic.Pointer[keySet]

	// fetching admits one fetch at a time, and guards lastTried.
	fetching  *semaphore.Weighted
	lastTried time.Time
	limiter   *rate.Limiter
}

func newRemoteKeys(address string, logger *slog.Logger) (*remoteKeys, error) {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, fmt.Errorf("the URL of keys: %w", errors.Unwrap(err))
	}
	if err := checkKeysURL(parsed); err != nil {
		return nil, err
	}
	client := &http.Client{CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if len(earlier) > maxRedirects || next.URL.Scheme != "https" && parsed.Scheme == "https" {
			return errors.New("it redirects too often, or away from https")
		}
		return checkKeysURL(next.URL)
	}}
	return &remoteKeys{
		url: parsed, client: client, logger: logger,
		fetching: semaphore.NewWeighted(1), limiter: rate.NewLimiter(rate.Every(fetchInterval), fetchBurst),
	}, nil
}

// checkKeysURL refuses a URL whose answer could be changed on its way.
func checkKeysURL(u *url.URL) error {
	address, _ := netip.ParseAddr(u.Hostname())
	local := address.IsLoopback() || u.Hostname() == "localhost"
	if u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && local {
		return nil
	}
	return fmt.Errorf("the URL of keys must be https, or http on loopback, not %s", u.Redacted())
}

// keys returns nil if there is no URL, or no fetch has worked yet.
func (r *remoteKeys) keys() *keySet {
	if r == nil {
		return nil
	}
	return r.current.Load()
}

// refreshIfOld keeps only one login waiting. The others go on with the keys that there are.
func (r *remoteKeys) refreshIfOld(ctx context.Context) {
	if !r.fetching.TryAcquire(1) {
		return
	}
	defer r.fetching.Release(1)
	if time.Since(r.lastTried) >= maxKeyAge {
		r.fetch(ctx)
	}
}

// refresh returns newer keys than those that did not verify a token, if it may and can get any.
func (r *remoteKeys) refresh(ctx context.Context, tried *keySet) *keySet {
	if err := r.fetching.Acquire(ctx, 1); err != nil {
		return tried
	}
	defer r.fetching.Release(1)
	if r.keys() == tried && r.limiter.Allow() {
		r.fetch(ctx)
	}
	return r.keys()
}

func (r *remoteKeys) fetch(ctx context.Context) {
	// Other logins wait for this fetch, so it goes on even if its own client leaves.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTime)
	defer cancel()
	r.lastTried = time.Now()
	set, err := r.download(ctx)
	if err != nil {
		r.logger.Warn("could not fetch the keys of tokens; those fetched before stay in use", "url", r.url.Redacted(), "error", err.Error())
		return
	}
	r.current.Store(set)
}

func (r *remoteKeys) download(ctx context.Context) (*keySet, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Close = true // Fetches are minutes apart.
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the answer has the status %d", response.StatusCode)
	}
	text, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxKeySetBytes))
	if err != nil {
		return nil, err
	}
	return parseJWKS(text)
}
