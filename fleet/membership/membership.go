// Package membership is the fleet's gossip, through hashicorp/memberlist and
// always encrypted.
//
// Whoever holds the gossip key can forge any member, so what is heard here is
// a hint about who is up and where. It is never identity, and has no labels.
package membership

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"log/slog"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

// Port is the default gossip port.
const Port = "2202"

const (
	// memberlist never rejoins by itself. A member that sees no gateway tries its seeds
	// often. Each join carries the whole fleet, so peers are tried only now and
	// then, which heals a partition that split the gateways too.
	lonelyRejoin  = 3 * time.Second
	settledRejoin = 2 * time.Minute
	leaveTimeout  = 500 * time.Millisecond
)

// Config describes a member.
type Config struct {
	// Name is a host's name. A gateway has none.
	Name string
	// Listen is the gossip address, for both UDP and TCP.
	Listen string
	// SSHPort is where a node serves links.
	SSHPort uint16
	// Seeds returns addresses to join through.
	Seeds func() []string
	// Neighbour, if set, returns the address of some other member, or "". Of a
	// machine's own addresses, that which leads there is announced, if there is no seed.
	Neighbour func() string
	// Hear, if set, is told what gossip says of hosts. It must not block.
	Hear func(Rumour)
}

// Member is this process's place in the gossip.
type Member struct {
	config  Config
	keyring *memberlist.Keyring
	table   *table
	keysMu  sync.Mutex // memberlist's keyring is not safe for concurrent changes
}

// New returns a member that has yet to Run. The first key encrypts, and all decrypt.
func New(config Config, keys [][]byte) (*Member, error) {
	if len(keys) == 0 {
		return nil, errors.New("gossip needs a key")
	}
	keyring, err := memberlist.NewKeyring(keys, keys[0])
	return &Member{config: config, keyring: keyring, table: newTable(config)}, err
}

// SetKeys replaces the keys.
func (m *Member) SetKeys(keys [][]byte) error {
	if len(keys) == 0 {
		return errors.New("gossip needs a key")
	}
	m.keysMu.Lock()
	defer m.keysMu.Unlock()
	// A keyring edits its list in place while gossip reads it, but makes a new one to add or to use a key.
	var errs []error
	for _, key := range keys {
		errs = append(errs, m.keyring.AddKey(key))
	}
	errs = append(errs, m.keyring.UseKey(keys[0]))
	for _, old := range slices.Backward(slices.Clone(m.keyring.GetKeys())) {
		if !slices.ContainsFunc(keys, func(key []byte) bool { return string(key) == string(old) }) {
			errs = append(errs, m.keyring.RemoveKey(old))
		}
	}
	return errors.Join(errs...)
}

// Run gossips until ctx ends, and then says goodbye. A port that is taken or a
// network that is not up yet is logged and tried again, since calls do not need gossip.
func (m *Member) Run(ctx context.Context) {
	for reported := false; ctx.Err() == nil; {
		if err := m.runAtOneAddress(ctx); err != nil {
			if !reported {
				slog.Warn("gossip is off until this is mended; calls work without it", "listen", m.config.Listen, "error", err)
			}
			reported = true
			sleep(ctx, lonelyRejoin)
		}
	}
}

// runAtOneAddress returns when ctx ends or the machine's address changes.
func (m *Member) runAtOneAddress(ctx context.Context) error {
	bind, err := net.ResolveUDPAddr("udp", m.config.Listen)
	if err != nil {
		return err
	}
	address, err := m.ownAddress(bind)
	if err != nil {
		return err
	}
	list, err := memberlist.Create(m.settings(bind, address))
	if err != nil {
		return err
	}
	defer m.table.clear()
	defer list.Shutdown() //nolint:errcheck // it always returns nil

	for joined := (time.Time{}); ctx.Err() == nil; {
		if time.Since(joined) > settledRejoin {
			joined = time.Now()
			m.join(ctx, list, m.table.peers())
		} else if !m.table.settled() {
			m.join(ctx, list, nil)
		}
		sleep(ctx, lonelyRejoin)
		if now, err := m.ownAddress(bind); err == nil && now != address {
			return nil
		}
	}
	// A crash looks the same to memberlist, so the goodbye goes in the metadata.
	// A join hands that over at once, where a broadcast would wait for the next round of gossip.
	m.table.leaving.Store(true)
	_ = list.UpdateNode(time.Nanosecond) // the error is that it has not waited
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	m.join(leaving, list, m.table.peers())
	return nil
}

func (m *Member) settings(bind *net.UDPAddr, address netip.Addr) *memberlist.Config {
	c := memberlist.DefaultLANConfig()
	// Each start is a new member. So a host with a new address need not wait for
	// its old self to be declared dead, and an impostor cannot hold its name.
	c.Name = m.config.Name + nameSeparator + rand.Text()[:8]
	if bind.IP != nil {
		c.BindAddr = bind.IP.String()
	}
	c.BindPort, c.AdvertiseAddr, c.AdvertisePort = bind.Port, address.String(), bind.Port
	c.Keyring, c.Label = m.keyring, "fleetmcp"
	c.Delegate, c.Events = m.table, m.table
	c.Logger = log.New(io.Discard, "", 0)
	c.DeadNodeReclaimTime = time.Second
	// Slower than memberlist's own pace, since links notice a failure first and an idle node must cost nothing.
	c.ProbeInterval, c.ProbeTimeout, c.GossipInterval = 3*time.Second, time.Second, time.Second
	c.SuspicionMult, c.SuspicionMaxTimeoutMult = 2, 2
	c.PushPullInterval, c.TCPTimeout = time.Minute, 3*time.Second
	c.EnableCompression = false
	return c
}

// join goes through the seeds, and through these peers if none of them answers.
func (m *Member) join(ctx context.Context, list *memberlist.Memberlist, peers []string) {
	seeds := slices.Concat(m.config.Seeds(), peers)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i, seed := range seeds {
			if slices.Index(seeds, seed) < i || ctx.Err() != nil {
				continue
			}
			if _, err := list.Join([]string{seed}); err == nil && m.table.settled() {
				return
			}
		}
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// ownAddress returns the address at which the others reach this machine.
func (m *Member) ownAddress(bind *net.UDPAddr) (netip.Addr, error) {
	if bind.IP != nil && !bind.IP.IsUnspecified() {
		return bind.AddrPort().Addr().Unmap(), nil
	}
	others := m.config.Seeds()
	if len(others) == 0 && m.config.Neighbour != nil {
		others = []string{m.config.Neighbour()}
	}
	for _, other := range others {
		// This asks the routing table, and sends nothing.
		if route, err := net.Dial("udp", other); err == nil {
			route.Close()
			return route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
		}
	}
	if all := LocalAddresses(); len(all) > 0 {
		return all[0], nil
	}
	return netip.Addr{}, errors.New("this machine has no network address")
}

// LocalAddresses lists the addresses by which other machines may reach this one.
func LocalAddresses() []netip.Addr {
	networks, _ := net.InterfaceAddrs()
	var addresses []netip.Addr
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}

// sleep waits for about d: the jitter keeps a fleet from acting in step.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d*3/4 + mathrand.N(d/2)):
	}
}
