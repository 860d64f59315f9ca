package admin

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"slices"
	"strings"
	"testing"

	"fleetmcp/sshauth"
)

// FuzzJoinToken reads any text as a token, and as the addresses of a token that is then wrapped and cut.
func FuzzJoinToken(f *testing.F) {
	f.Add("gw.example.com:2200 [2001:db8::1]:2200", uint(40))
	f.Add(tokenPrefix, uint(0))
	f.Add("\ufeff"+tokenPrefix+strings.Repeat("A", 100), uint(7))
	f.Fuzz(func(t *testing.T, text string, at uint) {
		if token, err := ParseToken(text); err == nil && (len(token.Seed) != ed25519.SeedSize || token.Authority == nil) {
			t.Fatalf("%q gives half a token: %+v", text, token)
		}
		seed := sha256.Sum256([]byte(text))
		want := Token{Seed: seed[:], Authority: sshauth.KeyFromSeed(seed[:]).PublicKey(), Addresses: append(strings.Fields(text), "gw:2200")}
		word := want.String()
		at %= uint(len(word))
		got, err := ParseToken(word[:at] + "\r\n  " + word[at:])
		if err != nil || !bytes.Equal(got.Seed, want.Seed) || !sshauth.SameKey(got.Authority, want.Authority) || !slices.Equal(got.Addresses, want.Addresses) {
			t.Fatalf("wrapped at %d, %+v is read as %+v, %v", at, want, got, err)
		}
		if _, err := ParseToken(word[:at]); err == nil {
			t.Fatalf("cut at %d, %s is still taken", at, word)
		}
	})
}
