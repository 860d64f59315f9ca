package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() ssh.Signer { return sshauth.KeyFromSeed([]byte(rand.Text() + rand.Text())[:32]).Signer }

// fixture is a server with the subsystems "whoami", "wait" and "panic".
type fixture struct {
	*testing.T
	*Server
	address  string
	auditDir string
	stop     func()
	known    sync.Map      // of sshauth.Identity or error, by fingerprint
	ended    chan struct{} // takes a value when a "wait" has ended
}

func start(t *testing.T, adjust ...func(*Server)) *fixture {
	t.Parallel()
	f := &fixture{T: t, auditDir: t.TempDir(), ended: make(chan struct{}, 2*maxChannels)}
	f.Server = &Server{HostKey: newKey(), Audit: audit.New(audit.Options{Dir: f.auditDir}), Identify: f.identify, Subsystem: f.subsystem}
	must(0, f.Audit.Open())
	for _, change := range adjust {
		change(f.Server)
	}
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	f.address = l.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- f.Serve(ctx, l) }()
	f.stop = sync.OnceFunc(func() {
		cancel()
		must(0, errors.Join(<-served, f.Audit.Close()))
	})
	t.Cleanup(f.stop)
	return f
}

func (f *fixture) identify(_ ssh.ConnMetadata, key ssh.PublicKey) (sshauth.Identity, error) {
	switch known, _ := f.known.Load(sshauth.Fingerprint(key)); known := known.(type) {
	case sshauth.Identity:
		return known, nil
	case error:
		return sshauth.Identity{}, known
	}
	return sshauth.Identity{}, sshauth.ErrUnknownKey
}

func (f *fixture) subsystem(peer *Peer, name string) (Handler, error) {
	handler := func(ctx context.Context, channel ssh.Channel) error {
		fmt.Fprint(channel, peer.User)
		switch name {
		case "wait":
			<-ctx.Done()
			f.ended <- struct{}{}
		case "panic":
			panic("on purpose")
		}
		return nil
	}
	if !slices.Contains([]string{"whoami", "wait", "panic"}, name) {
		return handler, errors.New("no such subsystem") // the error must count, not the handler
	}
	return handler, nil
}

func (f *fixture) set(key ssh.Signer, identityOrError any) ssh.Signer {
	f.known.Store(sshauth.Fingerprint(key.PublicKey()), identityOrError)
	return key
}

func (f *fixture) user(name string) ssh.Signer { return f.set(newKey(), sshauth.Identity{User: name}) }

func (f *fixture) config(auth ...ssh.AuthMethod) *ssh.ClientConfig {
	return &ssh.ClientConfig{User: "admin", Auth: auth, HostKeyCallback: ssh.FixedHostKey(f.HostKey.PublicKey())}
}

func (f *fixture) login(keys ...ssh.Signer) *ssh.Client {
	client := must(ssh.Dial("tcp", f.address, f.config(ssh.PublicKeys(keys...))))
	f.Cleanup(func() { client.Close() })
	return client
}

func open(client *ssh.Client, subsystem string) (ssh.Channel, error) {
	channel, requests, err := client.OpenChannel("session", nil)
	if err != nil {
		return nil, err
	}
	go ssh.DiscardRequests(requests)
	_, err = channel.SendRequest("subsystem", true, ssh.Marshal(struct{ Name string }{subsystem}))
	return channel, err
}

func whoami(client *ssh.Client) string { return string(must(io.ReadAll(must(open(client, "whoami"))))) }

func (f *fixture) awaitAudit(event audit.Event, text string) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if lines, _, _ := audit.Tail(f.auditDir, 1, func(l *audit.Line) bool { return l.Event == event && strings.Contains(l.Text, text) }); lines != nil {
			return
		}
	}
	f.Fatalf("no %s line has %q", event, text)
}

