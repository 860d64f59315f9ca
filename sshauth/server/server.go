// Package server is the SSH server of the gateway and the node.
//
// It offers named subsystems to keys that it can identify, and nothing else:
// no shell, command, terminal, agent or environment. A key stays logged in
// only while it would still be let in.
package server

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	gliderssh "github.com/gliderlabs/ssh"
	"golang.org/x/crypto/ssh"

	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
)

// The limits on connections.
const (
	// A person may be checking the host key, or typing a passphrase, in mid-handshake.
	defaultLoginGrace = 2 * time.Minute
	maxHandshakes     = 1024
	// One address cannot take every place and lock the others out.
	maxHandshakesPerAddress = 128
	maxConnectionsPerKey    = 1024
	maxChannels             = 64
	maxAuthTries            = 20 // an agent may hold many keys
)

// Server's exported fields are set before it serves, and not changed afterwards.
type Server struct {
	HostKey ssh.Signer
	// Certificate, if set, returns the host certificate of the moment, or nil.
	Certificate func() *ssh.Certificate
	// Identify says whose key this is. It is also asked about keys that are only
	// offered, so it must have no effect.
	Identify func(ssh.ConnMetadata, ssh.PublicKey) (sshauth.Identity, error)
	// Subsystem returns the handler of a subsystem, or why this peer may not have it.
	Subsystem func(peer *Peer, name string) (Handler, error)
	// Forward, if set, opens the connection that ssh -J asks for.
	Forward func(ctx context.Context, peer *Peer, host string, port uint32) (net.Conn, error)
	Audit   *audit.Log
	// LoginGrace is how long a login may take, if not two minutes. One that has
	// used a twelfth of it gives its place to a newcomer that finds none.
	LoginGrace time.Duration

	setup sync.Once
	inner *gliderssh.Server
	life  context.Context // of every connection
	stop  context.CancelFunc

	mu      sync.Mutex // guards the three below
	pending []*login   // oldest first
	peers   map[*Peer]struct{}
	perKey  map[string]int // peers, by fingerprint
}

// Handler serves a subsystem until ctx ends, which it does when the channel closes.
type Handler func(ctx context.Context, channel ssh.Channel) error

// Peer is an authenticated connection.
type Peer struct {
	sshauth.Identity
	Conn *ssh.ServerConn // set before a Handler runs
	// Key is the key that signed the login.
	Key   ssh.PublicKey
	Since time.Time

	metadata  ssh.ConnMetadata
	transport net.Conn
	opened    sync.Once // by the first channel
	channels  atomic.Int32
}

// Serve accepts connections until ctx ends, and then closes them all.
func (s *Server) Serve(ctx context.Context, l net.Listener) error {
	s.setup.Do(s.build)
	defer context.AfterFunc(ctx, func() { l.Close() })()
	if err := s.inner.Serve(l); ctx.Err() == nil {
		return err
	}
	s.stop()
	return nil
}

// ServeConn serves one connection that came by another way, such as a tunnel.
func (s *Server) ServeConn(conn net.Conn) {
	s.setup.Do(s.build)
	s.inner.HandleConn(conn)
}

func (s *Server) build() {
	s.peers, s.perKey = map[*Peer]struct{}{}, map[string]int{}
	s.life, s.stop = context.WithCancel(context.Background())
	s.inner = &gliderssh.Server{
		Version:              "fleetmcp",
		Handler:              func(gliderssh.Session) {}, // never called; Serve would set it without a lock
		HostSigners:          []gliderssh.Signer{s.HostKey},
		ConnCallback:         s.beginLogin,
		ServerConfigCallback: s.config,
		RequestHandlers:      map[string]gliderssh.RequestHandler{},
		ChannelHandlers:      map[string]gliderssh.ChannelHandler{"default": s.serveChannel},
	}
}

// Recheck closes the connections whose keys would no longer be let in as the
// same peer. The daemon calls it whenever Identify may have changed its mind.
func (s *Server) Recheck() {
	s.mu.Lock()
	peers := slices.Collect(maps.Keys(s.peers))
	s.mu.Unlock()
	for _, peer := range peers {
		if id, err := s.Identify(peer.metadata, peer.Key); err != nil || id != peer.Identity {
			s.cutOff(peer, "the key is no longer allowed")
		}
	}
}

func (s *Server) cutOff(peer *Peer, reason string) {
	entry := peer.auditEntry(audit.Logout)
	entry.Message = reason
	s.Audit.Record(entry)
	peer.transport.Close()
}

func (p *Peer) auditEntry(event audit.Event) *audit.Entry {
	return &audit.Entry{
		Event: event, User: cmp.Or(p.User, p.Role),
		From: p.metadata.RemoteAddr().String(), Key: sshauth.Fingerprint(p.Key),
	}
}
