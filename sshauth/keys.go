package sshauth

import (
	"cmp"
	"crypto/rsa"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/inventory/tomlfile"
)

// Certificates says which OpenSSH user certificates identify users, and which keys never do.
type Certificates struct {
	// Authorities are the public keys of user CAs. A certificate logs in as the
	// user whose principals it names.
	Authorities tomlfile.Strings `toml:"authorities,omitempty"`
	// RevokedFile is a list of public keys, or a KRL from ssh-keygen -k.
	RevokedFile string `toml:"revoked_file,omitempty"`
}

// Identity is who a key has turned out to be.
type Identity struct {
	// User is the name in the policy, or "" for a peer that is no user.
	User string
	// Role is what such a peer is: see the daemon that let it in.
	Role string
	// Forward says that the key may use the server as a jump host.
	Forward bool
	// Expires is when the key stops being valid, or zero.
	Expires time.Time
}

// ErrUnknownKey refuses a key that no user has.
var ErrUnknownKey = errors.New("no user has this key")

type certificateTrust struct {
	authorities []ssh.PublicKey
	revoked     revocations
}

func (t *certificateTrust) load(c Certificates, dir string) (err error) {
	*t = certificateTrust{}
	for _, line := range c.Authorities {
		key, err := ParsePublicKey(line)
		if err == nil {
			err = checkStrength(key)
		}
		if err != nil {
			return fmt.Errorf("authorities: %w", err)
		}
		t.authorities = append(t.authorities, key)
	}
	if c.RevokedFile != "" {
		t.revoked, err = loadRevocations(inDir(dir, c.RevokedFile))
	}
	return err
}

// ParsePublicKey reads one public key, with no options in front of it.
func ParsePublicKey(line string) (ssh.PublicKey, error) {
	key, options, err := parseKeyLine(line)
	if err == nil && len(options) > 0 {
		return nil, fmt.Errorf("the option %q has no meaning here", options[0])
	}
	return key, err
}

func parseKeyLine(line string) (ssh.PublicKey, []string, error) {
	key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	// The parser skips lines that it cannot read, and would drop options that were wrapped onto one.
	if err != nil || strings.ContainsAny(strings.TrimSpace(line), "\r\n") {
		// The line is not shown: it may be a private key, pasted by mistake.
		return nil, nil, errors.New(`not one public key such as "ssh-ed25519 AAAA... comment"`)
	}
	return key, options, nil
}

