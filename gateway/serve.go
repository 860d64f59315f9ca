package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"fleetmcp/fleet/membership"
	"fleetmcp/fleet/state"
	"fleetmcp/gateway/jobs"
	"fleetmcp/gateway/web"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/server"
)

// daemon is what only a gateway that serves has.
type daemon struct {
	ctx      context.Context
	ssh      *server.Server
	address  *net.TCPAddr       // of ssh
	web      *web.Server        // nil without HTTP
	gossip   *membership.Member // nil without gossip
	jobs     *jobs.Manager
	renewals chan struct{}
	peers    sync.Map // of *peerGateway, by address
	// seeds are the other gateways' gossip addresses.
	seeds atomic.Pointer[[]string]
}

// Serve runs the daemon until ctx ends. It calls ready once it takes calls.
func (g *Gateway) Serve(ctx context.Context, ready func()) error {
	claim, err := state.Claim(StateDir(g.dirs))
	if err != nil {
		return err
	}
	defer claim.Close()
	if err := g.audit.Open(); err != nil {
		slog.Error("the audit log cannot be written: changes are refused until it can", "error", err)
	}
	tasks, ctx := errgroup.WithContext(ctx)
	d, settings := &daemon{ctx: ctx, renewals: make(chan struct{}, 1)}, g.now.Load().Settings
	d.seeds.Store(new([]string))

	sshListener, err := net.Listen("tcp", settings.Listen)
	if err != nil {
		return err
	}
	defer sshListener.Close()
	d.address = sshListener.Addr().(*net.TCPAddr)
	d.ssh = &server.Server{
		HostKey: g.authority.hostKey, Identify: g.identify, Subsystem: g.subsystem, Forward: g.forward, Audit: g.audit,
		Certificate: func() *ssh.Certificate { cert, _ := g.authority.own(g.now.Load().Gateways); return cert },
	}
	facts := []any{"ssh", d.address, "host_key", sshauth.Fingerprint(g.authority.hostKey.PublicKey())}

	var webListener net.Listener
	if settings.HTTP.Listen != "" {
		if d.web, err = g.newWeb(settings.HTTP); err != nil {
			return err
		}
		if webListener, err = net.Listen("tcp", settings.HTTP.Listen); err != nil {
			return err
		}
		if facts = append(facts, "http", d.web.URL(webListener.Addr())); d.web.Fingerprint() != "" {
			facts = append(facts, "tls_pin", d.web.Fingerprint())
		}
	}
	if settings.Gossip != "" {
		if d.gossip, err = g.newGossip(d, settings.Gossip); err != nil {
			return err
		}
	}

	d.jobs = jobs.Open(ctx, jobs.Options{
		Dir: filepath.Join(StateDir(g.dirs), "jobs"), Router: g.router, Tools: g.mcp.Tools(), Instance: g.instance,
		ApprovalTTL: func() time.Duration { return g.now.Load().ApprovalTTL.Duration },
	})

	g.daemon = d
	g.refresh()
	tasks.Go(func() error { d.jobs.Run(); return nil })
	tasks.Go(func() error { return d.ssh.Serve(ctx, sshListener) })
	tasks.Go(func() error { return g.keepHouse(ctx) })
	if d.web != nil {
		tasks.Go(func() error { return d.web.Serve(ctx, webListener) })
	}
	if d.gossip != nil {
		tasks.Go(func() error { d.gossip.Run(ctx); return nil })
	}
	slog.Info("serving", append(facts, "hosts", len(g.View().Hosts))...)
	ready()
	return errors.Join(tasks.Wait(), g.rememberSightings())
}

func (g *Gateway) newWeb(config web.Config) (*web.Server, error) {
	return web.New(web.Options{
		Config: config, StateDir: StateDir(g.dirs), MCP: g.mcp, Backend: g.router, Metrics: g.newMetrics(),
		Authenticate: func(token string) (string, bool) { return g.View().Policy.IdentifyToken(token) },
		Refused: func(from, reason string) {
			g.audit.RecordStranger(&audit.Entry{Event: audit.LoginRefused, From: from, Message: reason})
		},
	})
}

func (g *Gateway) newGossip(d *daemon, listen string) (*membership.Member, error) {
	return membership.New(membership.Config{
		Listen: listen, Seeds: func() []string { return *d.seeds.Load() }, Neighbour: g.someNode,
		Hear: func(r membership.Rumour) {
			if l := g.links.Of(r.Name); l != nil {
				l.Hint(r.Address, r.Alive, r.Left)
			}
		},
	}, g.authority.gossipKeys(g.roster.Content().GossipStep))
}

// someNode returns the address of the first enrolled node on another machine. A
// bastion has several networks, and must gossip on that of its nodes.
func (g *Gateway) someNode() string {
	now, members := g.now.Load(), g.roster.Content().Members
	for _, host := range now.view.Hosts {
		if addresses := members[now.members[host.Name].key].Addresses; len(addresses) > 0 && len(host.Jump) == 0 {
			if address, err := netip.ParseAddrPort(addresses[0]); err == nil && address.Addr().IsGlobalUnicast() {
				return addresses[0]
			}
		}
	}
	return ""
}

// recheck cuts off whoever the policy or the roster no longer lets in.
func (d *daemon) recheck(gossipKeys [][]byte) {
	d.ssh.Recheck()
	if d.web != nil {
		d.web.Recheck()
	}
	if d.gossip != nil {
		_ = d.gossip.SetKeys(gossipKeys) // derived keys have the right size
	}
}

func (d *daemon) renewSoon() {
	select {
	case d.renewals <- struct{}{}:
	default:
	}
}
