package sshauth

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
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

type authorizedKey struct {
	user    *User
	from    []netip.Prefix
	forward bool
}

type certificateTrust struct {
	authorities []ssh.PublicKey
	revoked     revocations
}

func (t *certificateTrust) load(c Certificates, dir string) (err error) {
	*t = certificateTrust{}
	for _, line := range c.Authorities {
		key, err := ParsePublicKey(line)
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
	key, _, options, rest, err := ssh.ParseAuthorizedKey([]byte(line))
	if err != nil || len(rest) > 0 {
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
	for i, line := range strings.Split(strings.TrimPrefix(string(data), "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := use(line); err != nil {
			return fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
	}
	return nil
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

// apply enforces an authorized_keys option or refuses it; none is dropped.
func (k *authorizedKey) apply(option string) (err error) {
	name, value, _ := strings.Cut(option, "=")
	switch strings.ToLower(name) {
	case "from":
		k.from, err = parseSources(strings.Trim(value, `"`))
	case "restrict", "no-port-forwarding":
		k.forward = false
	case "port-forwarding":
		k.forward = true
	case "no-pty", "no-agent-forwarding", "no-x11-forwarding", "no-user-rc": // never offered anyway
	default:
		err = fmt.Errorf("the option %s cannot be enforced here: remove it, or use another key", name)
	}
	return err
}

func parseSources(list string) ([]netip.Prefix, error) {
	var sources []netip.Prefix
	for entry := range strings.SplitSeq(list, ",") {
		prefix, err := netip.ParsePrefix(entry)
		if address, notAddress := netip.ParseAddr(entry); notAddress == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("the source %q is not an address or a CIDR range; names and patterns cannot be enforced", entry)
		}
		sources = append(sources, prefix)
	}
	return sources, nil
}

func checkSource(allowed []netip.Prefix, remote net.Addr) error {
	source, _ := netip.ParseAddrPort(remote.String()) // what is no address is in no range
	if allowed == nil || slices.ContainsFunc(allowed, func(p netip.Prefix) bool { return p.Contains(source.Addr().Unmap()) }) {
		return nil
	}
	return fmt.Errorf("the key may not be used from %s", remote)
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
	return Identity{User: entry.user.Name, Forward: entry.forward}, checkSource(entry.from, conn.RemoteAddr())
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
	id.User = p.principals[principal].Name
	return id, err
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
	if list, ok := cert.CriticalOptions[sourceOption]; ok {
		sources, err := parseSources(list)
		if err = cmp.Or(err, checkSource(sources, conn.RemoteAddr())); err != nil {
			return Identity{}, err
		}
	}
	var id Identity
	_, id.Forward = cert.Extensions["permit-port-forwarding"]
	if cert.ValidBefore != ssh.CertTimeInfinity {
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
