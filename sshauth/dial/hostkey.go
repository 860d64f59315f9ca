package dial

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// HostKeys says how a server is recognised. Any one source that vouches for it
// is enough, unless its key is revoked. The zero value trusts nobody.
type HostKeys struct {
	Pinned      []ssh.PublicKey
	Authorities []ssh.PublicKey // CAs whose host certificates are accepted
	Principal   string          // the name that a certificate must carry; default Alias, else the address's host
	KnownHosts  []string        // known_hosts files; one that is missing is empty
	Alias       string          // looked up in KnownHosts in place of the address, as ssh's HostKeyAlias
	// FirstUse, when set, decides on a host of which nothing is known. The name
	// is spelt as a known_hosts line would spell it.
	FirstUse func(name string, key ssh.PublicKey) bool
}

// A Problem is the reason why a host key was refused.
type Problem int

// The reasons for a HostKeyError.
const (
	Unknown        Problem = iota // nothing is known of the host
	Changed                       // another key is on record
	Revoked                       // the key, or its authority, is marked @revoked
	BadCertificate                // a trusted authority's certificate is expired or names another host
)

// A HostKeyError says that a server did not prove to be the one expected.
type HostKeyError struct {
	Host    string // as known_hosts spells it
	Key     ssh.PublicKey
	Problem Problem
	Detail  string // where the conflicting record is, or what is wrong with the certificate
}

func (e *HostKeyError) Error() string {
	key := describeKey(e.Key)
	switch e.Problem {
	case Changed:
		return fmt.Sprintf("the host key of %s has changed: it shows %s, which is not %s; "+
			"someone may be intercepting the connection, so replace the record only if the host was given a new key",
			e.Host, key, cmp.Or(e.Detail, "the key that it showed before"))
	case Revoked:
		return fmt.Sprintf("the host key of %s (%s) is revoked; give the host a new key", e.Host, key)
	case BadCertificate:
		return fmt.Sprintf("the host certificate of %s is not valid: %s; have a new one issued", e.Host, e.Detail)
	default:
		return fmt.Sprintf("the host key of %s is unknown (%s); check it on the host, then pin it or add it to known_hosts", e.Host, key)
	}
}

// trust is what is on record about one host.
type trust struct {
	name, principal            string
	keys, authorities, revoked []ssh.PublicKey
	source                     string // of the last of keys
	firstUse                   func(string, ssh.PublicKey) bool
}

func (h HostKeys) forAddress(address string) (*trust, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("%q is not host:port", address)
	}
	host = strings.ToLower(host)
	name := host
	if port != "22" {
		name = "[" + host + "]:" + port
	}
	t := &trust{
		name:        cmp.Or(h.Alias, name),
		principal:   cmp.Or(h.Principal, h.Alias, host),
		keys:        slices.Clone(h.Pinned),
		authorities: slices.Clone(h.Authorities),
		source:      "the pinned key",
		firstUse:    h.FirstUse,
	}
	for _, file := range h.KnownHosts {
		if err := t.readKnownHosts(file, cmp.Or(h.Alias, host)); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// OnRecord returns the keys that would be accepted for an address, and whether
// an authority may vouch for it too.
func (h HostKeys) OnRecord(address string) (keys []ssh.PublicKey, byAuthority bool, err error) {
	t, err := h.forAddress(address)
	if err != nil {
		return nil, false, err
	}
	return slices.DeleteFunc(t.keys, func(key ssh.PublicKey) bool { return hasKey(t.revoked, key) }), len(t.authorities) > 0, nil
}

// ShownKey returns the key that the server shows, without logging in. It
// refuses a key that HostKeys has as revoked, and otherwise trusts nothing.
func (t Target) ShownKey(ctx context.Context) (ssh.PublicKey, error) {
	trusted, err := t.HostKeys.forAddress(t.Address)
	if err != nil {
		return nil, err
	}
	// With nothing on record every key is refused, and the refusal carries it.
	_, err = Target{Address: t.Address, Jump: t.Jump}.Dial(ctx)
	refusal, ok := errors.AsType[*HostKeyError](err)
	if !ok {
		return nil, err
	}
	if refusal.Problem = Revoked; hasKey(trusted.revoked, refusal.Key) {
		return nil, refusal
	}
	return refusal.Key, nil
}

// algorithms puts the kinds of key on record first. Otherwise a server with
// several keys would show one that is not on record, and seem to have changed.
func (t *trust) algorithms() []string {
	const certificate = "-cert-v01@openssh.com"
	all := ssh.SupportedAlgorithms().HostKeys
	var known, knownCertified, certified []string
	for _, key := range t.keys {
		names := []string{key.Type()}
		if key.Type() == ssh.KeyAlgoRSA {
			names = []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
		}
		for _, name := range names {
			known, knownCertified = append(known, name), append(knownCertified, name+certificate)
		}
	}
	if len(t.authorities) > 0 {
		certified = slices.Concat(knownCertified, slices.DeleteFunc(slices.Clone(all), func(name string) bool {
			return !strings.HasSuffix(name, certificate)
		}))
	}
	return preferring(slices.Concat(certified, known, knownCertified, []string{ssh.KeyAlgoED25519}), all)
}

// check returns the certificate that was verified, or else the bare key.
func (t *trust) check(shown ssh.PublicKey) (ssh.PublicKey, error) {
	key := plainKey(shown)
	refusal := &HostKeyError{Host: t.name, Key: key, Problem: Changed, Detail: t.source}
	cert, certified := shown.(*ssh.Certificate)
	switch {
	case hasKey(t.revoked, key), certified && hasKey(t.revoked, cert.SignatureKey):
		refusal.Problem = Revoked
		return nil, refusal
	case certified && hasKey(t.authorities, cert.SignatureKey):
		fault := t.certificateFault(cert)
		if fault == "" {
			return cert, nil
		}
		refusal.Problem, refusal.Detail = BadCertificate, fault
	case len(t.keys) == 0:
		refusal.Problem = Unknown
	}
	if hasKey(t.keys, key) || refusal.Problem == Unknown && t.firstUse != nil && t.firstUse(t.name, key) {
		return key, nil
	}
	return nil, refusal
}

func (t *trust) certificateFault(cert *ssh.Certificate) string {
	switch {
	case cert.CertType != ssh.HostCert:
		return "it is a user's certificate"
	case !slices.Contains(cert.ValidPrincipals, t.principal):
		return fmt.Sprintf("it names %q, not %q", cert.ValidPrincipals, t.principal)
	}
	if err := new(ssh.CertChecker).CheckCert(t.principal, cert); err != nil {
		return strings.TrimPrefix(err.Error(), "ssh: ")
	}
	return ""
}

func plainKey(key ssh.PublicKey) ssh.PublicKey {
	if cert, ok := key.(*ssh.Certificate); ok {
		return cert.Key
	}
	return key
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

func hasKey(keys []ssh.PublicKey, key ssh.PublicKey) bool {
	return slices.ContainsFunc(keys, func(other ssh.PublicKey) bool { return sameKey(key, other) })
}

func describeKey(key ssh.PublicKey) string { return key.Type() + " " + ssh.FingerprintSHA256(key) }