func TestStrangersGetNothing(t *testing.T) {
	f := start(t)
	unknown, revoked := newKey(), f.set(newKey(), errors.New("the key is revoked"))
	for _, c := range []struct {
		auth    []ssh.AuthMethod
		audited string
	}{
		{nil, "no key was offered"},
		{[]ssh.AuthMethod{ssh.Password("")}, "no key was offered"},
		{[]ssh.AuthMethod{ssh.PublicKeys(unknown)}, sshauth.Fingerprint(unknown.PublicKey())},
		{[]ssh.AuthMethod{ssh.PublicKeys(revoked, unknown)}, "the key is revoked"},
		{[]ssh.AuthMethod{ssh.PublicKeys(impostor{f.user("admin").PublicKey(), unknown, false})}, "offered, but did not sign"},
	} {
		if _, err := ssh.Dial("tcp", f.address, f.config(c.auth...)); err == nil {
			t.Fatalf("logged in, where the log should say %q", c.audited)
		}
		f.awaitAudit(audit.LoginRefused, c.audited)
	}
}

// impostor offers a public key that is not its own.
type impostor struct {
	offered ssh.PublicKey
	own     ssh.Signer
	// giveUp sends a signature of no known format, after which the client may try its next key.
	giveUp bool
}

func (i impostor) PublicKey() ssh.PublicKey { return i.offered }

func (i impostor) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	if i.giveUp {
		return &ssh.Signature{Format: "none"}, nil
	}
	return i.own.Sign(random, data)
}

func TestTheKeyThatSignsIsTheUser(t *testing.T) {
	f := start(t)
	viewer, admin := f.user("viewer"), f.user("admin")
	offer := func(key ssh.Signer) ssh.Signer { return impostor{offered: key.PublicKey(), giveUp: true} }
	for _, keys := range [][]ssh.Signer{{offer(admin), viewer}, {offer(viewer), offer(admin), viewer}} {
		if user := whoami(f.login(keys...)); user != "viewer" {
			t.Errorf("logged in as %q", user)
		}
	}
	f.awaitAudit(audit.Login, sshauth.Fingerprint(viewer.PublicKey()))
}

func TestOnlySubsystemsAreServed(t *testing.T) {
	f := start(t)
	client := f.login(f.user("alice"))
	session := must(client.NewSession())
	if session.RequestPty("xterm", 24, 80, nil) == nil || session.Setenv("A", "b") == nil {
		t.Error("a terminal or an environment was accepted")
	}
	out, err := session.CombinedOutput("id")
	if exit, ok := errors.AsType[*ssh.ExitError](err); !ok || exit.ExitStatus() != 1 || !strings.Contains(string(out), "runs no shell") {
		t.Errorf("exec gave %q, %v", out, err)
	}
	if out := must(io.ReadAll(must(open(client, "sftp")))); len(out) > 0 {
		t.Errorf("a refused subsystem ran: %q", out)
	}
	f.awaitAudit(audit.Refused, "no such subsystem")
	if _, err := client.Dial("tcp", f.address); err == nil {
		t.Error("a port was forwarded")
	}
	if _, err := client.Listen("tcp", "127.0.0.1:0"); err == nil {
		t.Error("a port was opened")
	}
	if whoami(client) != "alice" {
		t.Error("the connection did not survive")
	}
}

func TestAPanicEndsOneConnection(t *testing.T) {
	f := start(t)
	bystander, client := f.login(f.user("bob")), f.login(f.user("alice"))
	_, _ = open(client, "panic")
	_ = client.Wait()
	if whoami(bystander) != "bob" {
		t.Error("the other connection suffered")
	}
}

func TestAHandlerEndsWithItsChannelOrConnection(t *testing.T) {
	f := start(t)
	client := f.login(f.user("alice"))
	var channels []ssh.Channel
	for range maxChannels {
		channels = append(channels, must(open(client, "wait")))
	}
	if _, err := open(client, "wait"); err == nil || !strings.Contains(err.Error(), "may have 64 channels") {
		t.Errorf("one channel too many: %v", err)
	}
	channels[0].Close()
	<-f.ended
	client.Close()
	for range maxChannels - 1 {
		<-f.ended
	}
}

func TestRecheckCutsOffOnlyThoseWhoChanged(t *testing.T) {
	f := start(t)
	removed, renamed := f.user("alice"), f.user("bob")
	first, second, kept := f.login(removed), f.login(renamed), f.login(f.user("carol"))
	must(open(first, "wait"))
	f.set(removed, sshauth.ErrUnknownKey)
	f.set(renamed, sshauth.Identity{User: "admin"})
	f.Recheck()
	_, _ = first.Wait(), second.Wait()
	<-f.ended
	f.awaitAudit(audit.Logout, "alice")
	if whoami(kept) != "carol" {
		t.Error("carol was cut off")
	}
}

