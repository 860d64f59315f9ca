//go:build linux

// Package demo runs a real gateway and real nodes on loopback, set up with the
// same commands as any fleet. They all look at this machine.
package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/client"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/dial"
	"fleetmcp/tools/tool"
)

// User is the demo's user, an admin.
const User = "demo"

// Options describe a demo.
type Options struct {
	// Gateway and Node are the programs.
	Gateway, Node string
	// Dir is absolute. It must be empty, or have been a demo's.
	Dir   string
	Nodes int
	// Grants is the rest of the policy, as TOML; the default lets User read.
	Grants string
	// UserGrants names User's grants; the default is all, in their order.
	UserGrants []string
}

// Fleet is a running demo.
type Fleet struct {
	Options
	Gateway *Daemon
	Nodes   []*Daemon
	// Identity, KnownHosts and SSHConfig are files.
	Identity, KnownHosts, SSHConfig string
	URL, Token                      string

	policy string // of both sides
	// outside holds the workers' folders where they cannot pass through Dir.
	outside string

	mu    sync.Mutex // guards ports
	ports []*os.File
}

// Start returns a fleet in which every node answers, or leaves nothing running.
func Start(ctx context.Context, o Options) (_ *Fleet, err error) {
	f := &Fleet{
		Options: o, Identity: filepath.Join(o.Dir, "id_ed25519"),
		KnownHosts: filepath.Join(o.Dir, "known_hosts"), SSHConfig: filepath.Join(o.Dir, "ssh_config"),
	}
	if err := prepare(o.Dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			f.Stop()
		}
	}()
	if os.Geteuid() == 0 && !passable(o.Dir) {
		if f.outside, err = os.MkdirTemp("", "fleetmcp-demo-"); err != nil {
			return nil, err
		}
	}
	if err := f.startGateway(ctx); err != nil {
		return nil, err
	}
	conn, err := f.Dial(ctx, f.Gateway, f.Identity)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	starting, startCtx := errgroup.WithContext(ctx)
	starting.SetLimit(8)
	for i := 1; i <= o.Nodes; i++ {
		node, err := f.NewNode(fmt.Sprint("node-", i))
		if err != nil {
			return nil, errors.Join(err, starting.Wait())
		}
		labels := inventory.Labels{"role": {"web"}}
		if i%3 == 0 {
			labels["role"] = []string{"db"}
		}
		starting.Go(func() error { return f.startNode(startCtx, conn, node, labels) })
	}
	if err := starting.Wait(); err != nil {
		return nil, err
	}
	if err := errors.Join(f.WriteClientFiles(), f.awaitNodes(ctx, conn)); err != nil {
		return nil, err
	}
	return f, f.writeEnv()
}

// Stop ends every process of the demo.
func (f *Fleet) Stop() {
	os.Remove(filepath.Join(f.Dir, envFile))
	if f.Gateway != nil {
		f.Gateway.Stop(syscall.SIGTERM)
	}
	var stopping sync.WaitGroup
	for _, node := range f.Nodes {
		stopping.Go(func() { node.Stop(syscall.SIGTERM) })
	}
	stopping.Wait()
	for _, port := range f.ports {
		port.Close()
	}
	os.RemoveAll(f.outside)
}

// Reserve returns a loopback address that is free for as long as the demo runs.
func (f *Fleet) Reserve() (string, error) {
	address, held, err := Reserve()
	if err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.ports = append(f.ports, held)
	}
	return address, err
}

func (f *Fleet) newDaemon(name, program string) (*Daemon, error) {
	address, err := f.Reserve()
	gossip, gossipErr := f.Reserve()
	d := &Daemon{Name: name, Dir: filepath.Join(f.Dir, name), Program: program, Address: address, Gossip: gossip}
	return d, errors.Join(err, gossipErr, os.MkdirAll(d.Dir, 0o711))
}

