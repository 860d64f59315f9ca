package adopt

import (
	"cmp"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	gliderssh "github.com/gliderlabs/ssh"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/inventory/importer"
	"fleetmcp/sshauth/dial"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A server takes any key and the password "secret", and forwards to anywhere.
type server struct {
	address, port, key  string
	connections, logins atomic.Int32
}

func serve(t *testing.T) *server {
	_, private, _ := ed25519.GenerateKey(nil)
	signer, listener := must(ssh.NewSignerFromKey(private)), must(net.Listen("tcp", "127.0.0.1:0"))
	s := &server{address: listener.Addr().String(), key: strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey())))}
	_, s.port, _ = net.SplitHostPort(s.address)
	daemon := &gliderssh.Server{
		HostSigners:                 []gliderssh.Signer{signer},
		ConnCallback:                func(_ gliderssh.Context, c net.Conn) net.Conn { s.connections.Add(1); return c },
		PasswordHandler:             func(_ gliderssh.Context, password string) bool { s.logins.Add(1); return password == "secret" },
		PublicKeyHandler:            func(gliderssh.Context, gliderssh.PublicKey) bool { s.logins.Add(1); return true },
		LocalPortForwardingCallback: func(gliderssh.Context, string, uint32) bool { return true },
		ChannelHandlers:             map[string]gliderssh.ChannelHandler{"direct-tcpip": gliderssh.DirectTCPIPHandler},
	}
	go func() { _ = daemon.Serve(listener) }()
	t.Cleanup(func() { _ = daemon.Close() })
	return s
}

// A machine is a gateway's, with a user's files on it.
type machine struct {
	*testing.T
	dir string
}

func newMachine(t *testing.T) machine {
	m := machine{t, t.TempDir()}
	m.write("known_hosts", "")
	return m
}

func (m machine) write(name, content string) string {
	path := filepath.Join(m.dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		m.Fatal(err)
	}
	return path
}

func (m machine) hostsFile() string {
	content, _ := os.ReadFile(filepath.Join(m.dir, "hosts.toml"))
	return string(content)
}

func (m machine) try(text string, req Request) (*Report, error) {
	req.Source = importer.Source{Data: []byte(text), SSHConfig: cmp.Or(req.SSHConfig, os.DevNull)}
	req.Dirs, req.KnownHosts = must(state.Locate(m.dir)), filepath.Join(m.dir, "known_hosts")
	return Run(m.Context(), req)
}

// adopt checks what becomes of each entry, written as "NAME: CHANGE, ORIGIN".
func (m machine) adopt(text string, req Request, want ...string) *Report {
	m.Helper()
	report, err := m.try(text, req)
	if err != nil {
		m.Fatal(err)
	}
	var got []string
	for _, e := range report.Entries {
		got = append(got, fmt.Sprintf("%s: %s, %s", e.Name, e.Change, e.HostKey))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		m.Fatalf("got %q, want %q", got, want)
	}
	return report
}

// logIn connects to every host as the gateway would.
func (m machine) logIn() {
	m.Helper()
	file := must(inventory.Load(filepath.Join(m.dir, "hosts.toml")))
	var jumps dial.Jumps
	defer jumps.Close()
	for _, h := range file.Hosts {
		target := must(dial.TargetOf(m.Context(), &h.Login))
		target.Jump = must(jumps.Open(m.Context(), h.Jump, file.Jumps))
		if _, err := target.Dial(m.Context()); err != nil {
			m.Errorf("%s: %v", h.Name, err)
		}
	}
}

func passwordList(name string, s *server) string {
	return fmt.Sprintf(`[{"name":%q, "ip":%q, "username":"ops", "password":"secret"}]`, name, s.address)
}

func TestAHostIsTrustedOnlyOnRequestAndGetsNoPasswordBefore(t *testing.T) {
	m, s := newMachine(t), serve(t)
	const mine = "# mine\r\n[hosts.own] # too\r\nvia = \"local\""
	m.write("hosts.toml", mine)
	list := passwordList("db.lan", s)
	if m.adopt(list, Request{DryRun: true}, "db.lan: added, none"); m.hostsFile() != mine || len(must(os.ReadDir(m.dir))) != 2 {
		t.Fatal("a dry run wrote something")
	}
	if m.adopt(list, Request{}, "db.lan: added, none"); s.connections.Load() > 0 {
		t.Error("the host was contacted unasked")
	}
	if m.adopt(list, Request{AcceptNew: true}, "db.lan: key added, accepted"); s.logins.Load() > 0 {
		t.Error("the host was offered a login")
	}
	written := m.hostsFile()
	m.adopt(list, Request{AcceptNew: true}, "db.lan: unchanged, hosts.toml")
	if m.hostsFile() != written || !strings.HasPrefix(written, mine) || !strings.Contains(written, s.key) ||
		strings.Contains(written, "secret") || strings.Count(written, "\n") != strings.Count(written, "\r\n") {
		t.Errorf("hosts.toml is %q", m.hostsFile())
	}
	if mode := must(os.Stat(filepath.Join(m.dir, "passwords", "db.lan"))).Mode(); mode != 0o600 {
		t.Errorf("the password's mode is %v", mode)
	}
	m.write("hosts.toml", strings.TrimPrefix(written, mine))
	m.logIn()
}

