package auth

import (
	"crypto/md5"
	"crypto/sha256"
	"crypto/sha512"
	"strings"
	"testing"
)

func TestImportedHashes(t *testing.T) {
	const salt = "salt"
	ofMD5, ofSHA256, ofSHA512 := md5.Sum([]byte(salt+"right")), sha256.Sum256([]byte(salt+"right")), sha512.Sum512([]byte(salt+"right"))
	for algorithm, digest := range map[Algorithm][]byte{RabbitMD5: ofMD5[:], RabbitSHA256: ofSHA256[:], RabbitSHA512: ofSHA512[:]} {
		for _, named := range []Algorithm{algorithm, "", "undefined"} {
			password, err := ImportPassword(named, append([]byte(salt), digest...))
			if err != nil || password.Algorithm != algorithm || !password.matches("right") || password.matches("wrong") {
				t.Errorf("%s, named %q: got %+v, %v", algorithm, named, password, err)
			}
		}
	}
}

func TestMalformedHashesAreRefused(t *testing.T) {
	for _, c := range []struct {
		algorithm    Algorithm
		hash, reason string
	}{
		{"", "short", "not one that rabbit_password_hashing_sha256 makes"},
		{RabbitSHA256, strings.Repeat("x", rabbitSaltBytes+md5.Size), "not one that rabbit_password_hashing_sha256 makes"},
		{Bcrypt, "$2a$31$" + strings.Repeat("x", 53), "not one that bcrypt makes"},
		{"rot13", "evtug", "unknown hashing algorithm 'rot13'"},
	} {
		_, err := ImportPassword(c.algorithm, []byte(c.hash))
		if err == nil || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
