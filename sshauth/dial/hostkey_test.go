package dial

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

func TestHostKeys(t *testing.T) {
	const accepted Problem = -1
	key, other, ca := newKey(), newKey(), newKey()
	second := must(ssh.NewSignerFromKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	certified := certify(t, key, ca, nil)
	keys := func(s ssh.Signer) []ssh.PublicKey { return []ssh.PublicKey{s.PublicKey()} }
	line := func(hosts string, s ssh.Signer) string {
		return hosts + " " + string(ssh.MarshalAuthorizedKey(s.PublicKey()))
	}
	byCA := HostKeys{Authorities: keys(ca), Principal: "web-1"}
	always := func(string, ssh.PublicKey) bool { return true }

	for _, c := range []struct {
		name        string
		shown       []ssh.Signer
		trust       HostKeys
		knownHosts  string // NAME stands for the server
		want        Problem
		certificate bool
	}{
		{name: "nothing on record", want: Unknown},
		{name: "pinned", trust: HostKeys{Pinned: keys(key)}, want: accepted},
		{name: "another key pinned", trust: HostKeys{Pinned: keys(other)}, want: Changed},
		{name: "the server's second kind of key on record", shown: []ssh.Signer{key, second}, knownHosts: line("NAME", second), want: accepted},
		{name: "first use", trust: HostKeys{FirstUse: always}, want: accepted},
		{name: "first use never replaces a key", trust: HostKeys{FirstUse: always}, knownHosts: line("NAME", other), want: Changed},
		{name: "certificate", shown: []ssh.Signer{key, certified}, trust: byCA, want: accepted, certificate: true},
		{name: "certificate of another host", shown: []ssh.Signer{certified}, trust: HostKeys{Authorities: keys(ca), Principal: "db-1"}, want: BadCertificate},
		{name: "expired certificate", shown: []ssh.Signer{certify(t, key, ca, func(c *ssh.Certificate) { c.ValidBefore = 1 })}, trust: byCA, want: BadCertificate},
		{name: "user certificate", shown: []ssh.Signer{certify(t, key, ca, func(c *ssh.Certificate) { c.CertType = ssh.UserCert })}, trust: byCA, want: BadCertificate},
		{name: "certificate of a stranger", shown: []ssh.Signer{certify(t, key, other, nil)}, trust: byCA, want: Unknown},
		{name: "pinned key in a stranger's certificate", shown: []ssh.Signer{certify(t, key, other, nil)}, trust: HostKeys{Pinned: keys(key)}, want: accepted},
		{name: "authority in known_hosts", shown: []ssh.Signer{certified}, trust: HostKeys{Principal: "web-1"}, knownHosts: line("@cert-authority 127.*", ca), want: accepted, certificate: true},
		{name: "revoked key", trust: HostKeys{Pinned: keys(key)}, knownHosts: line("@revoked *", key), want: Revoked},
		{name: "revoked authority", shown: []ssh.Signer{certified}, trust: byCA, knownHosts: line("@revoked *", ca), want: Revoked},
		{name: "alias", trust: HostKeys{Alias: "web-1"}, knownHosts: line("db-1,WEB-?", key), want: accepted},
		{name: "negated", trust: HostKeys{Alias: "web-1"}, knownHosts: line("web-*,!web-1", key), want: Unknown},
		{name: "hashed", trust: HostKeys{Alias: "web-1"}, knownHosts: line(knownhosts.HashHostname("web-1"), key), want: accepted},
		{name: "another port's key", knownHosts: line("127.0.0.1", key), want: Unknown},
		{name: "BOM and CRLF", knownHosts: "\ufeff" + strings.ReplaceAll(line("NAME", key), "\n", "\r\n"), want: accepted},
		{name: "among broken lines", knownHosts: "@\njunk\n\n# a b c\nNAME ssh-new AAAA\n" + line("NAME", key), want: accepted},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.shown == nil {
				c.shown = []ssh.Signer{key}
			}
			address := serve(t, serverConfig(c.shown...))
			file := filepath.Join(t.TempDir(), "known_hosts")
			if err := os.WriteFile(file, []byte(strings.ReplaceAll(c.knownHosts, "NAME ", knownhosts.Normalize(address)+" ")), 0o600); err != nil {
				t.Fatal(err)
			}
			c.trust.KnownHosts = []string{file + ".missing", file}
			conn, err := Target{Address: address, Signers: []ssh.Signer{other}, HostKeys: c.trust}.Dial(t.Context())
			if c.want != accepted {
				if refusal, ok := errors.AsType[*HostKeyError](err); !ok || refusal.Problem != c.want {
					t.Fatalf("got %v, want problem %d", err, c.want)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if _, got := conn.HostKey.(*ssh.Certificate); got != c.certificate {
				t.Errorf("HostKey is a certificate: %v", got)
			}
		})
	}
}

func FuzzNamesHost(f *testing.F) {
	f.Add("[web-*]:2200,!db-?", "[web-1]:2200")
	f.Add("|1|c2FsdA==|c3Vt", "web-1")
	f.Fuzz(func(t *testing.T, field, name string) {
		plain := !strings.HasPrefix(field, "|") && !strings.ContainsAny(name, `,\`)
		if namesHost(field+",!"+name, name) && plain {
			t.Errorf("%q is covered although it is negated", name)
		}
	})
}
