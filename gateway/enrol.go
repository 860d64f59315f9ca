package gateway

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/membership"
	"fleetmcp/fleet/route"
	"fleetmcp/gateway/roster"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/server"
	"fleetmcp/tools/tool"
)

const (
	defaultInviteTTL   = 15 * time.Minute
	defaultReusableTTL = 24 * time.Hour
	defaultDropAfter   = time.Hour
	longestTTL         = 366 * 24 * time.Hour
)

func (g *Gateway) invite(_ context.Context, peer *server.Peer, r admin.InviteRequest) (admin.Invitation, error) {
	if err := checkInvite(r); err != nil {
		return admin.Invitation{}, tool.Invalid("invalid_invite", "%v", err)
	}
	ttl := cmp.Or(time.Duration(r.TTLSeconds)*time.Second, defaultInviteTTL)
	if r.Reusable {
		ttl = cmp.Or(time.Duration(r.TTLSeconds)*time.Second, defaultReusableTTL)
		r.DropAfterSeconds = cmp.Or(r.DropAfterSeconds, int64(defaultDropAfter.Seconds()))
	}
	invite := roster.Invite{Replace: r.Replace, Invitation: admin.Invitation{
		ID: route.NewID()[:8], Name: r.Name, Labels: r.Labels, Reusable: r.Reusable,
		DropAfterSeconds: r.DropAfterSeconds, Expires: tool.Now().Add(ttl + time.Second), By: peer.User,
	}}
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // it never fails
	_, err := g.roster.Update(func(c *roster.Content) error {
		c.Invites[sshauth.KeyLine(sshauth.KeyFromSeed(seed).PublicKey())] = invite
		if r.Reusable {
			return nil
		}
		return g.checkNameFree(c, r.Name, invite)
	})
	invite.Token = admin.Token{Seed: seed, Authority: g.authority.ca.PublicKey(), Addresses: g.ownAddresses(peer)}.String()
	return invite.Invitation, err
}

func checkInvite(r admin.InviteRequest) error {
	_, badPattern := path.Match(r.Name, "")
	switch longest := int64(longestTTL.Seconds()); {
	case r.TTLSeconds < 0 || r.TTLSeconds > longest || r.DropAfterSeconds < 0 || r.DropAfterSeconds > longest:
		return fmt.Errorf("a time must be positive, and at most %.0f days", longestTTL.Hours()/24)
	case r.Reusable && (badPattern != nil || !strings.ContainsAny(r.Name, "*?")):
		return fmt.Errorf("a reusable token is for a pattern of names, such as 'web-*', not %q", r.Name)
	case r.Reusable:
		return r.Labels.Validate()
	case strings.ContainsAny(r.Name, "*?"):
		return fmt.Errorf("%q is a pattern, which only a reusable token can have", r.Name)
	case r.DropAfterSeconds != 0:
		return fmt.Errorf("only the hosts of a reusable token are dropped")
	}
	return cmp.Or(inventory.ValidName(r.Name), r.Labels.Validate())
}

// checkNameFree ignores letter case, as DNS and OpenSSH do.
func (g *Gateway) checkNameFree(c *roster.Content, name string, invite roster.Invite) error {
	for taken := range c.Keys() {
		if strings.EqualFold(taken, name) {
			return tool.Invalid("name_in_use", `a host is enrolled as %s: choose another name, or first run "fleetctl remove %s"`, taken, taken)
		}
	}
	for _, entry := range g.now.Load().Inventory.Hosts {
		meant := entry.Name == name && !invite.Reusable && (invite.Replace || awaitsEnrolment(entry))
		if strings.EqualFold(entry.Name, name) && !meant {
			return tool.Invalid("name_in_use", "%s is a host of %s: choose another name, or take it out of that file", entry.Name, HostsFile)
		}
	}
	// With a certificate for that name, a host would pass for the gateway with whoever trusts the CA.
	for _, address := range g.now.Load().Gateways {
		if host, _, _ := net.SplitHostPort(address); invite.Reusable && strings.EqualFold(host, name) {
			return tool.Invalid("name_in_use", "%s is a gateway's address: choose another name", name)
		}
	}
	for _, other := range c.Invites {
		if invite.Reusable && !other.Reusable && !other.Used && strings.EqualFold(other.Name, name) {
			return tool.Invalid("name_in_use", "%s is kept for a token of its own: choose another name", other.Name)
		}
	}
	return nil
}

// ownAddresses returns where a new node may reach this gateway, the likeliest first.
func (g *Gateway) ownAddresses(peer *server.Peer) []string {
	if set := g.now.Load().Gateways; len(set) > 0 {
		return set
	}
	if bound := g.daemon.address; !bound.IP.IsUnspecified() {
		return []string{bound.String()}
	}
	const few = 4
	var addresses []string
	for _, ip := range membership.LocalAddresses() {
		addresses = append(addresses, net.JoinHostPort(ip.String(), strconv.Itoa(g.daemon.address.Port)))
	}
	used := peer.Conn.LocalAddr().String()
	if i := slices.Index(addresses, used); i > 0 {
		addresses[0], addresses[i] = used, addresses[0]
	} else if len(addresses) == 0 {
		return []string{used}
	}
	return addresses[:min(len(addresses), few)]
}

