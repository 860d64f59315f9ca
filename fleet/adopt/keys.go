package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"fleetmcp/inventory"
	"fleetmcp/sshauth/dial"
)

const (
	askTimeout = 10 * time.Second
	askAtOnce  = 64
)

// An Origin is where an entry's host key is from.
type Origin string

// The origins.
const (
	Pinned      Origin = "hosts.toml"
	KnownHosts  Origin = "known_hosts"
	ByAuthority Origin = "authority"
	Accepted    Origin = "accepted"
	// NoKey is an entry that the gateway refuses to connect to.
	NoKey Origin = "none"
)

// findKeys gives each entry that has no host key the one that is on record, or
// else, if that is wanted, the one that it shows.
func (req *Request) findKeys(ctx context.Context, entries []*Entry, logins map[string]*inventory.Login) error {
	var open dial.Jumps
	defer open.Close()
	settle := func(e *Entry, way []string) error {
		err := req.lookUp(e)
		if err == nil && e.HostKey == NoKey && req.AcceptNew {
			e.accept(ctx, &open, way, logins)
		}
		if e.Change == Unchanged && e.HostKey != Pinned && e.HostKey != NoKey {
			e.Change = KeyAdded
		}
		return err
	}

	// Jump hosts come first, from the gateway outwards: each is reached through the one before.
	jumps := map[string]*Entry{}
	for _, e := range entries {
		if e.IsJump {
			jumps[e.Name] = e
		}
		for i, name := range e.Jump {
			if jump := jumps[name]; jump.HostKey == "" {
				if err := settle(jump, e.Jump[:i]); err != nil {
					return err
				}
			}
		}
	}
	var group errgroup.Group
	var done atomic.Int64
	group.SetLimit(askAtOnce)
	for _, e := range entries {
		if e.extra == nil || e.HostKey != "" {
			continue
		}
		group.Go(func() error {
			if req.Progress != nil {
				defer func() { req.Progress(int(done.Add(1)), len(entries)-len(jumps)) }()
			}
			return settle(e, e.Jump)
		})
	}
	return errors.Join(group.Wait(), ctx.Err())
}

// lookUp copies an entry's keys out of known_hosts, which the gateway's account
// may not be able to read. An authority is left where it is, beside its revocations.
func (req *Request) lookUp(e *Entry) error {
	if e.HostKey = Pinned; len(e.login.HostKeys) > 0 || e.login.KnownHosts != "" {
		return nil
	}
	e.HostKey, e.records = NoKey, dial.HostKeys{KnownHosts: e.extra.KnownHosts, Alias: e.extra.HostKeyAlias}
	if req.KnownHosts != "" {
		e.records.KnownHosts = []string{req.KnownHosts}
	}
	keys, byAuthority, err := e.records.OnRecord(e.Address)
	switch {
	case err != nil:
		return fmt.Errorf("host %s: %w", e.Name, err)
	case len(keys) > 0:
		e.pin(KnownHosts, keys...)
	case byAuthority && e.records.Alias == "": // hosts.toml has no HostKeyAlias
		for _, file := range e.records.KnownHosts {
			if _, here, _ := (dial.HostKeys{KnownHosts: []string{file}}).OnRecord(e.Address); here {
				e.HostKey, e.login.KnownHosts = ByAuthority, file
				break
			}
		}
	}
	return nil
}

// accept pins the key that a host shows, unless it is revoked. It leaves before
// logging in, so no password goes to a host that nobody has vouched for.
func (e *Entry) accept(ctx context.Context, open *dial.Jumps, way []string, logins map[string]*inventory.Login) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(1+len(way))*askTimeout)
	defer cancel()
	target := dial.Target{Address: e.Address, HostKeys: e.records}
	var err error
	if target.Jump, err = open.Open(ctx, way, logins); err != nil {
		e.Error = err.Error()
		return
	}
	key, err := target.ShownKey(ctx)
	if err != nil {
		e.Error = err.Error()
		return
	}
	e.pin(Accepted, key)
	e.Fingerprint = ssh.FingerprintSHA256(key)
}

func (e *Entry) pin(origin Origin, keys ...ssh.PublicKey) {
	e.HostKey = origin
	for _, key := range keys {
		if line := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))); !slices.Contains(e.login.HostKeys, line) {
			e.login.HostKeys = append(e.login.HostKeys, line)
		}
	}
}
