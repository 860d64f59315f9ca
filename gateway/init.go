package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"fleetmcp/fleet/state"
	"fleetmcp/sshauth"
)

// Account runs the gateway where a package has made it. No worker uses it.
const Account = "fleetmcp-gateway"

// InitOptions describe a new gateway.
type InitOptions struct {
	Settings Settings
	User     string
	// Keys are the first user's, as lines of authorized_keys.
	Keys []string
	// CA is a file with another gateway's ca_key, to serve the same fleet.
	CA string
}

// Initialised says how the first user reaches a new gateway from its own machine.
type Initialised struct {
	Address, KnownHosts string
	HostKey             ssh.PublicKey
}

// Init makes a gateway's keys and files, with one user who may read every host. It replaces nothing.
func Init(dirs state.Dirs, o InitOptions) (*Initialised, error) {
	files, err := o.files(dirs)
	if err != nil {
		return nil, err
	}
	// Others may pass through the state folder, which a node's workers can share.
	if err := errors.Join(os.MkdirAll(dirs.Config, 0o755), os.MkdirAll(dirs.State, 0o711), os.MkdirAll(StateDir(dirs), 0o700)); err != nil {
		return nil, err
	}
	if o.CA != "" {
		if err := copyCA(o.CA, caPath(dirs)); err != nil {
			return nil, err
		}
	}
	if _, err := sshauth.EnsureKey(caPath(dirs)); err != nil {
		return nil, err
	}
	hostKey, err := sshauth.EnsureKey(hostKeyPath(dirs))
	if err != nil {
		return nil, err
	}

	host, port, _ := net.SplitHostPort(o.Settings.Listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	made := &Initialised{Address: net.JoinHostPort(host, port), KnownHosts: dirs.Path("gateway_known_hosts"), HostKey: hostKey.PublicKey()}
	known := knownhosts.Line(append([]string{made.Address}, o.Settings.Gateways...), made.HostKey) + "\n"
	if err := state.WriteFile(made.KnownHosts, []byte(known), 0o644); err != nil {
		return nil, err
	}
	for _, f := range files {
		if err := state.WriteFile(dirs.Path(f.name), f.text, 0o640); err != nil {
			return nil, err
		}
	}
	return made, handOver(dirs)
}

type configFile struct {
	name string
	text []byte
}

// files returns what is to be written, gateway.toml last: until that exists, Init can be run again.
func (o InitOptions) files(dirs state.Dirs) ([]configFile, error) {
	if _, err := os.Stat(dirs.Path(SettingsFile)); err == nil {
		return nil, fmt.Errorf("%s exists, so this gateway has been set up", dirs.Path(SettingsFile))
	}
	if err := cmp.Or(o.Settings.check(), sshauth.ValidName(o.User)); err != nil {
		return nil, err
	}
	settings, err := toml.Marshal(o.Settings)
	if err != nil {
		return nil, err
	}
	first, err := toml.Marshal(sshauth.User{Keys: o.Keys, GrantNames: []string{"observe"}, Admin: true})
	if err != nil {
		return nil, err
	}
	policy := fmt.Appendf(nil, firstPolicy, tomlKey(o.User), first)
	if _, err := sshauth.ParsePolicy(dirs.Path(PolicyFile), policy, Catalogue()); err != nil {
		return nil, err
	}
	if old, err := os.ReadFile(dirs.Path(PolicyFile)); err == nil && string(old) != string(policy) {
		return nil, fmt.Errorf("%s exists: move it away; if it is this machine's node's, name its new place as policy in node.toml", dirs.Path(PolicyFile))
	}
	files := []configFile{{PolicyFile, policy}}
	if _, err := os.Stat(dirs.Path(HostsFile)); errors.Is(err, fs.ErrNotExist) {
		files = append(files, configFile{HostsFile, []byte(firstHosts)})
	}
	return append(files, configFile{SettingsFile, settings}), nil
}

func tomlKey(name string) string {
	line, _ := toml.Marshal(map[string]int{name: 0})
	return strings.TrimSuffix(string(line), " = 0\n")
}

const firstPolicy = `# Nothing is allowed unless a grant says so. Edit with "fleet-gateway policy edit".

[users.%s]
%s
# Every tool that changes nothing, as each node's unprivileged account.
[grants.observe]
hosts = "all"
tools = ["@read"]
`

const firstHosts = `# Hosts that do not enrol with "fleetctl invite". "fleetctl import" adds entries like this:
#
# [hosts.web-1]
# via = "sshd"
# address = "web-1.example.com"
# user = "deploy"
# known_hosts = "known_hosts"
# labels = { role = "web" }
`

func copyCA(from, to string) error {
	given, err := sshauth.LoadKey(from)
	if err != nil {
		return err
	}
	if own, err := sshauth.LoadKey(to); err == nil && !sshauth.SameKey(own.PublicKey(), given.PublicKey()) {
		return fmt.Errorf("%s holds another fleet's CA", to)
	}
	text, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return errors.Join(state.WriteFile(to, text, 0o600), state.WriteFile(to+".pub", ssh.MarshalAuthorizedKey(given.PublicKey()), 0o644))
}

// handOver gives the gateway's account its state, and leave to read its configuration.
func handOver(dirs state.Dirs) error {
	account, err := user.Lookup(Account)
	if err != nil || dirs.Config != state.SystemConfigDir {
		return nil //nolint:nilerr // then whoever ran init runs the gateway
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	give := func(path string, _ fs.DirEntry, err error) error { return cmp.Or(err, os.Lchown(path, uid, gid)) }
	// Hosts may have been imported first.
	if err := filepath.WalkDir(dirs.Path(state.PasswordsDir), give); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(
		os.Chown(dirs.Path(SettingsFile), 0, gid), os.Chown(dirs.Path(PolicyFile), 0, gid), os.Chown(dirs.Path(HostsFile), 0, gid),
		filepath.WalkDir(StateDir(dirs), give),
	)
}
