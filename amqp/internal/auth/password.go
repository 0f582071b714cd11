package auth

import (
	"crypto/md5"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"hash"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/bcrypt"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// Algorithm is how a password was hashed.
type Algorithm string

// Bcrypt hashes every password that is set here. The others are RabbitMQ's,
// and come only with imported users: four bytes of salt, then the digest of the
// salt and the password.
const (
	Bcrypt       Algorithm = "bcrypt"
	RabbitSHA256 Algorithm = "rabbit_password_hashing_sha256"
	RabbitSHA512 Algorithm = "rabbit_password_hashing_sha512"
	RabbitMD5    Algorithm = "rabbit_password_hashing_md5"
)

const (
	rabbitSaltBytes = 4
	bcryptMaxBytes  = 72
	// maxBcryptCost keeps an imported hash from making one login take minutes.
	maxBcryptCost = 16
)

var rabbitDigests = map[Algorithm]func() hash.Hash{RabbitSHA256: sha256.New, RabbitSHA512: sha512.New, RabbitMD5: md5.New}

// Password is a hashed password.
type Password struct {
	Algorithm Algorithm
	Hash      []byte
	// verified is a keyed digest of the password, once that has been seen, and
	// refused that of the last wrong one: clients with an old password repeat it.
	verified, refused atomic.Pointer[fingerprint]
}

// HashPassword hashes a new password.
func (a *Authenticator) HashPassword(text string) (*Password, error) {
	hashed, err := bcrypt.GenerateFromPassword(bcryptInput(text), bcrypt.DefaultCost)
	password := &Password{Algorithm: Bcrypt, Hash: hashed}
	password.verified.Store(a.passwords.fingerprint(text))
	return password, err
}

// ImportPassword checks the form of a hash that was made elsewhere. With no
// algorithm it goes by the hash's length: RabbitMQ named none before 3.6, when
// it used MD5, and its API takes a hash without one as SHA-256.
func ImportPassword(algorithm Algorithm, hashed []byte) (*Password, error) {
	if algorithm == "" || algorithm == "undefined" {
		algorithm = algorithmOf(hashed)
	}
	var wellFormed bool
	switch digest := rabbitDigests[algorithm]; {
	case digest != nil:
		wellFormed = len(hashed) == rabbitSaltBytes+digest().Size()
	case algorithm == Bcrypt:
		cost, err := bcrypt.Cost(hashed)
		wellFormed = err == nil && cost <= maxBcryptCost
	default:
		return nil, refusal.Invalid.Errorf("unknown hashing algorithm '%s'; use %s or %s", algorithm, Bcrypt, RabbitSHA256)
	}
	if !wellFormed {
		return nil, refusal.Invalid.Errorf("the password hash is not one that %s makes", algorithm)
	}
	return &Password{Algorithm: algorithm, Hash: hashed}, nil
}

func algorithmOf(hashed []byte) Algorithm {
	for algorithm, digest := range rabbitDigests {
		if len(hashed) == rabbitSaltBytes+digest().Size() {
			return algorithm
		}
	}
	return RabbitSHA256
}

// knows reports whether an offered password can be judged without hashing it.
func (p *Password) knows(offered *fingerprint) bool {
	return p.verified.Load() != nil || p.refused.Load().equals(offered)
}

// bcryptInput digests a password that bcrypt would confuse with others: one too long, or with a NUL.
func bcryptInput(text string) []byte {
	if len(text) <= bcryptMaxBytes && !strings.Contains(text, "\x00") {
		return []byte(text)
	}
	sum := sha256.Sum256([]byte(text))
	return base64.StdEncoding.AppendEncode(nil, sum[:])
}

func (p *Password) matches(text string) bool {
	newDigest := rabbitDigests[p.Algorithm]
	if newDigest == nil {
		return bcrypt.CompareHashAndPassword(p.Hash, bcryptInput(text)) == nil
	}
	digest := newDigest()
	digest.Write(p.Hash[:rabbitSaltBytes])
	digest.Write([]byte(text))
	return subtle.ConstantTimeCompare(digest.Sum(nil), p.Hash[rabbitSaltBytes:]) == 1
}
