//go:build linux

package node

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/admin"
	"fleetmcp/sshauth/dial"
	"fleetmcp/sshauth/server"
)

const (
	dialTimeout = 10 * time.Second
	// Short enough to keep a NAT's mapping, and to notice its loss soon.
	tunnelKeepAlive, tunnelPatience = 5 * time.Second, 8 * time.Second
	firstRedial, lastRedial         = 100 * time.Millisecond, 4 * time.Second
	callBackLifetime                = time.Minute
)

// keepTunnels holds a tunnel to each gateway, those that become known later included.
func (n *Node) keepTunnels(ctx context.Context) error {
	var kept sync.Map
	var tunnels sync.WaitGroup
	defer tunnels.Wait()
	for {
		for _, gateway := range n.member.gateways() {
			if _, known := kept.LoadOrStore(gateway, true); !known {
				tunnels.Go(func() {
					defer kept.Delete(gateway)
					n.keepTunnel(ctx, gateway)
				})
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(lastRedial):
		}
	}
}

func (n *Node) keepTunnel(ctx context.Context, gateway string) {
	for pause, reported := firstRedial, ""; slices.Contains(n.member.gateways(), gateway); pause = min(2*pause, lastRedial) {
		began := time.Now()
		if err := n.tunnel(ctx, gateway, admin.TunnelLogin); err != nil && err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			slog.Warn("no tunnel to the gateway", "gateway", gateway, "error", err)
		} else if err == nil && time.Since(began) > lastRedial {
			pause, reported = firstRedial, ""
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

// callBack shows the gateway that waits for this login that a new connection can still be made.
func (n *Node) callBack(ctx context.Context, login string) {
	ctx, cancel := context.WithTimeout(ctx, callBackLifetime)
	defer cancel()
	var tunnels sync.WaitGroup
	for _, gateway := range n.member.gateways() {
		tunnels.Go(func() { _ = n.tunnel(ctx, gateway, login) }) // the others refuse it
	}
	tunnels.Wait()
}

// tunnel lets a gateway reach this node's SSH server, where it logs in as it would over TCP.
func (n *Node) tunnel(ctx context.Context, gateway, login string) error {
	dialling, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := admin.Gateway(gateway, login, n.hostKey, n.member.authority).Dial(dialling)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	offers := conn.HandleChannelOpen(admin.TunnelChannel)
	held, err := dial.Subsystem(dialling, conn, admin.TunnelSubsystem)
	if err != nil {
		return err
	}
	go func() {
		_, _ = held.Read(make([]byte, 1))
		conn.Close()
	}()
	go dial.KeepAlive(conn, tunnelKeepAlive, tunnelPatience)
	for offer := range offers {
		if channel, requests, err := offer.Accept(); err == nil {
			go ssh.DiscardRequests(requests)
			go n.server.ServeConn(server.ChannelConn(channel, conn))
		}
	}
	return nil
}
