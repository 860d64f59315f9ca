// Package gateway is the fleet's one endpoint. It knows who is calling, which
// hosts there are and how each is reached; the path of a call is package route.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/link"
	"fleetmcp/fleet/merge"
	"fleetmcp/fleet/release"
	"fleetmcp/fleet/route"
	"fleetmcp/fleet/state"
	"fleetmcp/gateway/links"
	"fleetmcp/gateway/roster"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// Gateway is one gateway. After [Open], either Serve or Stdio runs it.
type Gateway struct {
	dirs      state.Dirs
	authority *authority
	roster    *roster.Roster
	audit     *audit.Log
	links     *links.Set
	router    *route.Router
	mcp       *mcpserve.Server

	now      atomic.Pointer[snapshot]
	changing sync.Mutex // orders the making of snapshots

	daemon *daemon // nil unless it serves
	floor  []byte  // see heapFloor
}

// snapshot is the configuration and the roster, as one call sees them.
type snapshot struct {
	*Config
	view *route.View
	// members are the enrolled hosts, by name.
	members map[string]member
}

type member struct {
	key  string
	host *inventory.Host
}

// Open reads a gateway's configuration and state.
func Open(dirs state.Dirs) (g *Gateway, err error) {
	g = &Gateway{dirs: dirs, floor: make([]byte, heapFloor)}
	config, err := LoadConfig(dirs)
	if err != nil {
		return nil, err
	}
	if g.authority, err = loadAuthority(dirs); err != nil {
		return nil, err
	}
	if g.roster, err = roster.Open(filepath.Join(StateDir(dirs), "roster.json")); err != nil {
		return nil, err
	}
	g.now.Store(&snapshot{Config: config, view: &route.View{Policy: config.Policy}})
	g.audit = audit.New(config.Audit)
	g.links = links.NewSet(links.Options{
		Hello:   link.Hello{Agent: release.Version(), RedactionKey: g.authority.redactionKey()},
		Signers: g.signers, ConfigDir: dirs.Config, Linked: g.linked,
	})
	g.router = &route.Router{
		Side: sshauth.Gateway, Daemon: g, Audit: g.audit,
		Redactor: redact.New(g.authority.redactionKey()), Results: merge.NewStore(StateDir(dirs)),
	}
	g.mcp = mcpserve.New(mcpserve.Options{Name: "fleet-gateway", Version: release.Version(), Tools: Catalogue(), Backend: g.router})
	return g, nil
}

// Close ends every link, and closes the audit log.
func (g *Gateway) Close() error {
	g.links.Close()
	g.router.Results.Close()
	return g.audit.Close()
}

// signers has the certificate that enrolled nodes know, and the plain key that a policy can list.
func (g *Gateway) signers() []ssh.Signer {
	_, certified := g.authority.own(g.now.Load().Gateways)
	return []ssh.Signer{certified, g.authority.hostKey}
}

// Stdio serves one local client as a user of the policy, with no daemon and no
// port. With no name, it is the only user, or the one named like the account.
func (g *Gateway) Stdio(ctx context.Context, name, account string, conn io.ReadWriter) error {
	users := g.View().Policy.Users
	names := slices.Sorted(maps.Keys(users))
	switch {
	case name == "" && len(names) == 1:
		name = names[0]
	case name == "" && users[account] != nil:
		name = account
	case name == "":
		return errors.New("say whose grants the client gets, with --user" + tool.Suggest("", names))
	case users[name] == nil:
		return fmt.Errorf("the policy has no user %q%s", name, tool.Suggest(name, names))
	}
	g.refresh()
	return g.mcp.ServeStream(ctx, name, conn, conn)
}

// refresh puts the roster of the moment in force.
func (g *Gateway) refresh() {
	g.changing.Lock()
	defer g.changing.Unlock()
	g.apply(g.now.Load().Config)
}

func (g *Gateway) apply(config *Config) {
	fleet := &g.roster.Content().Fleet
	ways := waysOf(config.Inventory, fleet)
	next := &snapshot{Config: config, view: &route.View{Policy: config.Policy, DefaultHost: config.DefaultHost}, members: map[string]member{}}
	for _, way := range ways {
		host := new(way.Host)
		if next.view.Hosts = append(next.view.Hosts, host); way.Enrolled {
			next.members[way.Name] = member{way.HostKeys[0], host}
		}
	}
	inventory.Sort(next.view.Hosts)
	g.now.Store(next)
	limitMemory(len(ways))
	g.links.Keep(ways)
	if g.daemon != nil {
		g.daemon.recheck(g.authority.gossipKeys(fleet.GossipStep))
	}
}

// Reload rereads every file of the configuration, all or none.
func (g *Gateway) Reload(user string) (reloaded builtin.Reloaded, err error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	defer func() { route.RecordReload(g.audit, user, reloaded, err) }()
	config, err := LoadConfig(g.dirs)
	if err != nil {
		return reloaded, err
	}
	before, fresh := g.now.Load(), config.Settings
	config.Settings = before.Settings
	config.DefaultHost, config.Gateways, config.ApprovalTTL = fresh.DefaultHost, fresh.Gateways, fresh.ApprovalTTL
	g.apply(config)
	g.links.Retry()
	g.router.Results.Close() // they were read under grants that may be gone
	changed := route.ChangedKeys(before.Settings, config.Settings)
	reloaded = route.Reloaded(before.view, g.View(), changed, route.ChangedKeys(config.Settings, fresh))
	if g.daemon != nil && len(reloaded.Changes) > 0 {
		g.daemon.renewSoon()
	}
	return reloaded, nil
}

// View returns the policy and the hosts of the moment.
func (g *Gateway) View() *route.View { return g.now.Load().view }

// Send passes an order to a host's link.
func (g *Gateway) Send(ctx context.Context, host *inventory.Host, order *link.Order, o link.Options) (tool.Output, error) {
	l := g.links.Of(host.Name)
	if l == nil {
		return tool.Output{}, tool.Errorf(tool.StatusUnreachable, "unreachable", "the host has just been added or removed")
	}
	return l.Call(ctx, order, o)
}

// Unprivileged returns a host's unprivileged account, if it has been linked.
func (g *Gateway) Unprivileged(host *inventory.Host) string {
	if l := g.links.Of(host.Name); l != nil {
		l.AwaitFirst() // or a call that names the account would be refused for coming early
		return l.Unprivileged()
	}
	return ""
}

func (g *Gateway) instance(ctx context.Context, host string) string {
	if l := g.links.Of(host); l != nil {
		return l.Instance(ctx)
	}
	return ""
}

// Describe says how a host is doing. Of one that has not been linked since the start, the roster tells.
func (g *Gateway) Describe(host *inventory.Host) builtin.Host {
	l := g.links.Of(host.Name)
	if l == nil {
		return builtin.Host{State: builtin.Suspect}
	}
	if g.daemon == nil {
		l.AwaitFirst() // a client's first call comes as the gateway starts
	}
	row := l.Describe()
	if row.LastSeen.IsZero() {
		remembered := g.roster.Content().Members[g.now.Load().members[host.Name].key]
		if row.LastSeen = remembered.Seen; remembered.Left {
			row.State, row.Problem = builtin.Left, ""
		}
	}
	return row
}
