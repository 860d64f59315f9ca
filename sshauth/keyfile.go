package sshauth

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/google/renameio/v2/maybe"
	"golang.org/x/crypto/ssh"
)

// PrivateKey is an Ed25519 key of the product's own: a host key, or the fleet's CA.
type PrivateKey struct {
	ssh.Signer
	seed []byte
}

// KeyFromSeed returns the key that 32 secret bytes stand for.
func KeyFromSeed(seed []byte) PrivateKey {
	signer, _ := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(seed)) // it fails for unknown key types only
	return PrivateKey{signer, seed}
}

// Derive returns 32 secret bytes for one purpose, the same wherever the key is held.
func (k PrivateKey) Derive(purpose string) []byte {
	secret, _ := hkdf.Key(sha256.New, k.seed, nil, "fleetmcp "+purpose, 32) // it fails for overlong keys only
	return secret
}

// LoadKey reads a private key file.
func LoadKey(path string) (PrivateKey, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return PrivateKey{}, err
	}
	raw, err := ssh.ParseRawPrivateKey(data)
	key, ok := raw.(*ed25519.PrivateKey)
	if err != nil || !ok {
		return PrivateKey{}, fmt.Errorf("%s is not an unencrypted Ed25519 key in OpenSSH's format", path)
	}
	return KeyFromSeed(key.Seed()), nil
}

// EnsureKey is LoadKey, but first makes the key, and PATH.pub, if there is none.
func EnsureKey(path string) (PrivateKey, error) {
	key, err := LoadKey(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return PrivateKey{}, err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return PrivateKey{}, err
	}
	key = KeyFromSeed(private.Seed())
	if err := maybe.WriteFile(path+".pub", ssh.MarshalAuthorizedKey(key.PublicKey()), 0o644); err != nil {
		return PrivateKey{}, err
	}
	return key, maybe.WriteFile(path, pem.EncodeToMemory(block), 0o600)
}