func TestKeysOnRecord(t *testing.T) {
	s, other := serve(t), serve(t)
	name := "[127.0.0.1]:" + s.port
	for _, c := range []struct{ known, origin, want string }{
		{knownhosts.HashHostname(name) + " " + s.key, "known_hosts", s.key},
		{name + " " + other.key, "known_hosts", other.key}, // a changed key is not for --accept-new to replace
		{"@cert-authority 127.0.0.* " + other.key, "authority", "known_hosts = "},
		{name + " " + s.key + "\n@revoked * " + s.key, "none", "revoked"},
	} {
		m := newMachine(t)
		m.write("known_hosts", c.known)
		report := m.adopt(passwordList("db", s), Request{AcceptNew: true}, "db: added, "+c.origin)
		if got := m.hostsFile() + report.Entries[0].Error; !strings.Contains(got, c.want) || c.want != s.key && strings.Contains(got, s.key) {
			t.Errorf("with %q got %s", c.known, got)
		}
	}
}

func TestKeysAreFetchedThroughOneConnectionToEachJumpHost(t *testing.T) {
	m, outer, inner, s := newMachine(t), serve(t), serve(t), serve(t)
	_, private, _ := ed25519.GenerateKey(nil)
	key := m.write("key", string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(private, "")))))
	req := Request{Labels: inventory.Labels{"dc": {"eu"}}}
	req.SSHConfig = m.write("config", fmt.Sprintf("Host outer\nPort %s\nHost inner\nPort %s\nProxyJump outer\n"+
		"Host w*\nPort %s\nProxyJump inner\nHost *\nHostName 127.0.0.1\nIdentityFile %s\n", outer.port, inner.port, s.port, key))
	m.adopt("[web]\nw1", req, "inner: added, none", "outer: added, none", "w1: added, none")
	req.AcceptNew = true
	report := m.adopt("[web]\nw[1:3]", req,
		"inner: key added, accepted", "outer: key added, accepted", "w1: key added, accepted", "w2: added, accepted", "w3: added, accepted")
	if got := report.Entries[4].Labels; got != "dc=eu,group=web" || outer.logins.Load() != 1 || inner.logins.Load() != 1 {
		t.Errorf("labels %s, and %d and %d logins", got, outer.logins.Load(), inner.logins.Load())
	}
	m.logIn()
}

func TestAContradictionChangesNothing(t *testing.T) {
	m := newMachine(t)
	const first = "a ansible_user=u ansible_password=secret"
	m.adopt("[web]\n"+first, Request{}, "a: added, none")
	before := m.hostsFile()
	for text, want := range map[string]string{
		"[web]\na ansible_user=v": "the login u@a:22 and not v@a:22",
		first:                     `the label group = ["web"] and not []`,
		"[web]\n" + first + "2":   "another password",
	} {
		_, err := m.try("A-new ansible_password=x\n"+text, Request{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if m.hostsFile() != before || len(must(os.ReadDir(filepath.Join(m.dir, "passwords")))) != 1 {
		t.Errorf("something was written:\n%s", m.hostsFile())
	}
}

func TestImportsAtOnceLoseNoHostAndNoPassword(t *testing.T) {
	m := newMachine(t)
	must(0, os.Mkdir(filepath.Join(m.dir, "passwords"), 0o700))
	taken := m.write("passwords/h0", "of another entry")
	var imports sync.WaitGroup
	for i := range 8 {
		imports.Go(func() { must(m.try(fmt.Sprintf(`[{"ip":"h%d", "username":"u", "password":"h%[1]d"}]`, i), Request{})) })
	}
	imports.Wait()
	hosts := must(inventory.Load(filepath.Join(m.dir, "hosts.toml"))).Hosts
	for _, h := range hosts {
		if got := must(dial.TargetOf(t.Context(), &h.Login)).Password; got != h.Name {
			t.Errorf("%s has the password %q", h.Name, got)
		}
	}
	if len(hosts) != 8 || string(must(os.ReadFile(taken))) != "of another entry" {
		t.Errorf("got %v", inventory.Names(hosts))
	}
}
