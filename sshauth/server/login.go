package server

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	gliderssh "github.com/gliderlabs/ssh"
	"golang.org/x/crypto/ssh"

	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
)

// login is a connection on its way in.
type login struct {
	transport net.Conn
	timeout   *time.Timer
	// finish frees its place among the handshakes, and logs a refusal if there was no success.
	finish func()

	mu      sync.Mutex // guards refusal, which the end of the connection reads
	refusal *audit.Entry
}

type (
	loginKey struct{}
	peerKey  struct{}
)

var errNoKey = errors.New("no key was offered")

// beginLogin bounds unauthenticated connections in number and in time.
func (s *Server) beginLogin(ctx gliderssh.Context, conn net.Conn) net.Conn {
	address, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending >= maxHandshakes || s.handshakes[address] >= maxHandshakesPerAddress {
		return nil
	}
	s.pending++
	s.handshakes[address]++

	// A timer, since gliderlabs erases a deadline that is set here.
	l := &login{transport: conn, timeout: time.AfterFunc(handshakeTimeout, func() { conn.Close() })}
	l.finish = sync.OnceFunc(func() {
		l.timeout.Stop()
		if refusal := l.swapRefusal(nil); refusal != nil {
			s.Audit.RecordStranger(refusal)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pending--
		if s.handshakes[address]--; s.handshakes[address] == 0 {
			delete(s.handshakes, address)
		}
	})
	ctx.SetValue(loginKey{}, l)
	context.AfterFunc(ctx, l.finish)
	return withoutDeadlines{conn}
}

func (l *login) swapRefusal(next *audit.Entry) *audit.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	previous := l.refusal
	l.refusal = next
	return previous
}

func (l *login) refuse(fingerprint string, reason error) error {
	l.swapRefusal(&audit.Entry{
		Event: audit.LoginRefused, From: l.transport.RemoteAddr().String(), Key: fingerprint, Message: reason.Error(),
	})
	return reason
}

// withoutDeadlines saves the deadline that gliderlabs clears before every read and write.
type withoutDeadlines struct{ net.Conn }

func (withoutDeadlines) SetDeadline(time.Time) error { return nil }

func (s *Server) config(ctx gliderssh.Context) *ssh.ServerConfig {
	l := ctx.Value(loginKey{}).(*login)
	supported := ssh.SupportedAlgorithms()
	config := &ssh.ServerConfig{
		Config: ssh.Config{
			KeyExchanges: supported.KeyExchanges, Ciphers: supported.Ciphers,
			MACs: []string{ssh.HMACSHA256ETM, ssh.HMACSHA512ETM, ssh.HMACSHA256, ssh.HMACSHA512},
		},
		PublicKeyAuthAlgorithms: supported.PublicKeyAuths,
		MaxAuthTries:            maxAuthTries,
		// With its own callbacks unset, gliderlabs turns authentication off.
		NoClientAuthCallback: func(ssh.ConnMetadata) (*ssh.Permissions, error) { return nil, l.refuse("", errNoKey) },
		// Each key gets its own Permissions, and the connection keeps those of the
		// key that signed. A key that was only offered leaves nothing behind.
		PublicKeyCallback: func(conn ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			if _, err := s.Identify(conn, key); err != nil {
				return nil, l.refuse(sshauth.Fingerprint(key), err)
			}
			return new(ssh.Permissions), nil
		},
		VerifiedPublicKeyCallback: func(conn ssh.ConnMetadata, key ssh.PublicKey, _ *ssh.Permissions, _ string) (*ssh.Permissions, error) {
			peer := &Peer{Key: key, Since: time.Now(), metadata: conn, transport: l.transport}
			if err := s.admit(ctx, peer); err != nil {
				return nil, l.refuse(sshauth.Fingerprint(key), err)
			}
			l.swapRefusal(nil)
			l.finish()
			return &ssh.Permissions{ExtraData: map[any]any{peerKey{}: peer}}, nil
		},
	}
	if s.Certificate != nil {
		if cert := s.Certificate(); cert != nil {
			if signer, err := ssh.NewCertSigner(cert, s.HostKey); err == nil {
				config.AddHostKey(signer)
			}
		}
	}
	return config
}

// admit identifies a key that has signed, and keeps the peer until its
// connection ends. Both happen under the lock, so that a Recheck misses nobody.
func (s *Server) admit(ctx context.Context, peer *Peer) (err error) {
	s.mu.Lock()
	if peer.Identity, err = s.Identify(peer.metadata, peer.Key); err == nil {
		s.peers[peer] = struct{}{}
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	s.Audit.Record(peer.auditEntry(audit.Login))

	if !peer.Expires.IsZero() {
		expiry := time.AfterFunc(time.Until(peer.Expires), func() { s.cutOff(peer, "the certificate has expired") })
		context.AfterFunc(ctx, func() { expiry.Stop() })
	}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.peers, peer)
	})
	return nil
}
