package connect

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"fleetmcp/sshauth/dial"
)

const passphraseAttempts = 3

// signers lists the keys to offer: those that the configuration names, each
// after its certificates, and the rest of the agent's. Keys that would need a
// passphrase come last.
func (l *login) signers(ctx context.Context) ([]ssh.Signer, error) {
	var inAgent []ssh.Signer
	if l.config.agent != "" {
		var err error
		if inAgent, err = dial.OpenAgent(ctx, l.config.agent); err != nil {
			l.skipped = append(l.skipped, err.Error())
		}
	}
	var ready, locked []ssh.Signer
	for _, file := range l.config.identities {
		signer, err := l.load(ctx, file, inAgent)
		switch _, isLocked := signer.(*lockedKey); {
		case err != nil && l.config.chosenIdentity:
			return nil, err
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			l.skipped = append(l.skipped, err.Error())
		case isLocked:
			locked = append(locked, l.withCertificates(signer, file+"-cert.pub")...)
		default:
			ready = append(ready, l.withCertificates(signer, file+"-cert.pub")...)
		}
	}
	for _, signer := range inAgent {
		certifiesOurs := slices.ContainsFunc(ready, func(ours ssh.Signer) bool { return certifies(signer.PublicKey(), ours) })
		switch {
		case certifiesOurs:
			ready = slices.Insert(ready, 0, signer)
		case !l.config.identitiesOnly && findKey(ready, signer.PublicKey()) == nil:
			ready = append(ready, l.withCertificates(signer)...)
		}
	}
	return append(ready, locked...), nil
}

// load prefers the agent's copy of a key, which needs no passphrase and may be in hardware.
func (l *login) load(ctx context.Context, file string, inAgent []ssh.Signer) (ssh.Signer, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key: %w", err)
	}
	content = bytes.TrimPrefix(content, []byte("\ufeff"))
	signer, err := ssh.ParsePrivateKey(content)
	if err == nil {
		return signer, nil
	}
	public := readPublicKey(strings.TrimSuffix(file, ".pub") + ".pub")
	encrypted, isEncrypted := errors.AsType[*ssh.PassphraseMissingError](err)
	if isEncrypted && encrypted.PublicKey != nil {
		public = encrypted.PublicKey
	}
	if held := findKey(inAgent, public); held != nil {
		return held, nil
	}
	switch {
	case !isEncrypted:
		return nil, fmt.Errorf("%s is not a private key that fleetctl can read (%w); name the private key, or load it with ssh-add", file, err)
	case l.person == nil:
		return nil, fmt.Errorf("%s has a passphrase and there is no terminal to ask on; load it with ssh-add", file)
	}
	unlock := func() (ssh.Signer, error) { return l.unlock(ctx, file, content) }
	if public == nil {
		return unlock()
	}
	return &lockedKey{public, unlock}, nil
}

func (l *login) unlock(ctx context.Context, file string, content []byte) (ssh.Signer, error) {
	defer l.pause()()
	for range passphraseAttempts {
		passphrase, err := l.person.Secret(ctx, "Passphrase for "+file+": ")
		if err != nil {
			return nil, err
		}
		if signer, err := ssh.ParsePrivateKeyWithPassphrase(content, passphrase); !errors.Is(err, x509.IncorrectPasswordError) {
			return signer, err
		}
	}
	return nil, fmt.Errorf("wrong passphrase for %s", file)
}

func (l *login) withCertificates(signer ssh.Signer, files ...string) []ssh.Signer {
	var signers []ssh.Signer
	for _, file := range append(files, l.config.certificates...) {
		if cert, ok := readPublicKey(file).(*ssh.Certificate); ok {
			if certified, err := ssh.NewCertSigner(cert, signer); err == nil { // else it is another key's
				signers = append(signers, certified)
			}
		}
	}
	return append(signers, signer)
}

// readPublicKey returns nil when the file holds none.
func readPublicKey(file string) ssh.PublicKey {
	content, _ := os.ReadFile(file)
	key, _, _, _, _ := ssh.ParseAuthorizedKey(content)
	return key
}

func findKey(signers []ssh.Signer, key ssh.PublicKey) ssh.Signer {
	for _, signer := range signers {
		if key != nil && bytes.Equal(signer.PublicKey().Marshal(), key.Marshal()) {
			return signer
		}
	}
	return nil
}

// certifies reports whether one of the agent's keys is a certificate for signer.
func certifies(key ssh.PublicKey, signer ssh.Signer) bool {
	parsed, _ := ssh.ParsePublicKey(key.Marshal())
	cert, ok := parsed.(*ssh.Certificate)
	return ok && findKey([]ssh.Signer{signer}, cert.Key) != nil
}

// A lockedKey asks for its passphrase only once the server has shown interest in it.
type lockedKey struct {
	public ssh.PublicKey
	unlock func() (ssh.Signer, error)
}

func (k *lockedKey) PublicKey() ssh.PublicKey { return k.public }

func (k *lockedKey) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	return k.SignWithAlgorithm(random, data, "")
}

func (k *lockedKey) SignWithAlgorithm(random io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	signer, err := k.unlock()
	if err != nil {
		return nil, err
	}
	if chooser, ok := signer.(ssh.AlgorithmSigner); ok {
		return chooser.SignWithAlgorithm(random, data, algorithm)
	}
	return signer.Sign(random, data)
}
