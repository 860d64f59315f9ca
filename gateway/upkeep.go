package gateway

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"fleetmcp/fleet/builtin"
	"fleetmcp/gateway/links"
	"fleetmcp/gateway/roster"
	"fleetmcp/inventory"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/tool"
)

const (
	syncInterval     = 5 * time.Second
	sightingInterval = time.Minute
	dropInterval     = time.Second
	renewTimeout     = 10 * time.Second
	renewalsAtOnce   = 128
)

// keepHouse does what is due from time to time, until ctx ends.
func (g *Gateway) keepHouse(ctx context.Context) error {
	started := time.Now()
	syncs, sightings, drops, renewals := time.After(0), time.Tick(sightingInterval), time.Tick(dropInterval), time.Tick(renewalInterval)
	for {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case <-syncs:
			g.syncGateways(ctx)
			syncs = time.After(syncInterval)
		case <-sightings:
			err = g.rememberSightings()
		case <-drops:
			err = g.dropLost(ctx, started)
		case <-renewals:
			g.renewAll(ctx)
		case <-g.daemon.renewals:
			g.renewAll(ctx)
		}
		if err != nil {
			slog.Error("the roster cannot be written", "error", err)
		}
	}
}

// linked follows a host to the address where it has answered, and brings its credentials up to date.
func (g *Gateway) linked(l *links.Link, address string) {
	if g.daemon == nil {
		return // the roster is the daemon's to write
	}
	key := g.now.Load().members[l.Name()].key
	if known := g.roster.Content().Members[key].Addresses; len(known) > 0 && known[0] != address {
		err := g.updateRoster(func(c *roster.Content) error {
			if m := c.Members[key]; len(m.Addresses) > 0 {
				c.Members[key] = m.MovedTo(address, time.Now().UTC())
			}
			return nil
		})
		slog.Info("a host has moved", "host", l.Name(), "address", address, "error", err)
	}
	g.renew(g.daemon.ctx, []string{l.Name()})
}

func (g *Gateway) renewAll(ctx context.Context) (missed string) {
	return g.renew(ctx, slices.Collect(maps.Keys(g.now.Load().members)))
}

// renew sends hosts their credentials, and returns those that it missed as a selector.
func (g *Gateway) renew(ctx context.Context, names []string) string {
	var (
		all    errgroup.Group
		mu     sync.Mutex
		missed []string
	)
	all.SetLimit(renewalsAtOnce)
	for _, name := range names {
		all.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, renewTimeout)
			defer cancel()
			credentials, err := g.credentials(name)
			if l := g.links.Of(name); err != nil || l == nil || l.Renew(ctx, credentials) != nil {
				mu.Lock()
				defer mu.Unlock()
				missed = append(missed, name)
			}
			return nil
		})
	}
	_ = all.Wait()
	return inventory.Fold(missed)
}

// rememberSightings keeps when each host was last seen, for after a restart and for the other gateways.
func (g *Gateway) rememberSightings() error {
	_, err := g.roster.Update(func(c *roster.Content) error {
		for _, enrolled := range g.now.Load().members {
			if m, row := c.Members[enrolled.key], g.Describe(enrolled.host); !row.LastSeen.IsZero() && !row.LastSeen.Before(m.Seen) {
				m.Seen, m.Left = row.LastSeen, row.State == builtin.Left
				c.Members[enrolled.key] = m
			}
		}
		return nil
	})
	return err
}

// dropLost removes the hosts of reusable tokens that have been down for too long.
// Time before this gateway started does not count, since nobody was looking.
func (g *Gateway) dropLost(ctx context.Context, started time.Time) error {
	lost := func() (names []string) {
		members := g.roster.Content().Members
		for name, enrolled := range g.now.Load().members {
			m := members[enrolled.key]
			if m.DropAfterSeconds == 0 {
				continue
			}
			row := g.Describe(enrolled.host)
			last := slices.MaxFunc([]time.Time{started, m.Enrolled, m.Seen, row.LastSeen}, time.Time.Compare)
			if (row.State == builtin.Down || row.State == builtin.Left) && time.Since(last) > time.Duration(m.DropAfterSeconds)*time.Second {
				names = append(names, name)
			}
		}
		return names
	}
	// Another gateway may still see them, and a removal is final.
	if lost() == nil || len(g.syncGateways(ctx)) > 0 {
		return nil
	}
	names := lost()
	if names == nil {
		return nil
	}
	return g.updateRoster(func(c *roster.Content) error {
		for _, name := range names {
			c.Remove(name, time.Now().UTC())
		}
		return g.audit.Commit(&audit.Entry{
			Event: audit.Admin, Tool: "remove", Hosts: inventory.Fold(names), Status: tool.StatusOK, Message: "down for longer than their token allows",
		})
	})
}
