package auth

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

// signer is an issuer's key.
type signer struct {
	id     string
	method jwt.SigningMethod
	key    any
	public any
}

func newSigner(id string) signer {
	public, private, _ := ed25519.GenerateKey(nil)
	return signer{id, jwt.SigningMethodEdDSA, private, public}
}

func (s signer) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(s.public))})
}

func (s signer) jwk() string {
	return fmt.Sprintf(`{"kty":"OKP","crv":"Ed25519","kid":%q,"x":%q}`, s.id, base64.RawURLEncoding.EncodeToString(s.public.(ed25519.PublicKey)))
}

// sign makes a good token for ada, but for the changes. A nil one removes its claim.
func (s signer) sign(changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"sub": "ada", "aud": "chat", "iss": "us", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(s.method, claims)
	token.Header["kid"] = s.id
	return must(token.SignedString(s.key))
}

func trusting(t *testing.T, keys []byte) (*Tokens, error) {
	path := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(path, keys, 0o600); err != nil {
		t.Fatal(err)
	}
	return NewTokens(t.Context(), TokenOptions{Audience: "chat", Issuer: "us", KeyFile: path})
}

func TestWhichTokensLogIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		ours := newSigner("k")
		a, _ := withUsers(t, slog.NewTextHandler(&log, nil), "stored")
		a.options.Tokens = must(trusting(t, ours.pem()))
		for name, c := range map[string]struct{ token, reason string }{
			"good":               {ours.sign(nil), ""},
			"several audiences":  {ours.sign(jwt.MapClaims{"aud": []string{"other", "chat"}}), ""},
			"another key":        {newSigner("k").sign(nil), "signature is invalid"},
			"unsigned":           {signer{method: jwt.SigningMethodNone, key: jwt.UnsafeAllowNoneSignatureType}.sign(nil), "none is invalid"},
			"symmetric":          {signer{method: jwt.SigningMethodHS256, key: ours.pem()}.sign(nil), "HS256 is invalid"},
			"expired":            {ours.sign(jwt.MapClaims{"exp": time.Now().Unix()}), "expired"},
			"no expiry":          {ours.sign(jwt.MapClaims{"exp": nil}), "exp claim is required"},
			"early":              {ours.sign(jwt.MapClaims{"nbf": time.Now().Add(time.Minute).Unix()}), "not valid yet"},
			"another audience":   {ours.sign(jwt.MapClaims{"aud": "other"}), "invalid audience"},
			"no audience":        {ours.sign(jwt.MapClaims{"aud": nil}), "aud claim is required"},
			"another issuer":     {ours.sign(jwt.MapClaims{"iss": "them"}), "invalid issuer"},
			"no subject":         {ours.sign(jwt.MapClaims{"sub": nil}), "sub must be"},
			"a slash":            {ours.sign(jwt.MapClaims{"sub": "ada/phone"}), "sub must be"},
			"a stored user":      {ours.sign(jwt.MapClaims{"sub": "stored"}), "stored user"},
			"guest, though gone": {ours.sign(jwt.MapClaims{"sub": Guest}), "stored user"},
		} {
			// Some people give the token as the name too.
			user, err := a.Login(t.Context(), Credentials{Name: c.token, Password: c.token})
			if c.reason == "" && (err != nil || user.Name != "ada") || c.reason != "" && (err == nil || !strings.Contains(err.Error(), c.reason)) {
				t.Errorf("%s: got %v, %v", name, user, err)
			}
			if told := fmt.Sprint(log.String(), err); strings.Contains(told, "eyJ") {
				t.Errorf("%s: part of a token is in %q", name, told)
			}
		}
		if _, err := a.Login(t.Context(), Credentials{Name: "stored", Password: "right"}); err != nil {
			t.Errorf("a password no longer works: %v", err)
		}
		if _, err := a.Login(t.Context(), Credentials{Name: "stored", Password: "right", Bearer: true}); err == nil {
			t.Error("a password passed for a token")
		}
	})
}

