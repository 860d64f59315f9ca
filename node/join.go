//go:build linux

package node

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/dial"
)

// JoinOptions say how a node enrols. What is unset is left as node.toml has it.
type JoinOptions struct {
	Token admin.Token
	// Name is for a reusable token; the default is the machine's.
	Name   string
	Trust  Trust
	Policy string // a file
	// Gateway is the address to join through, in place of those in the token.
	Gateway string
	// Advertise is where the gateways reach this node, if not where it comes from and listens.
	Advertise      string
	Listen, Gossip *string
	DialOut        bool
}

// Joined is what came of a join.
type Joined struct {
	Name string
	// Notes say what the join has replaced or kept, which its user may not expect.
	Notes []string
}

// Join enrols this host, and writes its configuration. If the gateway refuses, nothing has changed.
func Join(ctx context.Context, dirs state.Dirs, o JoinOptions) (*Joined, error) {
	settings, err := o.settings(dirs)
	if err != nil {
		return nil, err
	}
	policyPath := dirs.Path(cmp.Or(settings.Policy, "policy.toml"))
	policy, err := joinPolicy(policyPath, o.Policy, o.Trust)
	if err != nil {
		return nil, err
	}
	request, err := o.request(settings)
	if err != nil {
		return nil, err
	}
	// The token is used up by asking, so what can fail here is tried first.
	if err := errors.Join(os.MkdirAll(dirs.Config, 0o755), makeStateDir(dirs)); err != nil {
		return nil, err
	}
	keyPath := hostKeyPath(dirs)
	if Enrolled(dirs) {
		keyPath += ".new" // a removed key stays revoked
		defer os.Remove(keyPath)
		defer os.Remove(keyPath + ".pub")
	}
	hostKey, err := sshauth.EnsureKey(keyPath)
	if err != nil {
		return nil, err
	}

	credentials, gateway, err := o.enrol(ctx, request, hostKey)
	if err != nil {
		return nil, err
	}
	joined := &Joined{Name: credentials.Name}
	var before admin.Credentials
	if state.Load(enrolmentPath(dirs), admin.CredentialsFormat, &before) == nil && before.Authority != credentials.Authority {
		settings.Gateways = nil
		joined.note("this host has left another fleet, where it was %s", before.Name)
	} else if before.Name != "" && before.Name != credentials.Name {
		joined.note(`this host is no longer %[1]s: if the fleet still lists that, run "fleetctl remove %[1]s"`, before.Name)
	}
	if !slices.Contains(settings.Gateways, gateway) {
		settings.Gateways = append(settings.Gateways, gateway)
	}
	if old, _ := os.ReadFile(policyPath); o.Trust == "" && o.Policy == "" && bytes.Equal(old, policy) {
		joined.note("the gateways may do what %s already allowed them; --trust would have set that anew", policyPath)
	}
	text, err := toml.Marshal(settings)
	return joined, errors.Join(err,
		os.Rename(keyPath, hostKeyPath(dirs)), os.Rename(keyPath+".pub", hostKeyPath(dirs)+".pub"),
		state.Save(enrolmentPath(dirs), admin.CredentialsFormat, credentials),
		joined.replace(policyPath, policy), joined.replace(dirs.Path(SettingsFile), text),
	)
}

// Enrolled reports whether this host has joined a fleet, which may since have removed it.
func Enrolled(dirs state.Dirs) bool { return exists(enrolmentPath(dirs)) }

func (o JoinOptions) settings(dirs state.Dirs) (Settings, error) {
	s, err := readSettings(dirs)
	if err != nil {
		return s, err
	}
	if exists(dirs.Path("gateway.toml")) {
		s.Policy = cmp.Or(s.Policy, "node-policy.toml") // policy.toml and the gossip port are the gateway's
		if !exists(dirs.Path(SettingsFile)) {
			s.Gossip = ":2203"
		}
	}
	if o.DialOut {
		s.DialOut, s.Listen, s.Gossip = true, "", "" // gossip cannot cross NAT
	}
	s.Listen, s.Gossip = *cmp.Or(o.Listen, &s.Listen), *cmp.Or(o.Gossip, &s.Gossip)
	return s, s.check()
}

func (o JoinOptions) request(s Settings) (r admin.JoinRequest, err error) {
	hostname, _ := os.Hostname()
	r.Name = o.Name
	r.Hostname, _, _ = strings.Cut(hostname, ".")
	host, port, _ := net.SplitHostPort(s.Listen)
	switch {
	case s.DialOut:
	case s.Listen == "" || port == "0":
		err = errors.New("the gateways must reach this node: give --listen a port, or use --dial-out")
	case o.Advertise != "":
		r.Address, err = inventory.WithPort(o.Advertise, port)
	case net.ParseIP(host).IsUnspecified():
		r.Address = ":" + port
	default:
		r.Address = s.Listen
	}
	return r, err
}

// enrol asks the first gateway that takes the token, and returns its address.
func (o JoinOptions) enrol(ctx context.Context, request admin.JoinRequest, hostKey ssh.Signer) (c admin.Credentials, gateway string, err error) {
	addresses := o.Token.Addresses
	if o.Gateway != "" {
		addresses = []string{o.Gateway}
	}
	if err := inventory.CompleteGateways(addresses); err != nil {
		return c, "", err
	}
	dialling, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, gateway, err := dial.First(dialling, addresses, func(ctx context.Context, address string) (*dial.Conn, error) {
		return admin.Gateway(address, "join", sshauth.KeyFromSeed(o.Token.Seed), o.Token.Authority).Dial(ctx)
	})
	if errors.Is(err, dial.ErrLoginRefused) {
		return c, "", errors.New(`the gateway does not take this token: it has expired or was revoked; "fleetctl invite" makes another`)
	} else if err != nil {
		return c, "", fmt.Errorf("%w\n--gateway gives another address of the gateway that made the token", err)
	}
	defer conn.Close()
	proof, err := hostKey.Sign(rand.Reader, admin.JoinChallenge(conn))
	if err != nil {
		return c, "", err
	}
	request.HostKey, request.Proof = sshauth.KeyLine(hostKey.PublicKey()), *proof
	c, err = admin.Join.Call(ctx, conn, request)
	return c, gateway, err
}

func (j *Joined) note(format string, args ...any) {
	j.Notes = append(j.Notes, fmt.Sprintf(format, args...))
}

// replace writes a file of the configuration, and keeps what it held as NAME.old, or NAME.old2 and so on.
func (j *Joined) replace(path string, text []byte) error {
	old, err := os.ReadFile(path)
	if bytes.Equal(old, text) {
		return nil
	} else if err == nil {
		kept := path + ".old"
		for n := 2; exists(kept); n++ {
			kept = fmt.Sprint(path, ".old", n)
		}
		j.note("%s is rewritten, and what it held is in %s", path, filepath.Base(kept))
		err = state.WriteFile(kept, old, 0o600)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return state.WriteFile(path, text, 0o600)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
