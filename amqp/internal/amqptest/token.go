package amqptest

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/runnel/runnel/amqp"
)

// Issuer signs tokens with a key of its own.
type Issuer struct {
	// Tokens trusts the issuer.
	Tokens *amqp.Tokens

	t   testing.TB
	key ed25519.PrivateKey
}

// NewIssuer makes a key.
func NewIssuer(t testing.TB) *Issuer {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	Check(t, err)
	encoded, err := x509.MarshalPKIXPublicKey(public)
	Check(t, err)
	path := filepath.Join(t.TempDir(), "issuer.pem")
	Check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: encoded}), 0o600))
	tokens, err := amqp.NewTokens(t.Context(), amqp.TokenOptions{Audience: "test", KeyFile: path})
	Check(t, err)
	return &Issuer{Tokens: tokens, t: t, key: private}
}

// Sign makes a token for an hour. Scopes are given without the audience, as in "read:*/*".
func (i *Issuer) Sign(subject string, scopes ...string) string {
	i.t.Helper()
	return i.SignUntil(time.Now().Add(time.Hour), subject, scopes...)
}

// SignUntil makes a token that expires then.
func (i *Issuer) SignUntil(expiry time.Time, subject string, scopes ...string) string {
	i.t.Helper()
	var prefixed []string
	for _, scope := range scopes {
		prefixed = append(prefixed, "test."+scope)
	}
	claims := jwt.MapClaims{"sub": subject, "aud": "test", "exp": expiry.Unix(), "scope": prefixed}
	signed, err := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims).SignedString(i.key)
	Check(i.t, err)
	return signed
}
