package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/admin"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/server"
)

// The roles of peers that are no users. No user's name can start with "@".
const (
	roleGateway = admin.GatewayPrincipal
	roleJoiner  = "@join"
	roleNode    = "@node:" // and its name
)

// identify knows the policy's users, the fleet's other gateways, its nodes, and join tokens.
func (g *Gateway) identify(conn ssh.ConnMetadata, key ssh.PublicKey) (sshauth.Identity, error) {
	if cert, ok := key.(*ssh.Certificate); ok && slices.Contains(cert.ValidPrincipals, admin.GatewayPrincipal) {
		id, err := sshauth.CheckUserCertificate(conn, cert, admin.GatewayPrincipal, g.authority.ca.PublicKey())
		id.Role = roleGateway
		return id, err
	}
	now := g.now.Load()
	id, err := now.Policy.Identify(conn, key)
	if !errors.Is(err, sshauth.ErrUnknownKey) {
		return id, err
	}
	content, line := g.roster.Content(), sshauth.KeyLine(key)
	if name := content.Members[line].Name; now.members[name].key == line {
		return sshauth.Identity{Role: roleNode + name}, nil
	}
	if invite, ok := content.Invites[line]; ok && time.Now().Before(invite.Expires) {
		return sshauth.Identity{Role: roleJoiner}, nil
	}
	return id, err
}

func (g *Gateway) subsystem(peer *server.Peer, name string) (server.Handler, error) {
	node, isNode := strings.CutPrefix(peer.Role, roleNode)
	switch {
	case name == "mcp" && peer.User != "":
		return func(ctx context.Context, channel ssh.Channel) error {
			return g.mcp.ServeStream(ctx, peer.User, channel, channel)
		}, nil
	case name == admin.Subsystem && !isNode:
		return g.operations(peer).Serve, nil
	case name == admin.TunnelSubsystem && isNode:
		return func(ctx context.Context, _ ssh.Channel) error {
			return g.links.Offer(ctx, node, peer.Conn.User(), func() (net.Conn, error) { return openTunnel(peer.Conn) })
		}, nil
	}
	return nil, fmt.Errorf(`this gateway has no subsystem %.40q for you: use "mcp"`, name)
}

// operations are what a peer may ask for on the subsystem fleet-admin.
func (g *Gateway) operations(peer *server.Peer) admin.Handlers {
	ops := admin.Handlers{}
	switch peer.Role {
	case roleJoiner:
		admin.Join.Handle(ops, func(_ context.Context, r admin.JoinRequest) (admin.Credentials, error) { return g.enrol(peer, r) })
	case roleGateway:
		syncRoster.Handle(ops, g.answerSync)
	default:
		g.daemon.jobs.Offer(ops, peer.User)
		g.router.OfferCanI(ops, peer.User, Catalogue())
		forAdmins(g, ops, peer, admin.Invite, g.invite)
		forAdmins(g, ops, peer, admin.ListInvites, g.listInvites)
		forAdmins(g, ops, peer, admin.RevokeInvite, g.revokeInvite)
		forAdmins(g, ops, peer, admin.Remove, g.remove)
		forAdmins(g, ops, peer, admin.Label, g.label)
		forAdmins(g, ops, peer, admin.RotateGossip, g.rotateGossipKey)
	}
	return ops
}

// openTunnel gives up on a tunnel that does not answer, so that the node's next one is used.
func openTunnel(conn *ssh.ServerConn) (net.Conn, error) {
	const patience = 5 * time.Second
	defer time.AfterFunc(patience, func() { conn.Close() }).Stop()
	channel, requests, err := conn.OpenChannel(admin.TunnelChannel, nil)
	if err != nil {
		return nil, fmt.Errorf("the host's tunnel is broken: %w", err)
	}
	go ssh.DiscardRequests(requests)
	return server.ChannelConn(channel, conn), nil
}

// forward serves ssh -J: it leads to the nodes on which the user has a grant, and nowhere else.
func (g *Gateway) forward(ctx context.Context, peer *server.Peer, to string, port uint32) (net.Conn, error) {
	view, asked := g.View(), strconv.Itoa(int(port))
	if user := view.Policy.Users[peer.User]; user != nil {
		for _, host := range view.HostsOf(user) {
			l := g.links.Of(host.Name)
			if l == nil || host.Via != inventory.ViaNode {
				continue
			}
			address := l.Describe().Address
			_, own, _ := net.SplitHostPort(address)
			named := strings.EqualFold(to, host.Name) && slices.Contains([]string{own, inventory.NodePort, inventory.SSHPort}, asked)
			if named || address == net.JoinHostPort(to, asked) {
				return l.Forward(ctx)
			}
		}
	}
	return nil, fmt.Errorf("%.80q, port %d, is no node that you have a grant on", to, port)
}
