package connect

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// withAlice starts a server whose key is on record, and which lets in the key HOME/id.
func withAlice(t *testing.T) (home, *server) {
	t.Helper()
	h := newHome(t)
	_, alice := h.key("id", "")
	s := h.serve(map[string]ssh.PublicKey{"alice": alice.PublicKey()})
	h.write("known_hosts", s.knownAs(s.hostKey))
	return h, s
}

func TestConfigurationIsReadAsSSHReadsIt(t *testing.T) {
	h, s := withAlice(t)
	h.write("John Doe/hosts", s.knownAs(s.hostKey))
	h.write("conf.d/10-fleet", "Host prod\r\n  HostName=127.0.0.1\r\n  UserKnownHostsFile HOME/absent \"HOME/John Doe/hosts\"\r\n")
	if err := os.Rename(filepath.Join(h.dir, "id"), filepath.Join(h.dir, "prod-"+s.port)); err != nil {
		t.Fatal(err)
	}
	config := h.write("config", "Include HOME/conf.d/*\nMatch final all\n  Port "+s.port+"\n  IdentityFile ~/%n-%p\n")
	h.wantUser(Settings{Gateway: "prod", SSHConfig: config}, nil, "alice")
	h.wantError(Settings{Gateway: "prod", SSHConfig: h.write("broken", "Prot 1\n")}, nil, "broken: line 1")
}

func TestJumpHosts(t *testing.T) {
	for name, c := range map[string]struct {
		option string
		hops   int32
	}{
		"one":          {"ProxyJump hop", 1},
		"two":          {"ProxyJump hop,ops@hop2", 2},
		"ProxyCommand": {"ProxyCommand ssh -F HOME/config -W %h:%p hop", 1},
	} {
		t.Run(name, func(t *testing.T) {
			h, s := withAlice(t)
			h.wantUser(h.config(s, "Host gw\n"+c.option+"\nHost hop*\nPort "+s.port), nil, "alice")
			if got := s.forwards.Load(); got != c.hops {
				t.Errorf("went through %d jump hosts, want %d", got, c.hops)
			}
		})
	}
}

func TestAgent(t *testing.T) {
	h := newHome(t)
	held, alice := h.key("locked", "sesame")
	_, bob := h.key("bob", "")
	s := h.serve(map[string]ssh.PublicKey{"alice": alice.PublicKey(), "bob": bob.PublicKey()})
	h.write("known_hosts", s.knownAs(s.hostKey))
	keys := agent.NewKeyring()
	if err := keys.Add(agent.AddedKey{PrivateKey: held}); err != nil {
		t.Fatal(err)
	}
	socket := filepath.Join(h.dir, "agent")
	listener := must(net.Listen("unix", socket))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go agent.ServeAgent(keys, conn) //nolint:errcheck // it ends with the connection
		}
	}()

	h.wantUser(h.config(s, "IdentityAgent HOME/agent"), nil, "alice")
	t.Setenv("SSH_AUTH_SOCK", socket)
	h.wantUser(h.config(s, ""), nil, "alice")
	h.wantError(h.config(s, "IdentityAgent none"), nil, "there was no key to offer")
	h.wantError(h.config(s, "IdentitiesOnly yes"), nil, "there was no key to offer")
	h.wantUser(h.config(s, "IdentitiesOnly yes\nIdentityFile HOME/locked"), nil, "alice") // with no passphrase

	chosen := h.config(s, "")
	chosen.Identity = filepath.Join(h.dir, "bob")
	h.wantUser(chosen, nil, "bob") // never the agent's key, which may have other grants
	chosen.Identity += ".missing"
	h.wantError(chosen, nil, "bob.missing")
}