// KeyLine returns a public key as a line of authorized_keys, without the line end.
func KeyLine(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// Fingerprint names a key, or the key inside a certificate, as ssh-keygen -l does.
func Fingerprint(key ssh.PublicKey) string {
	if cert, ok := key.(*ssh.Certificate); ok {
		key = cert.Key
	}
	return ssh.FingerprintSHA256(key)
}

// SameKey reports whether two public keys are one.
func SameKey(a, b ssh.PublicKey) bool { return string(a.Marshal()) == string(b.Marshal()) }

// eachKeyLine calls use for the lines of a key file that are not blank or comments.
func eachKeyLine(path string, data []byte, use func(line string) error) error {
	// A lone CR ends a line too, or one comment would swallow a whole list of revoked keys.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\ufeff"))
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := use(line); err != nil {
			return fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
	}
	return nil
}

// KeyLines returns the keys of an authorized_keys or .pub file, which errors call name. It must have one.
func KeyLines(name string, data []byte) (lines []string, err error) {
	err = eachKeyLine(name, data, func(line string) error {
		lines = append(lines, line)
		_, _, err := parseKeyLine(line)
		return err
	})
	if err == nil && lines == nil {
		err = fmt.Errorf("%s holds no public key", name)
	}
	return lines, err
}

func (p *Policy) addKeys(u *User, dir string) error {
	for i, line := range u.Keys {
		if err := p.addKey(u, strings.TrimSpace(line)); err != nil {
			return fmt.Errorf("key %d: %w", i+1, err)
		}
	}
	if u.KeysFile == "" {
		return nil
	}
	path := inDir(dir, u.KeysFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return eachKeyLine(path, data, func(line string) error { return p.addKey(u, line) })
}

func (p *Policy) addKey(u *User, line string) error {
	key, options, err := parseKeyLine(line)
	if err != nil {
		return err
	}
	if _, ok := key.(*ssh.Certificate); ok {
		return errors.New("this is a certificate: name its authority under [certificates], and the user's principals")
	}
	if err := checkStrength(key); err != nil {
		return err
	}
	entry := authorizedKey{user: u, forward: true}
	for _, option := range options {
		if err := entry.apply(option); err != nil {
			return err
		}
	}
	// A second entry could drop the first one's options, so even the same user may not have one.
	if other, taken := p.keys[string(key.Marshal())]; taken {
		return fmt.Errorf("%s has this key already", other.user.Name)
	}
	p.keys[string(key.Marshal())] = entry
	u.keyLines = append(u.keyLines, line)
	return nil
}

// checkStrength refuses keys whose signatures can be forged.
func checkStrength(key ssh.PublicKey) error {
	const leastRSABits = 2048
	if !slices.Contains(ssh.SupportedAlgorithms().PublicKeyAuths, key.Type()) && key.Type() != ssh.KeyAlgoRSA {
		return fmt.Errorf("%s keys are too weak: make another with ssh-keygen -t ed25519", key.Type())
	}
	if crypto, ok := key.(ssh.CryptoPublicKey); ok {
		if k, ok := crypto.CryptoPublicKey().(*rsa.PublicKey); ok && k.N.BitLen() < leastRSABits {
			return fmt.Errorf("an RSA key of %d bits is too weak: make another with ssh-keygen -t ed25519", k.N.BitLen())
		}
	}
	return nil
}

func (p *Policy) addPrincipals(u *User) error {
	for _, principal := range u.Principals {
		if other := p.principals[principal]; other != nil {
			return fmt.Errorf("%s has the principal %q already", other.Name, principal)
		}
		if len(p.trust.authorities) == 0 {
			return errors.New("principals need a user CA: add its public key to authorities under [certificates]")
		}
		p.principals[principal] = u
	}
	return nil
}

// Identify returns the user that a key or certificate stands for. The login
// name matters only to choose among the principals of a certificate.
func (p *Policy) Identify(conn ssh.ConnMetadata, key ssh.PublicKey) (Identity, error) {
	if p.trust.revoked.has(key) {
		return Identity{}, errors.New("the key is revoked")
	}
	if cert, ok := key.(*ssh.Certificate); ok {
		return p.identifyCertificate(conn, cert)
	}
	entry, ok := p.keys[string(key.Marshal())]
	if !ok {
		return Identity{}, ErrUnknownKey
	}
	if !entry.expires.IsZero() && !time.Now().Before(entry.expires) {
		return Identity{}, errors.New("the key has expired")
	}
	if err := checkSource(entry.from, conn.RemoteAddr()); err != nil {
		return Identity{}, err
	}
	return Identity{User: entry.user.Name, Forward: entry.forward, Expires: entry.expires}, nil
}

func (p *Policy) identifyCertificate(conn ssh.ConnMetadata, cert *ssh.Certificate) (Identity, error) {
	// A certificate with no principals is valid for anyone in SSH, and for nobody here.
	var principal string
	for _, candidate := range cert.ValidPrincipals {
		if p.principals[candidate] != nil && (principal == "" || candidate == conn.User()) {
			principal = candidate
		}
	}
	if principal == "" {
		return Identity{}, errors.New("no user has a principal of this certificate")
	}
	id, err := CheckUserCertificate(conn, cert, principal, p.trust.authorities...)
	if err != nil {
		return Identity{}, err
	}
	id.User = p.principals[principal].Name
	return id, nil
}

// CheckUserCertificate checks that one of the authorities vouches for the
// principal, now and from this address.
func CheckUserCertificate(conn ssh.ConnMetadata, cert *ssh.Certificate, principal string, authorities ...ssh.PublicKey) (Identity, error) {
	const sourceOption = "source-address"
	checker := ssh.CertChecker{
		SupportedCriticalOptions: []string{sourceOption},
		IsUserAuthority: func(signer ssh.PublicKey) bool {
			return slices.ContainsFunc(authorities, func(a ssh.PublicKey) bool { return SameKey(a, signer) })
		},
	}
	if !slices.Contains(cert.ValidPrincipals, principal) {
		return Identity{}, fmt.Errorf("the certificate is not for %s", principal)
	}
	if _, err := checker.Authenticate(loginAs{conn, principal}, cert); err != nil {
		return Identity{}, err
	}
	if cert.Signature.Format == ssh.KeyAlgoRSA {
		return Identity{}, errors.New("the certificate is signed with SHA-1: sign it with ssh-keygen -t rsa-sha2-512")
	}
	if err := checkStrength(cert.Key); err != nil {
		return Identity{}, err
	}
	if list, ok := cert.CriticalOptions[sourceOption]; ok {
		sources, err := parseSources(list)
		if err = cmp.Or(err, checkSource(sources, conn.RemoteAddr())); err != nil {
			return Identity{}, err
		}
	}
	var id Identity
	_, id.Forward = cert.Extensions["permit-port-forwarding"]
	if cert.ValidBefore < 1<<40 { // later ones, "forever" among them, overflow a time.Time
		id.Expires = time.Unix(int64(cert.ValidBefore), 0)
	}
	return id, nil
}

// loginAs has a certificate checked for a principal other than the login name.
type loginAs struct {
	ssh.ConnMetadata
	principal string
}

func (l loginAs) User() string { return l.principal }

// SameKeys reports whether a user has the same keys in two policies, those of keys_file included.
func SameKeys(a, b *Policy, user string) bool {
	return slices.Equal(a.Users[user].keyLines, b.Users[user].keyLines)
}

// SameTrust reports whether two policies trust and revoke the same.
func SameTrust(a, b *Policy) bool {
	return reflect.DeepEqual(a.Certificates, b.Certificates) && a.trust.revoked.digest == b.trust.revoked.digest
}
