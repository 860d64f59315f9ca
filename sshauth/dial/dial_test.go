package dial

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

func briefly(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestSubsystemThroughAJumpHost(t *testing.T) {
	jumpKey, hostKey := newKey(), newKey()
	target := pinning(serve(t, serverConfig(hostKey)), hostKey)
	target.Jump = connect(t, pinning(serve(t, serverConfig(jumpKey)), jumpKey))
	conn := connect(t, target)

	if cipher := conn.Conn.(ssh.AlgorithmsConnMetadata).Algorithms().Write.Cipher; cipher != ssh.CipherAES128GCM {
		t.Errorf("cipher = %s", cipher)
	}
	ctx, cancel := context.WithCancel(t.Context())
	stream := must(Subsystem(ctx, conn, "echo"))
	cancel() // the stream outlives the context that opened it
	must(stream.Write([]byte("hello")))
	if got := string(must(io.ReadAll(io.LimitReader(stream, 5)))); got != "hello" {
		t.Errorf("echo = %q", got)
	}
	if _, err := Subsystem(t.Context(), conn, "other"); !errors.Is(err, ErrNoSubsystem) {
		t.Errorf("unknown subsystem: %v", err)
	}
}

func TestContextBoundsASilentServer(t *testing.T) {
	silent := listen(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	if _, err := pinning(silent, newKey()).Dial(briefly(t)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("handshake: %v", err)
	}
	key := newKey()
	conn := connect(t, pinning(serveDeaf(t, key), key))
	if _, err := Subsystem(briefly(t), conn, "echo"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("channel: %v", err)
	}
}

func TestKeepAliveClosesOnlyADeadConnection(t *testing.T) {
	key := newKey()
	live := connect(t, pinning(serve(t, serverConfig(key)), key))
	go KeepAlive(live, time.Millisecond, time.Minute)
	KeepAlive(connect(t, pinning(serveDeaf(t, key), key)), time.Millisecond, 50*time.Millisecond) // returns once closed
	if _, err := Subsystem(t.Context(), live, "echo"); err != nil {
		t.Errorf("the live connection: %v", err)
	}
}

func TestPassword(t *testing.T) {
	key := newKey()
	target := pinning(serve(t, serverConfig(key)), key)
	target.Signers, target.Password = nil, "open sesame"
	connect(t, target)
	target.Password = "open barley"
	if _, err := target.Dial(t.Context()); !errors.Is(err, ErrLoginRefused) {
		t.Errorf("wrong password: %v", err)
	}
}

func TestAgent(t *testing.T) {
	keyring := agent.NewKeyring()
	_, private, _ := ed25519.GenerateKey(nil)
	if err := keyring.Add(agent.AddedKey{PrivateKey: private}); err != nil {
		t.Fatal(err)
	}
	socket := filepath.Join(t.TempDir(), "agent")
	listener := must(net.Listen("unix", socket))
	defer listener.Close()
	go func() { _ = agent.ServeAgent(keyring, must(listener.Accept())) }()

	key := newKey()
	target := pinning(serve(t, serverConfig(key)), key)
	target.Signers = must(OpenAgent(t.Context(), socket))
	connect(t, target)
}

func TestSHA1IsNeverUsed(t *testing.T) {
	key := newKey()
	rsaKey := must(ssh.NewSignerFromKey(must(rsa.GenerateKey(rand.Reader, 2048))))
	for name, restrict := range map[string]func(*ssh.ServerConfig){
		"":             func(*ssh.ServerConfig) {},
		"key exchange": func(c *ssh.ServerConfig) { c.KeyExchanges = []string{ssh.InsecureKeyExchangeDH14SHA1} },
		"signature":    func(c *ssh.ServerConfig) { c.PublicKeyAuthAlgorithms = []string{ssh.KeyAlgoRSA} },
		"MAC": func(c *ssh.ServerConfig) {
			c.Ciphers, c.MACs = []string{ssh.CipherAES128CTR}, []string{ssh.HMACSHA1}
		},
	} {
		config := serverConfig(key)
		restrict(config)
		target := pinning(serve(t, config), key)
		target.Signers = []ssh.Signer{rsaKey}
		conn, err := target.Dial(t.Context())
		if err == nil {
			conn.Close()
		}
		if (err == nil) != (name == "") {
			t.Errorf("a server that insists on SHA-1 for %q: %v", name, err)
		}
	}
}
