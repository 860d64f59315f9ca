package gateway

import (
	"context"
	"net"
	"strconv"
	"sync"
	"time"

	"fleetmcp/fleet/admin"
	"fleetmcp/gateway/roster"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/dial"
)

const syncTimeout = 5 * time.Second

// syncRoster is asked by one gateway of another. Afterwards both know what either knew.
const syncRoster admin.Op[roster.Fleet, syncReply] = "sync"

type syncReply struct {
	Fleet      roster.Fleet `json:"fleet"`
	GossipPort int          `json:"gossip_port,omitzero"`
}

func (g *Gateway) answerSync(_ context.Context, theirs roster.Fleet) (syncReply, error) {
	err := g.mergeRoster(theirs)
	return syncReply{g.roster.Content().Fleet, g.now.Load().gossipPort()}, err
}

func (g *Gateway) mergeRoster(theirs roster.Fleet) error {
	return g.updateRoster(func(c *roster.Content) error {
		c.Merge(theirs)
		return nil
	})
}

// syncGateways exchanges rosters with every other gateway, and returns why each that it missed was missed.
func (g *Gateway) syncGateways(ctx context.Context) (missed map[string]string) {
	addresses := g.now.Load().Gateways
	if len(addresses) < 2 {
		return nil
	}
	var (
		all   sync.WaitGroup
		mu    sync.Mutex
		seeds []string
	)
	missed = map[string]string{}
	for _, address := range addresses {
		all.Go(func() {
			seed, err := g.syncWith(ctx, address)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				missed[address] = err.Error()
			} else if seed != "" {
				seeds = append(seeds, seed)
			}
		})
	}
	all.Wait()
	g.daemon.seeds.Store(&seeds)
	return missed
}

// syncWith returns the other gateway's gossip address, if it has one.
func (g *Gateway) syncWith(ctx context.Context, address string) (seed string, err error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	peer, _ := g.daemon.peers.LoadOrStore(address, new(peerGateway))
	conn, err := peer.(*peerGateway).connect(ctx, admin.Gateway(address, "gateway", g.signers()[0], g.authority.ca.PublicKey()))
	if err != nil || sshauth.Fingerprint(conn.HostKey) == sshauth.Fingerprint(g.authority.hostKey.PublicKey()) {
		return "", err
	}
	reply, err := syncRoster.Call(ctx, conn, g.roster.Content().Fleet)
	if err != nil {
		peer.(*peerGateway).hangUp(conn)
		return "", err
	}
	if host, _, _ := net.SplitHostPort(address); reply.GossipPort != 0 {
		seed = net.JoinHostPort(host, strconv.Itoa(reply.GossipPort))
	}
	return seed, g.mergeRoster(reply.Fleet)
}

// peerGateway keeps the connection to one gateway, so that the audit log is not filled with its logins.
type peerGateway struct {
	mu   sync.Mutex
	conn *dial.Conn
}

func (p *peerGateway) connect(ctx context.Context, target dial.Target) (*dial.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil {
		return p.conn, nil
	}
	conn, err := target.Dial(ctx)
	if p.conn = conn; err == nil {
		go func() {
			_ = conn.Wait()
			p.hangUp(conn)
		}()
	}
	return conn, err
}

func (p *peerGateway) hangUp(conn *dial.Conn) {
	conn.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn == conn {
		p.conn = nil
	}
}