func TestKeyFiles(t *testing.T) {
	edwards := newSigner("k")
	curved := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	factored := must(rsa.GenerateKey(rand.Reader, 1024))
	es256 := signer{"", jwt.SigningMethodES256, curved, curved.Public()}
	ps256 := signer{"", jwt.SigningMethodPS256, factored, factored.Public()}
	pkcs1 := pem.EncodeToMemory(&pem.Block{Type: "RSA PUBLIC KEY", Bytes: x509.MarshalPKCS1PublicKey(&factored.PublicKey)})
	certificate := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, curved.Public(), curved))
	for text, signers := range map[string][]signer{
		string(edwards.pem()) + string(es256.pem()) + string(pkcs1):                     {edwards, es256, ps256},
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})): {es256},
		"\uFEFF\n" + edwards.jwk(): {edwards},
		`{"keys":[{"kty":"new"},{"kty":"oct","k":"c2VjcmV0"},` + edwards.jwk() + `]}`: {edwards},
	} {
		tokens := must(trusting(t, []byte(text)))
		for _, s := range signers {
			if _, err := tokens.verify(t.Context(), s.sign(nil)); err != nil {
				t.Errorf("%s with %s: %v", s.method.Alg(), text, err)
			}
		}
	}
	for text, reason := range map[string]string{
		"secret": "holds no RSA",
		`{"keys":[{"kty":"oct","k":"c2VjcmV0"}]}`:               "holds no RSA",
		strings.Replace(edwards.jwk(), "{", `{"use":"enc",`, 1): "holds no RSA",
		`{"issuer":"us"}`: `no "keys"`,
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY"})): "only public keys",
	} {
		if _, err := trusting(t, []byte(text)); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestReloadKeepsTheKeysIfTheFileIsBad(t *testing.T) {
	old, next := newSigner("old"), newSigner("next")
	tokens := must(trusting(t, old.pem()))
	for _, step := range []struct {
		file             []byte
		reloads          bool
		trusted, refused signer
	}{{[]byte("half written"), false, old, next}, {next.pem(), true, next, old}} {
		if err := os.WriteFile(tokens.file.path, step.file, 0o600); err != nil {
			t.Fatal(err)
		}
		failure := tokens.Reload()
		_, good := tokens.verify(t.Context(), step.trusted.sign(nil))
		_, bad := tokens.verify(t.Context(), step.refused.sign(nil))
		if (failure == nil) != step.reloads || good != nil || bad == nil {
			t.Errorf("after %q: got %v, %v and %v", step.file, failure, good, bad)
		}
	}
}

func TestScopes(t *testing.T) {
	ours := newSigner("k")
	tokens := must(trusting(t, ours.pem()))
	for _, c := range []struct {
		scope            any
		vhost, name, key string
		allowed          bool
	}{
		{"chat.write:*/*", "/", "room", "any", true},
		{"openid chat.read:*/* chat.write:%2F/room", "/", "room", "any", true},
		{[]any{7, "chat.write:%2f/room"}, "/", "room", "any", true},
		{"chat.read:*/* chat.configure:*/*", "/", "room", "", false},
		{"write:*/* other.write:*/* chatty.write:*/*", "/", "room", "", false},
		{"chat.write:* chat.write:*/*/*/* chat.write:*/%zz", "/", "room", "", false},
		{"chat.write:%2F/room", "/", "room.a", "", false},
		{"chat.write:%2F/room", "/", "a.room", "", false},
		{"chat.write:%2F/room", "other", "room", "", false},
		{"chat.write:*/room.*", "/", "roomy", "", false},
		{"chat.write:*/a*b*c", "/", "a-c-b-c", "", true},
		{"chat.write:*/ab*ba", "/", "aba", "", false},
		{"chat.write:*/%2A", "/", "room", "", false},
		{"chat.write:*/%2A", "/", "*", "", true},
		{"chat.write:*/a+b%20c", "/", "a+b c", "", true},
		{"chat.write:*/room/say.*", "/", "room", "say.hi", true},
		{"chat.write:*/room/say.*", "/", "room", "shout", false},
		{"chat.write:*/room/say.* chat.write:*/r*/shout", "/", "room", "shout", true},
		{"chat.write:*/room/say.* chat.write:*/other", "/", "room", "shout", false},
		{"chat.write:*/room/say.* chat.write:*/room", "/", "room", "shout", true},
		{"chat.write:*/x-{vhost}-*/u-{sub}-*", "prod", "x-prod-1", "u-ada-1", true},
		{"chat.write:*/x-{vhost}-*/u-{sub}-*", "prod", "x-test-1", "u-ada-1", false},
		{"chat.write:*/{team}", "/", "room", "", false},
		{"chat.write:*/{team}", "/", "*", "", true},
		{"chat.write:*/{absent}", "/", "", "", false},
	} {
		user := must(tokens.verify(t.Context(), ours.sign(jwt.MapClaims{"scope": c.scope, "team": "*"})))
		rule := user.KeyRule(Topic{c.vhost, c.name}, false, Write)
		if allowed := user.Allows(c.vhost, Write, c.name) && (rule == nil || rule(c.key)); allowed != c.allowed {
			t.Errorf("%+v: got the opposite", c)
		}
	}
	user := must(tokens.verify(t.Context(), ours.sign(jwt.MapClaims{"scope": "chat.tag:monitoring tag:administrator chat.read:a/b"})))
	if !user.HasTag(Monitoring) || user.HasTag(Administrator) || !user.MayOpen("a") || user.MayOpen("b") {
		t.Errorf("got %+v", user)
	}
}