func TestEncryptedKey(t *testing.T) {
	h := newHome(t)
	_, alice := h.key("id", "sesame")
	h.key("unwanted", "other")
	s := h.serve(map[string]ssh.PublicKey{"alice": alice.PublicKey()})
	h.write("known_hosts", s.knownAs(s.hostKey))
	settings := h.config(s, "IdentityFile HOME/unwanted")

	clumsy := &typist{secrets: []string{"seasme", "sesame"}}
	if h.wantUser(settings, clumsy, "alice"); clumsy.asked != 2 {
		t.Errorf("asked %d times, want twice and only for the key that the server takes", clumsy.asked)
	}
	h.wantError(settings, nil, "id has a passphrase and there is no terminal")
}

func TestUserCertificate(t *testing.T) {
	h := newHome(t)
	_, key := h.key("id", "")
	_, authority := h.key("ca", "")
	cert := &ssh.Certificate{Key: key.PublicKey(), CertType: ssh.UserCert, ValidPrincipals: []string{"alice"}, ValidBefore: ssh.CertTimeInfinity}
	if err := cert.SignCert(rand.Reader, authority); err != nil {
		t.Fatal(err)
	}
	s := h.serve(map[string]ssh.PublicKey{"certified": cert})
	h.write("known_hosts", s.knownAs(s.hostKey))

	h.wantError(h.config(s, ""), nil, "login refused")
	h.write("elsewhere", string(ssh.MarshalAuthorizedKey(cert)))
	h.wantUser(h.config(s, "CertificateFile HOME/elsewhere"), nil, "certified")
	h.write("id-cert.pub", string(ssh.MarshalAuthorizedKey(cert)))
	h.wantUser(h.config(s, ""), nil, "certified")
}

func TestKnownHostsWithAnotherTypeOfKey(t *testing.T) {
	h := newHome(t)
	_, alice := h.key("id", "")
	second := must(ssh.NewSignerFromKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	s := h.serve(map[string]ssh.PublicKey{"alice": alice.PublicKey()}, second)
	h.write("known_hosts", s.knownAs(second))
	h.wantUser(h.config(s, "Host gw\nProxyJump hop\nHost hop\nPort "+s.port), nil, "alice")
}

func TestUnknownAndChangedHostKeys(t *testing.T) {
	h, s := withAlice(t)
	file := h.write("known_hosts", "# no end of line")
	h.wantError(h.config(s, ""), nil, strings.TrimSpace(s.knownAs(s.hostKey)))
	h.wantError(h.config(s, ""), &typist{yes: false}, "add this line")
	h.wantError(h.config(s, "StrictHostKeyChecking yes"), &typist{yes: true}, "add this line")
	h.wantUser(h.config(s, ""), &typist{yes: true}, "alice")
	if got := string(must(os.ReadFile(file))); got != "# no end of line\n"+s.knownAs(s.hostKey) {
		t.Errorf("known_hosts is %q", got)
	}

	h.write("known_hosts", "")
	h.wantUser(h.config(s, "StrictHostKeyChecking accept-new\nHashKnownHosts yes"), nil, "alice")
	h.wantUser(h.config(s, "StrictHostKeyChecking yes"), nil, "alice")
	if got := string(must(os.ReadFile(file))); !strings.HasPrefix(got, "|1|") {
		t.Errorf("known_hosts is %q", got)
	}

	_, impostor := h.key("impostor", "")
	h.write("known_hosts", s.knownAs(impostor))
	h.wantError(h.config(s, "StrictHostKeyChecking no"), &typist{yes: true}, "known_hosts:1")
}

func TestSilentServer(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	h := newHome(t)
	h.wantError(h.config(&server{port: port}, "ConnectTimeout 1"), nil, "no answer within 1s")
}

// A gateway's name may end up in a ProxyCommand, or among the arguments of ssh.
func TestNamesThatAreNotServers(t *testing.T) {
	h := newHome(t)
	for _, name := range []string{"-oProxyCommand=x", "a$(touch x)", "`x`@gw", "gw:ssh", "gw:99999", "ftp://gw/"} {
		h.wantError(Settings{Gateway: name, SSHConfig: "none"}, nil, "is not a")
	}
}
