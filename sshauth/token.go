package sshauth

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
)

// A token is random, so a plain hash is as strong as a slow one.
type tokenHash [sha256.Size]byte

type token struct {
	user    *User
	expires time.Time
}

// NewToken returns a bearer token, and the entry of a user's tokens that
// accepts it: "sha256:HASH", then "expires=TIME" unless expires is zero.
func NewToken(expires time.Time) (secret, entry string) {
	secret = "fmcp_" + rand.Text()
	entry = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(secret)))
	if !expires.IsZero() {
		entry += " expires=" + expires.UTC().Format(time.RFC3339)
	}
	return secret, entry
}

func parseTokenEntry(entry string) (tokenHash, time.Time, error) {
	digest, rest, _ := strings.Cut(strings.TrimSpace(entry), " ")
	digest, marked := strings.CutPrefix(strings.ToLower(digest), "sha256:")
	sum, err := hex.DecodeString(digest)
	if !marked || err != nil || len(sum) != sha256.Size {
		// The entry is not shown: it may be the token itself.
		return tokenHash{}, time.Time{}, errors.New(`not a hash such as "sha256:9f86...": make one with "fleet-gateway token create"`)
	}
	if rest = strings.TrimSpace(rest); rest == "" {
		return tokenHash(sum), time.Time{}, nil
	}
	expires, err := time.Parse("expires="+time.RFC3339, rest)
	if err != nil {
		return tokenHash{}, time.Time{}, fmt.Errorf("after the hash only expires=2030-01-31T12:00:00Z may follow, not %q", rest)
	}
	return tokenHash(sum), expires, nil
}

func (p *Policy) addTokens(u *User) error {
	for i, entry := range u.Tokens {
		hash, expires, err := parseTokenEntry(entry)
		if err != nil {
			return fmt.Errorf("token %d: %w", i+1, err)
		}
		if other, taken := p.tokens[hash]; taken {
			return fmt.Errorf("token %d: %s has this token already", i+1, other.user.Name)
		}
		p.tokens[hash] = token{u, expires}
	}
	return nil
}

// IdentifyToken returns the user that a bearer token stands for.
func (p *Policy) IdentifyToken(secret string) (user string, ok bool) {
	t, ok := p.tokens[sha256.Sum256([]byte(secret))]
	if !ok || !t.expires.IsZero() && time.Now().After(t.expires) {
		return "", false
	}
	return t.user.Name, true
}
