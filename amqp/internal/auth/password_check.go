package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"net/netip"
	"sync"

	"golang.org/x/sync/semaphore"
)

// fingerprint is a quick, keyed digest of a password.
type fingerprint [sha256.Size]byte

func (f *fingerprint) equals(other *fingerprint) bool { return f != nil && hmac.Equal(f[:], other[:]) }

// passwordChecker shares out the time that hashing takes, so that guesses cannot starve other logins.
type passwordChecker struct {
	// key lives only in memory, so fingerprints are of no use outside the process.
	key     string
	hashing *semaphore.Weighted

	mu     sync.Mutex
	queues map[attempt]*attemptQueue
}

// attempt is one host trying one user's password.
type attempt struct {
	password *Password
	host     netip.Addr
}

// attemptQueue holds equal attempts to one hash at a time, so that a flood of
// guesses waits for itself and puts only one hash ahead of anyone else's.
type attemptQueue struct {
	front   *semaphore.Weighted
	waiting int
}

func newPasswordChecker(maxHashes int) *passwordChecker {
	return &passwordChecker{key: rand.Text(), hashing: semaphore.NewWeighted(int64(maxHashes)), queues: map[attempt]*attemptQueue{}}
}

func (c *passwordChecker) join(who attempt) *attemptQueue {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := c.queues[who]
	if queue == nil {
		queue = &attemptQueue{front: semaphore.NewWeighted(1)}
		c.queues[who] = queue
	}
	queue.waiting++
	return queue
}

func (c *passwordChecker) leave(who attempt, queue *attemptQueue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue.waiting--
	if queue.waiting == 0 {
		delete(c.queues, who)
	}
}

func (c *passwordChecker) fingerprint(password string) *fingerprint {
	digest := hmac.New(sha256.New, []byte(c.key))
	digest.Write([]byte(password))
	return (*fingerprint)(digest.Sum(nil))
}

// verify pays for the hash only until the right password has been seen once.
func (c *passwordChecker) verify(ctx context.Context, who attempt, text string) bool {
	offered := c.fingerprint(text)
	if !who.password.knows(offered) {
		c.hashInTurn(ctx, who, text, offered)
	}
	return who.password.verified.Load().equals(offered)
}

// hashInTurn records whether the text is the password, unless the context ends first.
func (c *passwordChecker) hashInTurn(ctx context.Context, who attempt, text string, offered *fingerprint) {
	queue := c.join(who)
	defer c.leave(who, queue)
	if err := queue.front.Acquire(ctx, 1); err != nil {
		return
	}
	defer queue.front.Release(1)
	if who.password.knows(offered) {
		return
	}
	if err := c.hashing.Acquire(ctx, 1); err != nil {
		return
	}
	defer c.hashing.Release(1)
	if who.password.matches(text) {
		who.password.verified.Store(offered)
	} else {
		who.password.refused.Store(offered)
	}
}
