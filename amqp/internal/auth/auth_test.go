package auth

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

// withUsers returns users who all have the password "right", which the authenticator has not seen yet.
func withUsers(t *testing.T, log slog.Handler, names ...string) (*Authenticator, map[string]*User) {
	hashed, err := bcrypt.GenerateFromPassword([]byte("right"), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	users := map[string]*User{}
	for _, name := range names {
		users[name] = &User{Name: name, Password: &Password{Algorithm: Bcrypt, Hash: hashed}}
	}
	return New(Options{FindUser: func(name string) *User { return users[name] }, Logger: slog.New(log), MaxHashes: 1}), users
}

func TestRefusedLoginsAreSlowAndLoggedWithoutThePassword(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		a, users := withUsers(t, slog.NewTextHandler(&log, nil), "ada", Guest)
		users["locked"] = &User{Name: "locked"}
		ofNothing, err := bcrypt.GenerateFromPassword(nil, bcrypt.MinCost)
		if err != nil {
			t.Fatal(err)
		}
		users["blank"] = &User{Name: "blank", Password: &Password{Algorithm: Bcrypt, Hash: ofNothing}}
		for _, c := range []struct{ name, password, remote, cause string }{
			{"ada", "hunter2", "192.0.2.1:1", "wrong password"},
			{"ada", "right", "192.0.2.1:1", ""},
			{"ada", "hunter2", "192.0.2.1:1", "wrong password"},
			{"locked", "hunter2", "192.0.2.1:1", "wrong password"},
			{"locked", "", "192.0.2.1:1", "no password"},
			{"blank", "", "192.0.2.1:1", "no password"},
			{"blank", "\x00", "192.0.2.1:1", "wrong password"},
			{"nobody", "hunter2", "192.0.2.1:1", "no such user"},
			{Guest, "right", "[::ffff:127.0.0.1]:1", ""},
			{Guest, "right", "192.0.2.1:1", "only from loopback"},
			{Guest, "right", "192.0.2.1", "only from loopback"},
		} {
			log.Reset()
			start := time.Now()
			_, err := a.Login(t.Context(), Credentials{Name: c.name, Password: c.password, Remote: c.remote})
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
		a, users := withUsers(t, slog.DiscardHandler, "target", "known", "new")
		var logins sync.WaitGroup
		try := func(name, password, remote string) {
			logins.Go(func() {
				if _, err := a.Login(t.Context(), Credentials{Name: name, Password: password, Remote: remote}); (err == nil) != (password == "right") {
					t.Errorf("%s with %s: got %v", name, password, err)
				}
			})
			synctest.Wait()
		}
		takeTurn := func() {
			if err := a.passwords.hashing.Acquire(t.Context(), 1); err != nil {
				t.Error(err)
			}
		}
		try("known", "right", guesser)
		takeTurn()
		for guess := range guesses {
			try("target", fmt.Sprint(guess), guesser)
		}
		if _, err := a.Login(t.Context(), Credentials{Name: "known", Password: "right", Remote: guesser}); err != nil { // while no hash can run at all
			t.Error(err)
		}

		try("new", "right", guesser)
		try("target", "right", "192.0.2.2:1")
		logins.Go(func() {
			takeTurn() // fourth in turn, after one guess and those two
			defer a.passwords.hashing.Release(1)
			if users["new"].Password.verified.Load() == nil || users["target"].Password.verified.Load() == nil {
				t.Error("a working login waits behind more than one guess")
			}
			if !users["target"].Password.refused.Load().equals(a.passwords.fingerprint("0")) {
				t.Error("more than the first guess has been hashed")
			}
		})
		synctest.Wait()
		a.passwords.hashing.Release(1)
		logins.Wait()
		if len(a.passwords.queues) > 0 {
			t.Errorf("%d queues are left", len(a.passwords.queues))
		}
	})
}
