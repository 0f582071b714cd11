package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// maxSubjectBytes is the longest user_id that AMQP can carry.
const maxSubjectBytes = 255

// asymmetricAlgorithms leaves out none and HMAC, with which a public key would be enough to sign.
var asymmetricAlgorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}

// Token is what a signed token grants.
type Token struct {
	Expires time.Time
	scopes  []scope
}

// TokenOptions say which tokens to trust.
type TokenOptions struct {
	// Audience must be among a token's audiences, and begins each of its scopes.
	Audience string
	// Issuer, if it is set, must be a token's issuer.
	Issuer string
	// KeyFile and KeysURL give the keys that may sign. At least one is required.
	KeyFile, KeysURL string
	Logger           *slog.Logger
}

// Tokens verifies JSON Web Tokens. It is safe for concurrent use, has no
// goroutine, and may serve any number of Authenticators.
type Tokens struct {
	audience string
	parser   *jwt.Parser
	file     *keyFile
	remote   *remoteKeys
}

// NewTokens reads the key file, and tries the URL. An issuer that does not answer is only logged.
func NewTokens(ctx context.Context, options TokenOptions) (*Tokens, error) {
	if options.Audience == "" || options.KeyFile == "" && options.KeysURL == "" {
		return nil, errors.New("tokens need an audience, and a key file or a URL of keys")
	}
	t := &Tokens{audience: options.Audience, file: &keyFile{path: options.KeyFile}}
	t.parser = jwt.NewParser(jwt.WithValidMethods(asymmetricAlgorithms), jwt.WithExpirationRequired(),
		jwt.WithAudience(options.Audience), jwt.WithIssuer(options.Issuer))
	if err := t.Reload(); err != nil {
		return nil, err
	}
	if options.KeysURL == "" {
		return t, nil
	}
	remote, err := newRemoteKeys(options.KeysURL, options.Logger)
	if err != nil {
		return nil, err
	}
	remote.fetch(ctx)
	t.remote = remote
	return t, nil
}

// Reload reads the key file again. If that fails, the keys stay as they were.
func (t *Tokens) Reload() error { return t.file.read() }

// isToken goes by form alone: a token is three parts, of which the first two are JSON in base64.
func isToken(text string) bool {
	_, _, err := jwt.NewParser().ParseUnverified(text, jwt.MapClaims{})
	return !errors.Is(err, jwt.ErrTokenMalformed)
}

// verify returns the user that a token describes.
func (t *Tokens) verify(ctx context.Context, text string) (*User, error) {
	if t.remote != nil {
		t.remote.refreshIfOld(ctx)
	}
	known := t.remote.keys()
	claims, err := t.parse(text, known)
	if t.remote != nil && (errors.Is(err, errUnknownKey) || errors.Is(err, jwt.ErrTokenSignatureInvalid)) {
		claims, err = t.parse(text, t.remote.refresh(ctx, known))
	}
	if err != nil {
		return nil, refusal.Forbidden.Errorf("%.200s", err.Error())
	}
	return t.userOf(claims)
}

var errUnknownKey = errors.New("no trusted key has its key id and algorithm")

func (t *Tokens) parse(text string, fetched *keySet) (jwt.MapClaims, error) {
	claims := jwt.MapClaims{}
	_, err := t.parser.ParseWithClaims(text, claims, func(token *jwt.Token) (any, error) {
		id, _ := token.Header["kid"].(string)
		algorithm := token.Method.Alg()
		candidates := slices.Concat(t.file.current.Load().candidates(id, algorithm), fetched.candidates(id, algorithm))
		if len(candidates) == 0 {
			return nil, errUnknownKey
		}
		return jwt.VerificationKeySet{Keys: candidates}, nil
	})
	return claims, err
}

func (t *Tokens) userOf(claims jwt.MapClaims) (*User, error) {
	texts := map[string]string{}
	for name, value := range claims {
		if text, isText := value.(string); isText {
			texts[name] = text
		}
	}
	subject := texts["sub"]
	if subject == "" || len(subject) > maxSubjectBytes || strings.Contains(subject, "/") {
		return nil, refusal.Forbidden.Errorf("the token's sub must be text of 1 to %d bytes, without a /", maxSubjectBytes)
	}
	expires, err := claims.GetExpirationTime()
	if err != nil {
		return nil, fmt.Errorf("reading the token's exp: %w", err)
	}
	user := &User{Name: subject, Tags: []string{}, Token: &Token{Expires: expires.Time}}
	for _, granted := range scopesOf(claims["scope"]) {
		granted, ours := strings.CutPrefix(granted, t.audience+".")
		if !ours {
			continue
		}
		if tag, isTag := strings.CutPrefix(granted, "tag:"); isTag {
			user.Tags = append(user.Tags, tag)
		} else if parsed, wellFormed := parseScope(granted, texts); wellFormed {
			user.Token.scopes = append(user.Token.scopes, parsed)
		}
	}
	return user, nil
}

// scopesOf takes text with spaces between the scopes, or an array of such texts.
func scopesOf(claim any) (scopes []string) {
	elements, isArray := claim.([]any)
	if !isArray {
		elements = []any{claim}
	}
	for _, element := range elements {
		text, _ := element.(string)
		scopes = append(scopes, strings.Fields(text)...)
	}
	return scopes
}

func (t *Token) opens(vhost string) bool {
	return slices.ContainsFunc(t.scopes, func(s scope) bool { return s.vhost.matches(vhost, vhost) })
}

func (t *Token) allows(vhost string, right Right, name string) bool {
	return slices.ContainsFunc(t.scopes, func(s scope) bool { return s.covers(vhost, right, name) })
}

func (t *Token) keyRule(vhost string, right Right, exchange string) KeyRule {
	var keys []glob
	for _, s := range t.scopes {
		if !s.covers(vhost, right, exchange) {
			continue
		}
		if s.key == nil {
			return nil
		}
		keys = append(keys, s.key)
	}
	return func(key string) bool {
		return slices.ContainsFunc(keys, func(g glob) bool { return g.matches(key, vhost) })
	}
}
