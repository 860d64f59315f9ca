package dial

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"

	"golang.org/x/crypto/ssh"

	"fleetmcp/inventory"
)

// TargetOf reads the files that a login of hosts.toml names. A login that names
// neither a key nor a password offers the keys of the ssh-agent, which sign
// until the context ends.
func TargetOf(ctx context.Context, l *inventory.Login) (t Target, err error) {
	t = Target{Address: l.Address, User: l.User}
	if account, err := user.Current(); t.User == "" && err == nil {
		t.User = account.Username
	}
	if t.HostKeys, err = HostKeysOf(l); err != nil {
		return t, err
	}
	if t.Password, err = passwordOf(l); err != nil {
		return t, err
	}
	t.Signers, err = signersOf(ctx, l)
	return t, err
}

// HostKeysOf returns how the server of a login is recognised.
func HostKeysOf(l *inventory.Login) (known HostKeys, err error) {
	for _, line := range l.HostKeys {
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if err != nil {
			return known, fmt.Errorf("host_key: %w", err)
		}
		known.Pinned = append(known.Pinned, key)
	}
	if l.KnownHosts != "" {
		known.KnownHosts = []string{l.KnownHosts}
	}
	return known, nil
}

func passwordOf(l *inventory.Login) (string, error) {
	switch {
	case l.PasswordEnv != "" && os.Getenv(l.PasswordEnv) == "":
		return "", fmt.Errorf("password_env: the variable %s is not set", l.PasswordEnv)
	case l.PasswordFile == "":
		return os.Getenv(l.PasswordEnv), nil
	}
	content, err := os.ReadFile(l.PasswordFile)
	if err != nil {
		return "", fmt.Errorf("password_file: %w", err)
	}
	return strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n"), nil
}

func signersOf(ctx context.Context, l *inventory.Login) (signers []ssh.Signer, err error) {
	switch socket := os.Getenv("SSH_AUTH_SOCK"); {
	case l.IdentityFile != "":
		content, err := os.ReadFile(l.IdentityFile)
		if err != nil {
			return nil, fmt.Errorf("identity_file: %w", err)
		}
		signer, err := ssh.ParsePrivateKey(content)
		if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
			return nil, fmt.Errorf("identity_file %s has a passphrase; add the key to an ssh-agent and leave identity_file out", l.IdentityFile)
		} else if err != nil {
			return nil, fmt.Errorf("identity_file %s: %w", l.IdentityFile, err)
		}
		signers = []ssh.Signer{signer}
	case socket != "" && l.PasswordFile == "" && l.PasswordEnv == "":
		if signers, err = OpenAgent(ctx, socket); err != nil {
			return nil, err
		}
	}
	if l.CertificateFile == "" {
		return signers, nil
	}
	return withCertificate(signers, l.CertificateFile)
}

// withCertificate puts first the signer that a certificate is for, certified.
func withCertificate(signers []ssh.Signer, file string) ([]ssh.Signer, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("certificate_file: %w", err)
	}
	key, _, _, _, _ := ssh.ParseAuthorizedKey(content)
	cert, ok := key.(*ssh.Certificate)
	if !ok {
		return nil, fmt.Errorf("certificate_file %s is not an OpenSSH certificate", file)
	}
	for _, signer := range signers {
		if certified, err := ssh.NewCertSigner(cert, signer); err == nil {
			return append([]ssh.Signer{certified}, signers...), nil
		}
	}
	return nil, fmt.Errorf("certificate_file %s is for another key than identity_file or those of the ssh-agent", file)
}
