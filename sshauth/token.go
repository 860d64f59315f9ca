package sshauth

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// A token is random, so a plain hash is as strong as a slow one.
type tokenHash [sha256.Size]byte

// Token is what a policy knows of a bearer token.
type Token struct {
	// Entry is the text in the user's tokens: "sha256:HASH [expires=TIME] [name=NAME]".
	Entry   string
	User    string
	Name    string
	Expires time.Time // zero for never

	hash tokenHash
}

// ID names the token without giving it away: it is the start of its hash.
func (t Token) ID() string { return hex.EncodeToString(t.hash[:6]) }

// Is reports whether this is the token with that secret.
func (t Token) Is(secret string) bool { return t.hash == sha256.Sum256([]byte(secret)) }

// Expired reports whether the token's time has passed.
func (t Token) Expired() bool { return !t.Expires.IsZero() && !time.Now().Before(t.Expires) }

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

// ParseToken reads an entry of a user's tokens. Its errors never show the
// entry, which may be the token itself.
func ParseToken(entry string) (Token, error) {
	words := strings.Fields(entry)
	digest, marked := strings.CutPrefix(strings.ToLower(strings.Join(words[:min(1, len(words))], "")), "sha256:")
	sum, err := hex.DecodeString(digest)
	if !marked || err != nil || len(sum) != sha256.Size {
		return Token{}, errors.New(`not a hash such as "sha256:9f86...": make one with "fleet-gateway token create"`)
	}
	t := Token{Entry: entry, hash: tokenHash(sum)}
	if t.Is("") {
		return Token{}, errors.New("this is the hash of an empty token")
	}
	for _, word := range words[1:] {
		switch key, value, _ := strings.Cut(word, "="); {
		case key == "name" && t.Name == "" && ValidName(value) == nil:
			t.Name = value
		case key == "expires" && t.Expires.IsZero():
			// The year 1 would read as "never".
			if t.Expires, err = time.Parse(time.RFC3339, value); err != nil || t.Expires.IsZero() {
				return Token{}, errors.New("expires must be a time such as 2030-01-31T12:00:00Z")
			}
		default:
			return Token{}, errors.New("after the hash only expires=2030-01-31T12:00:00Z and name=WORD may follow, once each")
		}
	}
	return t, nil
}

func (p *Policy) addTokens(u *User) error {
	for i, entry := range u.Tokens {
		t, err := ParseToken(entry)
		if err != nil {
			return fmt.Errorf("token %d: %w", i+1, err)
		}
		if other, taken := p.tokens[t.hash]; taken {
			return fmt.Errorf("token %d: %s has this token already", i+1, other.User)
		}
		t.User = u.Name
		p.tokens[t.hash] = t
	}
	return nil
}

// Tokens lists every token, expired ones too, by user and name.
func (p *Policy) Tokens() []Token {
	return slices.SortedFunc(maps.Values(p.tokens), func(a, b Token) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID(), b.ID()))
	})
}

// IdentifyToken returns the user that a bearer token stands for.
func (p *Policy) IdentifyToken(secret string) (user string, ok bool) {
	t, ok := p.tokens[sha256.Sum256([]byte(secret))]
	if !ok || t.Expired() {
		return "", false
	}
	return t.User, true
}
