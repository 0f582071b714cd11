package broker

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/bcrypt"
)

// brokerForLogins has no store. Its users all have the password "right", which it has not seen yet.
func brokerForLogins(t *testing.T, log slog.Handler, names ...string) *Broker {
	b := &Broker{logger: slog.New(log), logins: newLogins(), users: map[string]*User{}}
	b.logins.hashing = make(Turnstile, 1)
	hashed, err := bcrypt.GenerateFromPassword([]byte("right"), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		b.users[name] = &User{Name: name, Password: &Password{Algorithm: Bcrypt, Hash: hashed}}
	}
	return b
}

func TestRefusedLoginsAreSlowAndLoggedWithoutThePassword(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		b := brokerForLogins(t, slog.NewTextHandler(&log, nil), "ada", guest)
		b.users["locked"] = &User{Name: "locked"}
		ofNothing, err := bcrypt.GenerateFromPassword(nil, bcrypt.MinCost)
		if err != nil {
			t.Fatal(err)
		}
		b.users["blank"] = &User{Name: "blank", Password: &Password{Algorithm: Bcrypt, Hash: ofNothing}}
		for _, c := range []struct{ name, password, remote, cause string }{
			{"ada", "hunter2", "192.0.2.1:1", "wrong password"},
			{"ada", "right", "192.0.2.1:1", ""},
			{"ada", "hunter2", "192.0.2.1:1", "wrong password"},
			{"locked", "hunter2", "192.0.2.1:1", "wrong password"},
			{"locked", "", "192.0.2.1:1", "no password"},
			{"blank", "", "192.0.2.1:1", "no password"},
			{"blank", "\x00", "192.0.2.1:1", "wrong password"},
			{"nobody", "hunter2", "192.0.2.1:1", "no such user"},
			{guest, "right", "[::ffff:127.0.0.1]:1", ""},
			{guest, "right", "192.0.2.1:1", "only from loopback"},
			{guest, "right", "192.0.2.1", "only from loopback"},
		} {
			log.Reset()
			start := time.Now()
			_, err := b.Login(t.Context(), c.name, c.password, c.remote)
			refused, logged := c.cause != "", log.String()
			if (err != nil) != refused || (time.Since(start) == failedLoginTime) != refused || !strings.Contains(logged, c.cause) ||
				strings.Contains(logged, "hunter2") || strings.Contains(logged, "right") {
				t.Errorf("%+v: got %v after %v, and logged %q", c, err, time.Since(start), logged)
			}
		}
	})
}

func TestGuessesCannotStarveOtherLogins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const guesses, guesser = 50, "192.0.2.1:1"
		b := brokerForLogins(t, slog.DiscardHandler, "target", "known", "new")
		var logins sync.WaitGroup
		try := func(name, password, remote string) {
			logins.Go(func() {
				if _, err := b.Login(t.Context(), name, password, remote); (err == nil) != (password == "right") {
					t.Errorf("%s with %s: got %v", name, password, err)
				}
			})
			synctest.Wait()
		}
		try("known", "right", guesser)
		b.logins.hashing.Enter(nil)
		for guess := range guesses {
			try("target", fmt.Sprint(guess), guesser)
		}
		if _, err := b.Login(t.Context(), "known", "right", guesser); err != nil { // while no hash can run at all
			t.Error(err)
		}

		try("new", "right", guesser)
		try("target", "right", "192.0.2.2:1")
		logins.Go(func() {
			b.logins.hashing.Enter(nil) // fourth in turn, after one guess and those two
			defer b.logins.hashing.Leave()
			if b.users["new"].Password.verified.Load() == nil || b.users["target"].Password.verified.Load() == nil {
				t.Error("a working login waits behind more than one guess")
			}
			if !b.users["target"].Password.refused.Load().equals(b.logins.fingerprint("0")) {
				t.Error("more than the first guess has been hashed")
			}
		})
		synctest.Wait()
		b.logins.hashing.Leave()
		if logins.Wait(); len(b.logins.lines) > 0 {
			t.Errorf("%d lines are left", len(b.logins.lines))
		}
	})
}
