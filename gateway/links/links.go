// Package links keeps one link to each host, and mends it unaided.
//
// A host is who its key says it is. Gossip only suggests when and where to dial
// again: it never ends a link, and never stops the dialling.
package links

import (
	"context"
	"net"
	"reflect"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/time/rate"

	"fleetmcp/fleet/link"
	"fleetmcp/inventory"
	"fleetmcp/sshauth/dial"
)

// A whole fleet that is dialled at once would miss every handshake's deadline together.
const handshakesPerSecond, handshakeBurst = 400, 200

// Way is how one host is reached.
type Way struct {
	inventory.Host
	// Jumps has the jump hosts that Host.Jump names.
	Jumps map[string]*inventory.Login
	// Enrolled says that the host may be looked for where gossip says.
	Enrolled bool
	// Tunnelled says that the host dials out, and has no address.
	Tunnelled bool
	// Addresses are tried after Address. A change to them alone keeps the link.
	Addresses []string
}

// Options are what every link has in common.
type Options struct {
	Hello link.Hello
	// ConfigDir is the gateway's, which the agent of its own machine shares and protects.
	ConfigDir string
	// Signers returns the gateway's own keys, for a node whose entry names none.
	Signers func() []ssh.Signer
	// Linked, if set, is told of each new link to an enrolled host, and the address that answered.
	Linked func(l *Link, address string)
}

// Set is the links of one gateway.
type Set struct {
	options    Options
	ctx        context.Context
	cancel     context.CancelFunc
	running    sync.WaitGroup
	jumps      dial.Jumps
	handshakes *rate.Limiter
	tunnels    tunnels

	mu    sync.RWMutex // guards links
	links map[string]*Link
}

// NewSet returns a set with no host.
func NewSet(options Options) *Set {
	s := &Set{options: options, handshakes: rate.NewLimiter(handshakesPerSecond, handshakeBurst)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Keep makes these the hosts. The link to one whose way is unchanged stays as it is.
func (s *Set) Keep(ways []Way) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.links
	s.links = make(map[string]*Link, len(ways))
	for _, way := range ways {
		addresses := way.Addresses
		way.Labels, way.Addresses = nil, nil
		l := old[way.Name]
		if l != nil && reflect.DeepEqual(l.way, way) {
			delete(old, way.Name)
			l.setAddresses(addresses)
		} else {
			l = newLink(s, way, addresses)
			s.running.Go(l.keep)
		}
		s.links[way.Name] = l
	}
	for _, l := range old {
		l.stop()
	}
}

// Of returns the link to a host, or nil.
func (s *Set) Of(name string) *Link {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.links[name]
}

// Retry has every host that is down dialled now, as after a change to a key or a password.
func (s *Set) Retry() {
	s.jumps.Retry()
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, l := range s.links {
		l.wake()
	}
}

// Offer makes a node's connection a way to reach it, until ctx ends.
func (s *Set) Offer(ctx context.Context, name, login string, open func() (net.Conn, error)) error {
	withdraw, err := s.tunnels.add(name, login, open)
	if err != nil {
		return err
	}
	defer withdraw()
	if l := s.Of(name); l != nil {
		l.wake()
	}
	<-ctx.Done()
	return nil
}

// Close ends every link.
func (s *Set) Close() {
	s.cancel()
	s.running.Wait()
	s.jumps.Close()
}
