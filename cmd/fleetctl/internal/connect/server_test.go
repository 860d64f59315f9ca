package connect

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	gliderssh "github.com/gliderlabs/ssh"
	"golang.org/x/crypto/ssh"

	"fleetmcp/tools/mcpserve/mcptest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A home is a user's folder, with none of the real user's settings in force.
type home struct {
	*testing.T
	dir string
}

func newHome(t *testing.T) home {
	t.Helper()
	h := home{t, t.TempDir()}
	for _, name := range []string{"GATEWAY", "HTTP_URL", "IDENTITY", "KNOWN_HOSTS", "SSH_CONFIG", "TOKEN", "TLS_PIN"} {
		t.Setenv("FLEET_"+name, "")
	}
	t.Setenv("SSH_AUTH_SOCK", "")
	t.Setenv("HOME", h.dir)
	t.Setenv("XDG_CONFIG_HOME", h.dir)
	return h
}

// write makes a file, in which HOME stands for the folder, and returns its path.
func (h home) write(name, content string) string {
	h.Helper()
	path := filepath.Join(h.dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(strings.ReplaceAll(content, "HOME/", h.dir+"/")), 0o600)); err != nil {
		h.Fatal(err)
	}
	return path
}

// key writes a new private key.
func (h home) key(name, passphrase string) (ed25519.PrivateKey, ssh.Signer) {
	_, private, _ := ed25519.GenerateKey(nil)
	block := must(ssh.MarshalPrivateKey(private, ""))
	if passphrase != "" {
		block = must(ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte(passphrase)))
	}
	h.write(name, string(pem.EncodeToMemory(block)))
	return private, must(ssh.NewSignerFromKey(private))
}

// A server serves MCP to the keys that it knows by name, and is a jump host.
type server struct {
	port     string
	hostKey  ssh.Signer
	forwards atomic.Int32
}

func (h home) serve(users map[string]ssh.PublicKey, moreHostKeys ...gliderssh.Signer) *server {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s := &server{port: fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)}
	_, s.hostKey = h.key("host-key", "")
	nameOf := func(key ssh.PublicKey) string {
		for name, known := range users {
			if gliderssh.KeysEqual(key, known) {
				return name
			}
		}
		return ""
	}
	inner := &gliderssh.Server{
		HostSigners:      append([]gliderssh.Signer{s.hostKey}, moreHostKeys...),
		PublicKeyHandler: func(_ gliderssh.Context, key gliderssh.PublicKey) bool { return nameOf(key) != "" },
		SubsystemHandlers: map[string]gliderssh.SubsystemHandler{"mcp": func(session gliderssh.Session) {
			_ = mcptest.New().Server.ServeStream(session.Context(), nameOf(session.PublicKey()), session, session)
		}},
		ChannelHandlers: map[string]gliderssh.ChannelHandler{"session": gliderssh.DefaultSessionHandler, "direct-tcpip": gliderssh.DirectTCPIPHandler},
		LocalPortForwardingCallback: func(_ gliderssh.Context, host string, _ uint32) bool {
			s.forwards.Add(1)
			return host == "127.0.0.1"
		},
	}
	go inner.Serve(listener) //nolint:errcheck // it ends when it is closed
	h.Cleanup(func() { inner.Close() })
	return s
}

func (s *server) knownAs(key ssh.Signer) string {
	return "[127.0.0.1]:" + s.port + " " + string(ssh.MarshalAuthorizedKey(key.PublicKey()))
}

// config writes an ssh_config in which gw is the server, after the given lines.
func (h home) config(s *server, lines string) Settings {
	return Settings{Gateway: "gw", SSHConfig: h.write("config", lines+`
Host gw
  Port `+s.port+`
Host *
  HostName 127.0.0.1
  IdentityFile HOME/id
  UserKnownHostsFile HOME/known_hosts
  GlobalKnownHostsFile none
`)}
}

// whoami logs in and returns the name by which the server knows the key.
func (h home) whoami(s Settings, p Person) (string, error) {
	session, err := Open(h.Context(), s, p, io.Discard)
	if err != nil {
		return "", err
	}
	defer session.Close()
	result, err := session.Call(h.Context(), "echo", nil)
	return mcptest.Message(result.JSON).At("user"), err
}

func (h home) wantUser(s Settings, p Person, want string) {
	h.Helper()
	if got, err := h.whoami(s, p); got != want || err != nil {
		h.Errorf("logged in as %q (%v), want %s", got, err, want)
	}
}

func (h home) wantError(s Settings, p Person, want string) {
	h.Helper()
	if got, err := h.whoami(s, p); err == nil || !strings.Contains(err.Error(), want) {
		h.Errorf("logged in as %q (%v), want an error with %q", got, err, want)
	}
}

// A typist gives prepared answers, and counts the questions.
type typist struct {
	yes     bool
	secrets []string
	asked   int
}

func (p *typist) Confirm(context.Context, string) bool {
	p.asked++
	return p.yes
}

func (p *typist) Secret(context.Context, string) ([]byte, error) {
	p.asked++
	return []byte(p.secrets[p.asked-1]), nil
}