func (g *Gateway) listInvites(context.Context, *server.Peer, admin.None) (list []admin.Invitation, _ error) {
	for _, invite := range g.roster.Content().Invites {
		if !invite.Used && time.Now().Before(invite.Expires) {
			list = append(list, invite.Invitation)
		}
	}
	slices.SortFunc(list, func(a, b admin.Invitation) int { return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.ID, b.ID)) })
	return list, nil
}

func (g *Gateway) revokeInvite(_ context.Context, _ *server.Peer, id string) (admin.None, error) {
	_, err := g.roster.Update(func(c *roster.Content) error {
		before := len(c.Invites)
		if maps.DeleteFunc(c.Invites, func(_ string, i roster.Invite) bool { return i.ID == id && !i.Used }); len(c.Invites) == before {
			return tool.Invalid("invite_not_found", "this gateway has no token %.40q that can still be used", id)
		}
		return nil
	})
	return admin.None{}, err
}

// enrol uses a join token, whose key the peer has logged in with.
func (g *Gateway) enrol(peer *server.Peer, r admin.JoinRequest) (credentials admin.Credentials, err error) {
	entry := &audit.Entry{Event: audit.Admin, Tool: string(admin.Join), From: peer.Conn.RemoteAddr().String(), Status: tool.StatusOK}
	defer func() { g.recordAdmin(entry, err) }()
	hostKey, err := sshauth.ParsePublicKey(r.HostKey)
	if err != nil || hostKey.Type() != ssh.KeyAlgoED25519 {
		return credentials, tool.Invalid("invalid_host_key", "the host key must be a plain Ed25519 key")
	}
	if hostKey.Verify(admin.JoinChallenge(peer.Conn), &r.Proof) != nil {
		return credentials, tool.Denied("invalid_host_key", "the host has not shown that it holds this host key")
	}
	m := roster.Member{Enrolled: time.Now().UTC()}
	if r.Address != "" {
		from, _, _ := net.SplitHostPort(entry.From)
		host, port, _ := net.SplitHostPort(r.Address)
		address, err := inventory.WithPort(net.JoinHostPort(cmp.Or(host, from), port), "")
		if err != nil {
			return credentials, tool.Invalid("invalid_address", "%v", err)
		}
		m.Addresses = []string{address}
	}

	key, token := sshauth.KeyLine(hostKey), sshauth.KeyLine(peer.Key)
	entry.Key = sshauth.Fingerprint(hostKey)
	_, err = g.roster.Update(func(c *roster.Content) (err error) {
		invite, ok := c.Invites[token]
		if !ok || invite.Used {
			return tool.Denied("invalid_token", `this token has been used: "fleetctl invite" makes another`)
		}
		entry.User, entry.Message = invite.By, "with the token "+invite.ID
		if m.Name, err = nameFor(invite, r); err != nil {
			return err
		}
		if _, known := c.Members[key]; known {
			return tool.Invalid("invalid_host_key", "this host key has been enrolled before; is this machine a copy of another? Delete its state folder and join again")
		}
		if err := g.checkNameFree(c, m.Name, invite); err != nil {
			return err
		}
		entry.Hosts = m.Name
		m.Labels, m.DropAfterSeconds, m.Replaces = invite.Labels, invite.DropAfterSeconds, invite.Replace
		invite.Used = !invite.Reusable
		c.Members[key], c.Invites[token] = m, invite
		return g.audit.Begin(*entry)
	})
	if err != nil {
		return credentials, err
	}
	g.refresh()
	go g.syncGateways(g.daemon.ctx)
	return g.credentials(m.Name)
}

func nameFor(invite roster.Invite, r admin.JoinRequest) (string, error) {
	name := cmp.Or(r.Name, invite.Name)
	if invite.Reusable {
		name = cmp.Or(r.Name, r.Hostname)
	}
	if err := inventory.ValidName(name); err != nil {
		return "", tool.Invalid("invalid_name", "%v", err)
	}
	if !tool.Glob(invite.Name, name) {
		return "", tool.Invalid("invalid_name", "the token is for %s, not %s; --name sets the name", invite.Name, name)
	}
	return name, nil
}

// credentials returns what an enrolled host is to hold now.
func (g *Gateway) credentials(name string) (admin.Credentials, error) {
	now := g.now.Load()
	m, enrolled := now.members[name]
	key, err := sshauth.ParsePublicKey(m.key)
	if !enrolled || err != nil {
		return admin.Credentials{}, tool.Failed("name_in_use", "%s has just been removed, or was taken at another gateway", name)
	}
	return admin.Credentials{
		Name: name, Labels: m.host.Labels,
		Certificate:  sshauth.KeyLine(g.authority.certify(key, ssh.HostCert, m.host.Labels, name)),
		Authority:    sshauth.KeyLine(g.authority.ca.PublicKey()),
		RedactionKey: g.authority.redactionKey(),
		GossipKeys:   g.authority.gossipKeys(g.roster.Content().GossipStep),
		GossipPort:   now.gossipPort(), Gateways: now.Gateways,
	}, nil
}

func (s *Settings) gossipPort() int {
	_, port, _ := net.SplitHostPort(s.Gossip)
	number, _ := strconv.Atoi(port)
	return number
}
