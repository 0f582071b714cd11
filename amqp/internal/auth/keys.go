package auth

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"
)

// keySet is public keys that may sign tokens. It is immutable, and nil holds none.
type keySet struct{ keys []publicKey }

// publicKey has an empty id or algorithm if its source gives none. It then serves for any.
type publicKey struct {
	id, algorithm string
	key           crypto.PublicKey
}

// candidates returns the keys that may have signed a token. Its id is empty if it names none.
func (s *keySet) candidates(id, algorithm string) (found []jwt.VerificationKey) {
	if s == nil {
		return nil
	}
	for _, k := range s.keys {
		if (id == "" || k.id == "" || k.id == id) && (k.algorithm == "" || k.algorithm == algorithm) {
			found = append(found, k.key)
		}
	}
	return found
}

func (s *keySet) add(k publicKey) {
	switch k.key.(type) {
	case *rsa.PublicKey, *ecdsa.PublicKey, ed25519.PublicKey:
		s.keys = append(s.keys, k)
	}
}

// parseJWKS reads a JSON Web Key Set, or a single key. Issuers list keys for
// other purposes too, so it passes over those that it cannot use.
func parseJWKS(text []byte) (*keySet, error) {
	var document struct {
		jwkset.JWKMarshal
		Keys []jwkset.JWKMarshal `json:"keys"`
	}
	if err := json.Unmarshal(text, &document); err != nil {
		return nil, fmt.Errorf("it is not a JSON Web Key Set: %w", err)
	}
	if document.Keys == nil && document.KTY == "" {
		return nil, errors.New(`it is not a JSON Web Key Set: it has no "keys"`)
	}
	set := &keySet{}
	for _, listed := range append(document.Keys, document.JWKMarshal) {
		parsed, err := jwkset.NewJWKFromMarshal(listed, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
		if err == nil && listed.USE != jwkset.UseEnc {
			set.add(publicKey{id: listed.KID, algorithm: listed.ALG.String(), key: parsed.Key()})
		}
	}
	return set, nil
}

// parsePEM reads any number of public keys and certificates.
func parsePEM(text []byte) (*keySet, error) {
	set := &keySet{}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		key, err := parsePEMBlock(block)
		if err != nil {
			return nil, err
		}
		set.add(publicKey{key: key})
	}
	return set, nil
}

func parsePEMBlock(block *pem.Block) (crypto.PublicKey, error) {
	switch block.Type {
	case "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	}
	return nil, fmt.Errorf("it holds a block of the type %.40q; give only public keys or certificates", block.Type)
}

// keyFile is the keys of a file, as last read without fault. With no path it has none.
type keyFile struct {
	path    string
	current atomic.Pointer[keySet]
}

func (f *keyFile) read() error {
	if f.path == "" {
		return nil
	}
	text, err := os.ReadFile(f.path)
	if err != nil {
		return fmt.Errorf("reading the keys of tokens: %w", err)
	}
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
	parse := parsePEM
	if bytes.HasPrefix(text, []byte("{")) {
		parse = parseJWKS
	}
	set, err := parse(text)
	if err != nil {
		return fmt.Errorf("the key file %s: %w", f.path, err)
	}
	if len(set.keys) == 0 {
		return fmt.Errorf("the key file %s holds no RSA, ECDSA or Ed25519 public key, as PEM or JWKS", f.path)
	}
	f.current.Store(set)
	return nil
}
