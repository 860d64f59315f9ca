package sshauth

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestRevocationAgreesWithOpenSSH(t *testing.T) {
	k := newKeygen(t, "ca", "other-ca", "user", "bystander")
	k.run("-s", "ca", "-I", "laptop", "-n", "alice", "-z", "7", "user.pub")
	k.run("-s", "ca", "-I", "desktop", "-n", "alice", "-z", "1000", "bystander.pub")
	text := fmt.Sprintf("[certificates]\nauthorities = %q\nrevoked_file = 'krl'\n[users.alice]\nprincipals = 'alice'\nkeys = %q", k.line("ca"), k.line("user"))
	for _, c := range []struct{ authority, spec, revoked string }{
		{"ca.pub", "", ""},
		{"ca.pub", "serial: 7", "user-cert"},
		{"ca.pub", "serial: 1-900", "user-cert"},
		{"ca.pub", "serial: 3\nserial: 5\nserial: 7\nserial: 9", "user-cert"},
		{"ca.pub", "serial: 4\nserial: 6\nserial: 8\nserial: 10", ""},
		{"ca.pub", "id: laptop", "user-cert"},
		{"other-ca.pub", "serial: 7\nid: laptop", ""},
		{"none", "id: laptop", "user-cert"},
		{"ca.pub", k.line("user-cert"), "user-cert"},
		{"ca.pub", "key: " + k.line("user"), "user user-cert"},
		{"ca.pub", "sha1: " + k.line("user"), "user user-cert"},
		{"ca.pub", "hash: " + Fingerprint(k.key("user")), "user user-cert"},
		{"ca.pub", "key: " + k.line("ca"), "user-cert bystander-cert"},
	} {
		k.write("spec", c.spec+"\n")
		k.run("-k", "-f", "krl", "-s", c.authority, "spec")
		p := must(k.policy(text))
		var ours, theirs []string
		for _, name := range []string{"user", "user-cert", "bystander-cert"} {
			if _, err := p.Identify(local(), k.key(name)); err != nil {
				ours = append(ours, name)
			}
			if out, _ := k.try("-Q", "-f", "krl", name+".pub"); strings.Contains(string(out), "REVOKED") {
				theirs = append(theirs, name)
			}
		}
		if strings.Join(ours, " ") != c.revoked || strings.Join(theirs, " ") != c.revoked {
			t.Errorf("%q: we revoke %q and OpenSSH %q, want %q", c.spec, ours, theirs, c.revoked)
		}
	}

	before := must(k.policy(text))
	k.write("krl", "# stolen\r"+k.line("user")+"\r\n")
	p := must(k.policy(text))
	_, err := p.Identify(local(), k.key("user-cert"))
	if wantError(t, err, "revoked"); SameTrust(before, p) {
		t.Error("the new list went unnoticed")
	}
	k.write("krl", "serial: 7\n")
	_, err = k.policy(text)
	wantError(t, err, "krl:1: not one public key")
}

// ssh-keygen picks lists, ranges and bitmaps by how dense the serials are.
func TestRandomSerialsSurviveEveryEncoding(t *testing.T) {
	k := newKeygen(t, "ca")
	cert := &ssh.Certificate{Key: newKey(), SignatureKey: k.key("ca")}
	random := rand.New(rand.NewPCG(1, 2))
	for _, density := range []float64{0.002, 0.05, 0.5, 0.99} {
		const first, count = 1<<40 + 1, 3000
		revoked := map[uint64]bool{}
		var spec strings.Builder
		for serial := uint64(first); serial < first+count; serial++ {
			if revoked[serial] = random.Float64() < density; revoked[serial] {
				fmt.Fprintln(&spec, "serial:", serial)
			}
		}
		k.write("spec", spec.String())
		k.run("-k", "-f", "krl", "-s", "ca.pub", "spec")
		list := must(loadRevocations(filepath.Join(k.dir, "krl")))
		for cert.Serial = first - 10; cert.Serial < first+count+10; cert.Serial++ {
			if list.has(cert) != revoked[cert.Serial] {
				t.Fatalf("density %v: serial %d should be revoked: %v", density, cert.Serial, revoked[cert.Serial])
			}
		}
	}
}

func TestACutKRLNeverLoads(t *testing.T) {
	k := newKeygen(t, "user")
	k.run("-k", "-f", "krl", "user.pub")
	path := filepath.Join(k.dir, "krl")
	const emptyList = 44 // the header alone is a whole KRL
	for size := must(os.Stat(path)).Size() - 1; size > 0; size-- {
		must(0, os.Truncate(path, size))
		if _, err := loadRevocations(path); err == nil && size != emptyList {
			t.Errorf("the first %d bytes were accepted", size)
		}
	}
}

func FuzzKRL(f *testing.F) {
	header := append([]byte{0, 0, 0, 1}, make([]byte, 32)...)
	section := func(kind byte, body []byte) []byte {
		return append([]byte{kind}, ssh.Marshal(struct{ Body []byte }{body})...)
	}
	for _, kind := range []byte{krlSerialList, krlSerialRange, krlSerialBitmap, krlKeyIDs} {
		f.Add(append(header, section(krlCertificates, append(make([]byte, 8), section(kind, make([]byte, 16))...))...), uint64(7))
	}
	cert := ssh.Certificate{Key: newKey(), SignatureKey: newKey()}
	f.Fuzz(func(_ *testing.T, data []byte, serial uint64) {
		if r := (revocations{keys: map[string]bool{}}); r.readKRL(data) {
			cert.Serial = serial
			r.has(&cert) // must not panic
		}
	})
}
