package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	gliderssh "github.com/gliderlabs/ssh"
	"golang.org/x/crypto/ssh"

	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/rawio"
)

// login is a connection on its way in.
type login struct {
	transport net.Conn
	network   netip.Prefix
	began     time.Time
	// finish frees its place among the handshakes, and logs a refusal if there was no success.
	finish func()

	mu      sync.Mutex // guards the two below, which the end of the connection reads
	key     string
	refusal error
}

type (
	loginKey struct{}
	peerKey  struct{}
)

var (
	errNoKey    = errors.New("no key was offered")
	errUnsigned = errors.New("the key was offered, but did not sign")
)

// beginLogin bounds unauthenticated connections in number and in time.
func (s *Server) beginLogin(ctx gliderssh.Context, conn net.Conn) net.Conn {
	grace := cmp.Or(s.LoginGrace, defaultLoginGrace)
	l := &login{transport: conn, network: networkOf(conn.RemoteAddr()), began: time.Now()}
	if !s.seat(l, grace/12) {
		return nil
	}
	hangUp := func() { conn.Close() }
	timeout := time.AfterFunc(grace, hangUp) // gliderlabs would erase a deadline that is set here
	l.finish = sync.OnceFunc(func() {
		timeout.Stop()
		s.mu.Lock()
		s.unseat(l)
		s.mu.Unlock()
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.refusal != nil {
			s.Audit.RecordStranger(&audit.Entry{
				Event: audit.LoginRefused, From: conn.RemoteAddr().String(), Key: l.key, Message: l.refusal.Error(),
			})
		}
	})
	ctx.SetValue(loginKey{}, l)
	forget := context.AfterFunc(s.life, hangUp)
	context.AfterFunc(ctx, func() {
		forget()
		l.finish()
	})
	return withoutDeadlines{rawio.Conn(conn)}
}

// networkOf returns the addresses that count as one: with IPv6, anyone has a whole /64.
func networkOf(remote net.Addr) netip.Prefix {
	source, _ := netip.ParseAddrPort(remote.String())
	address := source.Addr().Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64))
	return network
}

// seat finds a login a place, if need be that of one which has taken longer than slow.
func (s *Server) seat(l *login, slow time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	var oldest *login
	neighbours := 0
	for _, other := range s.pending {
		if other.network == l.network {
			oldest = cmp.Or(oldest, other)
			neighbours++
		}
	}
	if neighbours < maxHandshakesPerAddress {
		if oldest = nil; len(s.pending) >= maxHandshakes {
			oldest = s.pending[0]
		}
	}
	if oldest != nil {
		if time.Since(oldest.began) < slow {
			return false
		}
		s.unseat(oldest)
		go oldest.transport.Close() // closing a tunnel's channel may block
	}
	s.pending = append(s.pending, l)
	return true
}

func (s *Server) unseat(l *login) {
	if i := slices.Index(s.pending, l); i >= 0 {
		s.pending = slices.Delete(s.pending, i, i+1)
	}
}

// note keeps the reason to log if the login ends here; nil means success. A
// client offers key after key, and an unknown one must not hide a revoked one.
func (l *login) note(key string, reason error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	vague := func(err error) bool { return errors.Is(err, errNoKey) || errors.Is(err, sshauth.ErrUnknownKey) }
	if l.refusal == nil || vague(l.refusal) || !vague(reason) {
		l.key, l.refusal = key, reason
	}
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
		NoClientAuthCallback: func(ssh.ConnMetadata) (*ssh.Permissions, error) { return nil, l.note("", errNoKey) },
		// Each key gets its own Permissions, and the connection keeps those of the
		// key that signed. A key that was only offered leaves nothing behind.
		PublicKeyCallback: func(conn ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			_, err := s.Identify(conn, key)
			_ = l.note(sshauth.Fingerprint(key), cmp.Or(err, errUnsigned))
			return new(ssh.Permissions), err
		},
		VerifiedPublicKeyCallback: func(conn ssh.ConnMetadata, key ssh.PublicKey, _ *ssh.Permissions, _ string) (*ssh.Permissions, error) {
			peer := &Peer{Key: key, Since: time.Now(), metadata: conn, transport: l.transport}
			if err := l.note(sshauth.Fingerprint(key), s.admit(ctx, peer)); err != nil {
				return nil, err
			}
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
	key := sshauth.Fingerprint(peer.Key)
	s.mu.Lock()
	if s.perKey[key] >= maxConnectionsPerKey {
		err = fmt.Errorf("the key has %d connections already", maxConnectionsPerKey)
	} else if peer.Identity, err = s.Identify(peer.metadata, peer.Key); err == nil {
		s.peers[peer] = struct{}{}
		s.perKey[key]++
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	s.Audit.Record(peer.auditEntry(audit.Login))

	if !peer.Expires.IsZero() {
		expiry := time.AfterFunc(time.Until(peer.Expires), func() { s.cutOff(peer, "the key has expired") })
		context.AfterFunc(ctx, func() { expiry.Stop() })
	}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.peers, peer)
		if s.perKey[key]--; s.perKey[key] == 0 {
			delete(s.perKey, key)
		}
	})
	return nil
}
