//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/link"
	"fleetmcp/fleet/state"
	"fleetmcp/node/hush"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/server"
)

// goodbyeTime lets the goodbye reach the gateways before the connections close.
const goodbyeTime = 50 * time.Millisecond

// Open reads a daemon's configuration and state, and makes its host key if it has none.
func Open(ctx context.Context, dirs state.Dirs) (*Node, error) {
	settings, err := LoadSettings(dirs)
	if err != nil {
		return nil, err
	}
	policy, err := loadPolicy(settings)
	if err != nil {
		return nil, err
	}
	unprivileged, err := settings.unprivilegedAccount(ctx)
	if err != nil {
		return nil, err
	}
	if err := makeStateDir(dirs); err != nil {
		return nil, err
	}
	hostKey, err := sshauth.EnsureKey(hostKeyPath(dirs))
	if err != nil {
		return nil, err
	}
	m, err := loadMember(dirs, hostKey)
	if err != nil {
		return nil, err
	}
	redactionKey := hostKey.Derive("redaction")
	switch {
	case m != nil:
		redactionKey = m.credentials().RedactionKey
	case settings.DialOut:
		return nil, errors.New(`dial_out needs an enrolled node: run "fleet-node join --dial-out TOKEN"`)
	}
	if settings.Listen == "" && !settings.DialOut {
		return nil, fmt.Errorf("%s sets neither listen nor dial_out, so nobody could call this node", dirs.Path(SettingsFile))
	}

	n := newNode(dirs, settings, unprivileged, redactionKey)
	n.hostKey, n.member, n.undoer = hostKey, m, newUndoer(n.workers, n.audit)
	n.server = &server.Server{HostKey: hostKey, Certificate: m.certificate, Identify: n.identify, Audit: n.audit}
	n.govern(policy)
	return n, nil
}

// makeStateDir lets workers pass through to their own folders, and see nothing else.
func makeStateDir(dirs state.Dirs) error {
	for _, dir := range []string{dirs.State, StateDir(dirs), accountsDir(dirs)} {
		if _, err := os.Stat(dir); err == nil && dir == dirs.State {
			continue // a gateway or a package may have made it
		}
		// Chmod, since root's umask often leaves others nothing.
		if err := cmp.Or(os.MkdirAll(dir, 0o711), os.Chmod(dir, 0o711)); err != nil {
			return err
		}
	}
	return nil
}

// accountsDir holds a folder for each worker's account. It may be a link to another place.
func accountsDir(dirs state.Dirs) string {
	dir := filepath.Join(StateDir(dirs), "accounts")
	resolved, _ := filepath.EvalSymlinks(dir)
	return cmp.Or(resolved, dir)
}

func hostKeyPath(dirs state.Dirs) string { return filepath.Join(StateDir(dirs), "host_key") }

// Serve runs the daemon until stopping ends. It calls ready once it takes calls.
func (n *Node) Serve(stopping context.Context, ready func()) error {
	claim, err := state.Claim(StateDir(n.dirs))
	if err != nil {
		return err
	}
	defer claim.Close()
	if err := n.audit.Open(); err != nil {
		slog.Error("the audit log cannot be written: changes are refused until it can", "error", err)
	}
	settings := n.settings
	n.undoer.resume(stopping, settings.workerOptions(n.dirs, n.unprivileged))
	tasks, stopping := errgroup.WithContext(stopping)
	ctx, hangUp := context.WithCancel(context.WithoutCancel(stopping))
	defer hangUp()
	context.AfterFunc(stopping, func() { time.AfterFunc(goodbyeTime, hangUp) })
	n.server.Subsystem = func(peer *server.Peer, name string) (server.Handler, error) { return n.subsystem(stopping, peer, name) }

	var port uint16
	if settings.Listen != "" {
		listener, err := net.Listen("tcp", settings.Listen)
		if err != nil {
			return err
		}
		port = listener.Addr().(*net.TCPAddr).AddrPort().Port()
		tasks.Go(func() error { return n.server.Serve(ctx, listener) })
	}
	if n.member != nil {
		n.member.configured = settings.Gateways
	}
	if settings.DialOut {
		tasks.Go(func() error { return n.keepTunnels(ctx) })
	}
	if n.member != nil && settings.Gossip != "" {
		tasks.Go(func() error { return n.member.gossip(stopping, settings.Gossip, port) })
	}
	slog.Info("serving", "name", n.View().DefaultHost, "listen", settings.Listen, "account", n.unprivileged,
		"host_key", sshauth.KeyLine(n.hostKey.PublicKey()))
	ready()
	hush.UnmapProgram()
	return tasks.Wait()
}

// identify knows the users of the policy, and the gateways of the fleet by its CA.
func (n *Node) identify(conn ssh.ConnMetadata, key ssh.PublicKey) (sshauth.Identity, error) {
	policy := n.View().Policy
	cert, certified := key.(*ssh.Certificate)
	if !certified || n.member == nil || !slices.Contains(cert.ValidPrincipals, admin.GatewayPrincipal) {
		return policy.Identify(conn, key)
	}
	user := policy.Gateway()
	if user == nil {
		return sshauth.Identity{}, errors.New("no user of the policy has gateway = true")
	}
	id, err := sshauth.CheckUserCertificate(conn, cert, admin.GatewayPrincipal, n.member.authority)
	id.User, id.Role = user.Name, admin.GatewayPrincipal
	return id, err
}

func (n *Node) subsystem(stopping context.Context, peer *server.Peer, name string) (server.Handler, error) {
	switch user := n.View().Policy.Users[peer.User]; {
	case name == "mcp":
		return func(ctx context.Context, channel ssh.Channel) error {
			return n.mcp.ServeStream(connected(ctx, peer.Since), peer.User, channel, channel)
		}, nil
	case name == link.Subsystem && (user == nil || !user.Gateway):
		return nil, errNotGateway(peer.User)
	case name == link.Subsystem:
		return func(ctx context.Context, channel ssh.Channel) error {
			return n.serveLink(connected(ctx, peer.Since), stopping, peer.User, channel)
		}, nil
	case name == admin.Subsystem && peer.Role == admin.GatewayPrincipal:
		handlers := admin.Handlers{}
		admin.Renew.Handle(handlers, n.renew)
		admin.CallBack.Handle(handlers, func(_ context.Context, login string) (admin.None, error) {
			go n.callBack(stopping, login)
			return admin.None{}, nil
		})
		return handlers.Serve, nil
	case name == admin.Subsystem:
		handlers := admin.Handlers{}
		n.router.OfferCanI(handlers, peer.User, Catalogue())
		return handlers.Serve, nil
	}
	return nil, fmt.Errorf(`this is a node, which has no subsystem %.40q for you: use "mcp"`, name)
}