func TestAConnectionEndsWhenItsKeyExpires(t *testing.T) {
	f := start(t)
	key := f.set(newKey(), sshauth.Identity{User: "alice", Expires: time.Now().Add(200 * time.Millisecond)})
	if client, err := ssh.Dial("tcp", f.address, f.config(ssh.PublicKeys(key))); err == nil { // a slow login is cut off too
		_ = client.Wait()
	}
	f.awaitAudit(audit.Logout, "expired")
}

// silent connects and waits for the greeting, which a connection without a place never gets.
func (f *fixture) silent() (conn net.Conn, greeted bool) {
	conn = must(net.Dial("tcp", f.address))
	f.Cleanup(func() { conn.Close() })
	_, err := conn.Read(make([]byte, 1))
	return conn, err == nil
}

func TestASilentClientIsDropped(t *testing.T) {
	f := start(t, func(s *Server) { s.LoginGrace = 100 * time.Millisecond })
	conn, _ := f.silent()
	must(io.ReadAll(conn))
}

func TestHandshakesAreCappedAndEndWithTheServer(t *testing.T) {
	f := start(t, func(s *Server) { s.LoginGrace = time.Hour })
	client := f.login(f.user("alice"))
	var last net.Conn
	for i := range maxHandshakesPerAddress + 1 {
		conn, greeted := f.silent()
		if greeted != (i < maxHandshakesPerAddress) {
			t.Fatalf("connection %d was greeted: %v", i+1, greeted)
		} else if greeted {
			last = conn
		}
	}
	if whoami(client) != "alice" {
		t.Error("a user who was logged in suffered")
	}
	f.stop()
	must(io.ReadAll(last))
	_ = client.Wait()
}

func TestSlowLoginsGiveWay(t *testing.T) {
	from := func(address string) *login {
		conn, _ := net.Pipe()
		return &login{transport: conn, began: time.Now(), network: networkOf(net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(address), 1)))}
	}
	s := new(Server)
	for i := range maxHandshakesPerAddress + 1 {
		if s.seat(from(fmt.Sprintf("2001:db8::%x", i)), time.Hour) != (i < maxHandshakesPerAddress) {
			t.Fatalf("login %d of one /64", i+1)
		}
	}
	for i := 0; len(s.pending) < maxHandshakes; i++ {
		s.seat(from(fmt.Sprintf("192.0.2.%d", i%200)), time.Hour)
	}
	oldest := s.pending[0]
	if s.seat(from("127.0.0.1"), time.Hour) || !s.seat(from("127.0.0.1"), 0) || len(s.pending) != maxHandshakes {
		t.Fatal("a newcomer gets a slow login's place, and no other")
	}
	if _, err := oldest.transport.Read(make([]byte, 1)); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the oldest was not closed: %v", err)
	}
}

func TestSHA1IsNotOffered(t *testing.T) {
	f := start(t)
	for _, weak := range []ssh.Config{
		{KeyExchanges: []string{ssh.InsecureKeyExchangeDH14SHA1}},
		{Ciphers: []string{ssh.CipherAES128CTR}, MACs: []string{ssh.HMACSHA1}},
	} {
		config := f.config(ssh.PublicKeys(f.user("alice")))
		config.Config = weak
		if _, err := ssh.Dial("tcp", f.address, config); err == nil || !strings.Contains(err.Error(), "no common algorithm") {
			t.Errorf("%+v: got %v", weak, err)
		}
	}
}

func TestJumpingNeedsAKeyThatMay(t *testing.T) {
	f := start(t, func(s *Server) {
		s.Forward = func(context.Context, *Peer, string, uint32) (net.Conn, error) {
			near, far := net.Pipe()
			go func() {
				fmt.Fprint(far, "hello")
				far.Close()
			}()
			return near, nil
		}
	})
	if _, err := f.login(f.user("restricted")).Dial("tcp", "web-1:2201"); err == nil {
		t.Error("a restricted key jumped")
	}
	conn := must(f.login(f.set(newKey(), sshauth.Identity{User: "alice", Forward: true})).Dial("tcp", "web-1:2201"))
	if got := string(must(io.ReadAll(conn))); got != "hello" {
		t.Errorf("got %q", got)
	}
	f.awaitAudit(audit.Forward, "web-1:2201")
}