func (f *Fleet) startGateway(ctx context.Context) (err error) {
	key, err := sshauth.EnsureKey(f.Identity)
	if err != nil {
		return err
	}
	var tokenEntry string
	f.Token, tokenEntry = sshauth.NewToken(time.Time{})
	if f.policy, err = f.policyWith(sshauth.KeyLine(key.PublicKey()), tokenEntry); err != nil {
		return err
	}
	http, err := f.Reserve()
	if err != nil {
		return err
	}
	if f.Gateway, err = f.newDaemon("gateway", f.Options.Gateway); err != nil {
		return err
	}
	g := f.Gateway
	f.URL = "http://" + http + "/mcp"
	if err := g.run(ctx, "", "init", "--user", User, "--key", f.Identity+".pub"); err != nil {
		return err
	}
	// With no rate limit, since people measure the demo.
	settings := fmt.Sprintf("listen = %q\ngossip = %q\n\n[http]\nlisten = %q\nuser_rate = 0\n", g.Address, g.Gossip, http)
	if err := errors.Join(g.write("gateway.toml", settings), g.write("policy.toml", f.policy)); err != nil {
		return err
	}
	return g.Start(ctx)
}

// NewNode adds a node that has its settings, and has yet to join and start.
func (f *Fleet) NewNode(name string) (*Daemon, error) {
	node, err := f.newDaemon(name, f.Node)
	if err != nil {
		return nil, err
	}
	f.Nodes = append(f.Nodes, node)
	if accounts := filepath.Join(f.outside, name); f.outside != "" {
		if err := errors.Join(
			os.Chmod(f.outside, 0o711), os.Mkdir(accounts, 0o711),
			os.MkdirAll(node.StateDir(), 0o711), os.Symlink(accounts, filepath.Join(node.StateDir(), "accounts")),
		); err != nil {
			return nil, err
		}
	}
	// Each node also keeps its hands off the others' folders and the user's keys.
	protect := tool.Literal(f.Dir) + "/{gateway,node-[0-9]*,id_ed25519," + envFile + "}"
	return node, node.write("node.toml", fmt.Sprintf("listen = %q\ngossip = %q\naccount = \"nobody\"\nprotect = [%q]\n", node.Address, node.Gossip, protect))
}

// startNode leaves every decision on the gateway's calls to it, and gives direct callers the same grants.
func (f *Fleet) startNode(ctx context.Context, gateway *dial.Conn, node *Daemon, labels inventory.Labels) error {
	invitation, err := admin.Invite.Call(ctx, gateway, admin.InviteRequest{Name: node.Name, Labels: labels})
	if err != nil {
		return err
	}
	if err := node.write("policy.toml", f.policy); err != nil {
		return err
	}
	if err := node.run(ctx, invitation.Token, "join", "-", "--trust", "full", "--policy", filepath.Join(node.Dir, "policy.toml")); err != nil {
		return err
	}
	return node.Start(ctx)
}

// awaitNodes returns once no node that the user has a grant on is unreachable.
func (f *Fleet) awaitNodes(ctx context.Context, conn *dial.Conn) error {
	gateway, err := client.OverSSH(ctx, conn)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		var answer struct {
			Hosts []struct {
				State string `json:"state"`
			} `json:"hosts"`
		}
		if len(f.Nodes) > 0 {
			// A call has the gateway dial at once, and starts each node's worker.
			_, _ = gateway.Call(ctx, "get_system", map[string]string{"host": "all", "sections": "hostname"})
		}
		result, err := gateway.Call(ctx, "list_hosts", map[string]string{"where": "state!=up"})
		if err == nil {
			err = result.Decode(&answer)
		}
		if err != nil || len(answer.Hosts) == 0 {
			return err
		}
	}
	return fmt.Errorf("some nodes did not come up; their logs are in %s", f.Dir)
}

// Dial logs in to a daemon with the private key in a file.
func (f *Fleet) Dial(ctx context.Context, d *Daemon, identity string) (*dial.Conn, error) {
	hostKey, err := d.HostKey()
	if err != nil {
		return nil, err
	}
	target, err := dial.TargetOf(ctx, &inventory.Login{Address: d.Address, User: User, IdentityFile: identity, HostKeys: []string{hostKey}})
	if err != nil {
		return nil, err
	}
	return target.Dial(ctx)
}
