package gateway

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/fleet/admin"
	"fleetmcp/gateway/roster"
	"fleetmcp/inventory"
	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/server"
	"fleetmcp/tools/tool"
)

// forAdmins offers an operation that only an admin may do, and that is on record before it starts.
func forAdmins[Request, Reply any](g *Gateway, ops admin.Handlers, peer *server.Peer, op admin.Op[Request, Reply],
	do func(context.Context, *server.Peer, Request) (Reply, error),
) {
	op.Handle(ops, func(ctx context.Context, request Request) (reply Reply, err error) {
		entry := &audit.Entry{Event: audit.Admin, User: peer.User, Tool: string(op), Status: tool.StatusOK}
		entry.Args, _ = json.Marshal(request, json.Deterministic(true)) // it has just been decoded
		defer func() { g.recordAdmin(entry, err) }()
		if user := g.View().Policy.Users[peer.User]; user == nil || !user.Admin {
			return reply, tool.Denied("not_admin", "the gateway refused: %s needs admin = true under [users.%s]", string(op), peer.User)
		}
		if err := g.audit.Begin(*entry); err != nil {
			return reply, err
		}
		return do(ctx, peer, request)
	})
}

func (g *Gateway) recordAdmin(entry *audit.Entry, err error) {
	if err != nil {
		entry.Fail(err)
	}
	g.audit.Record(entry)
}

// enrolled finds a host that remove and label can act on.
func (g *Gateway) enrolled(name string) (member, error) {
	now := g.now.Load()
	if m, ok := now.members[name]; ok {
		return m, nil
	}
	names := inventory.Names(now.view.Hosts)
	if slices.Contains(names, name) {
		return member{}, tool.Invalid("not_enrolled", "%s is a host of %s: change it there, and reload", name, HostsFile)
	}
	return member{}, tool.Invalid("unknown_host", "there is no host %.80q%s", name, tool.Suggest(name, names))
}

func (g *Gateway) remove(ctx context.Context, _ *server.Peer, name string) (admin.Spread, error) {
	err := g.updateRoster(func(c *roster.Content) (err error) {
		if !c.Remove(name, time.Now().UTC()) {
			_, err = g.enrolled(name)
		}
		return err
	})
	if err != nil {
		return admin.Spread{}, err
	}
	return admin.Spread{MissedGateways: g.syncGateways(ctx)}, nil
}

func (g *Gateway) label(ctx context.Context, _ *server.Peer, r admin.LabelRequest) (spread admin.Spread, err error) {
	host, err := g.enrolled(r.Host)
	if err != nil {
		return spread, err
	}
	if err := r.Set.Validate(); err != nil {
		return spread, tool.Invalid("invalid_label", "%v", err)
	}
	if slices.ContainsFunc(g.now.Load().Inventory.Hosts, func(h *inventory.Host) bool { return h.Name == r.Host && len(h.Labels) > 0 }) {
		return spread, tool.Invalid("not_enrolled", "the labels of %s come from %s: change them there, and reload", r.Host, HostsFile)
	}
	err = g.updateRoster(func(c *roster.Content) error {
		m := c.Members[host.key]
		spread.Labels = inventory.Labels{}
		maps.Copy(spread.Labels, m.Labels)
		for _, key := range r.Unset {
			if _, has := spread.Labels[key]; !has {
				return tool.Invalid("invalid_label", "%s has no label %.80q%s", r.Host, key, tool.Suggest(key, slices.Sorted(maps.Keys(m.Labels))))
			}
			delete(spread.Labels, key)
		}
		maps.Copy(spread.Labels, r.Set)
		// Later than the labels that it replaces, even if another gateway's clock is ahead.
		m.Labels, m.Labelled = spread.Labels, slices.MaxFunc([]time.Time{time.Now().UTC(), m.Labelled.Add(time.Millisecond)}, time.Time.Compare)
		c.Members[host.key] = m
		return nil
	})
	if err == nil {
		spread.MissedGateways, spread.MissedHosts = g.syncGateways(ctx), g.renew(ctx, []string{r.Host})
	}
	return spread, err
}

// rotateGossipKey also finishes a rotation that was cut short.
func (g *Gateway) rotateGossipKey(ctx context.Context, _ *server.Peer, _ admin.None) (spread admin.Spread, err error) {
	for step := 1; step%stepsPerRotation != 0; {
		err := g.updateRoster(func(c *roster.Content) error {
			c.GossipStep++
			step = c.GossipStep
			return nil
		})
		if err != nil {
			return spread, err
		}
		spread.MissedGateways, spread.MissedHosts = g.syncGateways(ctx), g.renewAll(ctx)
	}
	return spread, nil
}

// updateRoster changes the roster, and puts the change in force.
func (g *Gateway) updateRoster(change func(*roster.Content) error) error {
	changed, err := g.roster.Update(change)
	if changed {
		g.refresh()
	}
	return err
}
