//go:build linux

// Package node is the agent on each server. It takes calls from gateways over
// links, and from people over MCP, checks them against its own policy, and has
// a worker of the right account do them. The path of a call is in call.go.
package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/link"
	"fleetmcp/fleet/merge"
	"fleetmcp/fleet/release"
	"fleetmcp/fleet/route"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/node/worker"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/server"
	"fleetmcp/tools"
	"fleetmcp/tools/machine"
	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// Node is one agent. [Open] returns one to Serve; [Stdio] and [Link] make their own.
type Node struct {
	dirs         state.Dirs
	unprivileged string
	tools        tool.Catalogue // those that workers run
	workers      *worker.Pool
	audit        *audit.Log
	kept         *keptCalls
	// redactionKey serves direct calls. It is the fleet's, once the node is enrolled.
	redactionKey []byte
	router       *route.Router
	mcp          *mcpserve.Server

	view     atomic.Pointer[route.View]
	changing sync.Mutex // orders reloads and renewals, and guards settings
	settings Settings

	// The rest is a daemon's only.
	hostKey sshauth.PrivateKey
	server  *server.Server
	member  *member // nil unless enrolled
	undoer  *undoer
}

// Catalogue returns every tool that a node serves to a direct caller.
func Catalogue() tool.Catalogue { return slices.Concat(builtin.Tools(), tools.Host()) }

func newNode(dirs state.Dirs, settings Settings, unprivileged string, redactionKey []byte) *Node {
	if redactionKey == nil {
		redactionKey = []byte(rand.Text())
	}
	n := &Node{
		dirs: dirs, settings: settings, unprivileged: unprivileged, redactionKey: redactionKey, tools: tools.Host(),
		workers: worker.NewPool(settings.workerOptions(dirs, unprivileged)), audit: audit.New(settings.Audit), kept: newKeptCalls(),
	}
	n.router = &route.Router{
		Side: sshauth.Node, Daemon: n, Audit: n.audit,
		Redactor: redact.New(redactionKey), Results: merge.NewStore(StateDir(dirs)),
	}
	n.mcp = mcpserve.New(mcpserve.Options{
		Name: "fleet-node", Version: release.Version(), Tools: slices.Concat(builtin.Tools(), n.tools), Backend: n.router,
	})
	return n
}

// ShareWorkers has a node that does not serve yet use the workers of another, and
// so its protected paths. It is for measuring a large fleet on one machine.
func (n *Node) ShareWorkers(of *Node) { n.workers = of.workers }

// Close ends the workers, and closes the audit log.
func (n *Node) Close() error {
	n.workers.Close()
	n.undoer.close()
	n.router.Results.Close()
	return n.audit.Close()
}

// govern puts a policy in force.
func (n *Node) govern(policy *sshauth.Policy) {
	hostname, _ := os.Hostname()
	if inventory.ValidName(hostname) != nil {
		hostname = "localhost"
	}
	self := &inventory.Host{Name: cmp.Or(n.settings.Name, hostname), Via: inventory.ViaLocal}
	if n.member != nil {
		self.Name, self.Labels = n.member.credentials().Name, n.member.credentials().Labels
	}
	n.view.Store(&route.View{Policy: policy, Hosts: []*inventory.Host{self}, DefaultHost: self.Name})
}

func loadPolicy(settings Settings) (*sshauth.Policy, error) {
	policy, err := sshauth.LoadPolicy(settings.Policy, Catalogue())
	if _, missing := os.Stat(settings.Policy); errors.Is(missing, fs.ErrNotExist) {
		return nil, fmt.Errorf(`there is no %s, so nobody could call this node: run "fleet-node join TOKEN", or write that file`, settings.Policy)
	}
	return policy, err
}

// Reload rereads node.toml and the policy, both or neither.
func (n *Node) Reload(user string) (reloaded builtin.Reloaded, err error) {
	n.changing.Lock()
	defer n.changing.Unlock()
	defer func() { route.RecordReload(n.audit, user, reloaded, err) }()
	fresh, err := LoadSettings(n.dirs)
	if err != nil {
		return reloaded, err
	}
	policy, err := loadPolicy(fresh)
	if err != nil {
		return reloaded, err
	}

	before, live := n.View(), n.settings
	live.Name, live.Policy, live.DockerSocket, live.Protect = fresh.Name, fresh.Policy, fresh.DockerSocket, fresh.Protect
	changed := route.ChangedKeys(n.settings, live)
	n.settings = live
	n.govern(policy)
	n.workers.Reset(live.workerOptions(n.dirs, n.unprivileged))
	n.router.Results.Close() // they were read under grants that may be gone
	n.server.Recheck()
	return route.Reloaded(before, n.View(), changed, route.ChangedKeys(live, fresh)), nil
}

// View returns the policy of the moment, with this node as its one host.
func (n *Node) View() *route.View { return n.view.Load() }

// Unprivileged returns the account of a call that names none.
func (n *Node) Unprivileged(*inventory.Host) string { return n.unprivileged }

// Describe describes this node.
func (n *Node) Describe(*inventory.Host) builtin.Host {
	hello := n.hello()
	return builtin.Host{State: builtin.Up, Via: string(inventory.ViaLocal), Agent: hello.Agent, OS: hello.OS, LastSeen: tool.Now()}
}

func (n *Node) hello() link.Hello {
	hello := link.Hello{Agent: release.Version(), Account: n.unprivileged, Instance: n.kept.currentInstance()}
	if system := machine.ReadSystem("os").OS; system != nil {
		hello.OS = system.Name
	}
	return hello
}

// Send runs a direct caller's call, which the router has allowed and audited.
func (n *Node) Send(ctx context.Context, _ *inventory.Host, order *link.Order, o link.Options) (tool.Output, error) {
	attempts := make([]attempt, len(order.Permits))
	for i, permit := range order.Permits {
		attempts[i] = attempt{account: permit.Account, grant: permit.Grant, limits: []tool.Limit{permit.Limit}, reveal: permit.Reveal}
	}
	// A gateway's alice need not be this policy's, so they do not share jobs and changes.
	job := worker.Job{ID: order.ID, Caller: "direct:" + order.Caller, RedactionKey: n.redactionKey, ConnectedAt: connectedAt(ctx)}
	out, _, err := n.run(ctx, order.Input, job, attempts, o.Events)
	return out, err
}
