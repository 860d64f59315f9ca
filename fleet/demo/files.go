//go:build linux

package demo

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/crypto/ssh/knownhosts"

	"fleetmcp/fleet/state"
	"fleetmcp/inventory/tomlfile"
	"fleetmcp/sshauth"
	"fleetmcp/tools/tool"
)

const (
	envFile = "env"
	// markFile says that a folder's daemons are a demo's, and may be deleted.
	markFile      = ".fleetmcp-demo"
	defaultGrants = "[grants.observe]\nhosts = \"all\"\ntools = [\"@read\"]\n"
)

// prepare clears away an earlier demo, and nothing that is anyone else's.
func prepare(dir string) error {
	ours, _ := filepath.Glob(filepath.Join(tool.Literal(dir), "node-[0-9]*"))
	ours = slices.DeleteFunc(ours, func(path string) bool { return strings.TrimRight(filepath.Base(path), "0123456789") != "node-" })
	for _, name := range []string{"gateway", "id_ed25519", "id_ed25519.pub", "known_hosts", "ssh_config", envFile} {
		ours = append(ours, filepath.Join(dir, name))
	}
	_, unmarked := os.Stat(filepath.Join(dir, markFile))
	if pid, running := state.Holder(filepath.Join(dir, "gateway", "state", "gateway")); running {
		return fmt.Errorf("a gateway (process %d) still runs in %s", pid, dir)
	}
	for _, path := range ours {
		if _, err := os.Lstat(path); err == nil && unmarked != nil {
			return fmt.Errorf("%s exists, and is not from a demo: choose another folder", path)
		} else if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	// Workers pass through, to their own folders.
	return errors.Join(os.MkdirAll(dir, 0o711), os.WriteFile(filepath.Join(dir, markFile), nil, 0o644))
}

// policyWith returns the grants with the demo's user added.
func (o Options) policyWith(key, token string) (string, error) {
	text := cmp.Or(strings.TrimPrefix(o.Grants, "\ufeff"), defaultGrants)
	var given sshauth.Policy
	if err := tomlfile.Decode("the grants", []byte(text), &given); err != nil {
		return "", err
	}
	names := o.UserGrants
	if names == nil {
		names = inOrder(text, slices.Sorted(maps.Keys(given.Grants)))
	}
	if len(names) == 0 {
		return "", errors.New("the grants have no table [grants.NAME]")
	}
	user, err := toml.Marshal(sshauth.User{Keys: []string{key}, Tokens: []string{token}, GrantNames: names, Admin: true})
	return fmt.Sprintf("%s\n[users.%s]\n%s", text, User, user), err
}

// inOrder sorts grants as their tables stand in the text, since a call uses the first that allows it.
func inOrder(text string, names []string) (ordered []string) {
	var parser unstable.Parser
	for parser.Reset([]byte(text)); parser.NextExpression(); {
		var path []string
		for key := parser.Expression().Key(); key.Next(); {
			path = append(path, string(key.Node().Data))
		}
		if len(path) > 1 && path[0] == "grants" && !slices.Contains(ordered, path[1]) {
			ordered = append(ordered, path[1])
		}
	}
	return append(ordered, slices.DeleteFunc(names, func(name string) bool { return slices.Contains(ordered, name) })...)
}

func (d *Daemon) write(name, text string) error {
	return os.WriteFile(filepath.Join(d.Dir, name), []byte(text), 0o600)
}

// StateDir returns the folder of the daemon's keys and audit log.
func (d *Daemon) StateDir() string {
	return filepath.Join(d.Dir, "state", strings.TrimPrefix(filepath.Base(d.Program), "fleet-"))
}

// HostKey returns the daemon's public key, as a line of authorized_keys.
func (d *Daemon) HostKey() (string, error) {
	text, err := os.ReadFile(filepath.Join(d.StateDir(), "host_key.pub"))
	return strings.TrimSpace(string(text)), err
}

// WriteClientFiles writes KnownHosts and SSHConfig for every daemon.
func (f *Fleet) WriteClientFiles() error {
	var known, config []byte
	for _, d := range append([]*Daemon{f.Gateway}, f.Nodes...) {
		key, err := d.HostKey()
		if err != nil {
			return err
		}
		host, port, _ := net.SplitHostPort(d.Address)
		known = fmt.Appendln(known, knownhosts.Normalize(d.Address), key)
		config = fmt.Appendf(config, "Host %s\n  HostName %s\n  Port %s\n", d.Name, host, port)
	}
	config = fmt.Appendf(config, "Host *\n  User %s\n  IdentityFile %q\n  IdentitiesOnly yes\n  UserKnownHostsFile %q\n  StrictHostKeyChecking yes\n",
		User, f.Identity, f.KnownHosts)
	return errors.Join(os.WriteFile(f.KnownHosts, known, 0o644), os.WriteFile(f.SSHConfig, config, 0o644))
}

// Env returns the variables that point fleetctl and other clients at the demo.
func (f *Fleet) Env() []string {
	return []string{
		"FLEET_GATEWAY=" + f.Gateway.Address, "FLEET_IDENTITY=" + f.Identity, "FLEET_KNOWN_HOSTS=" + f.KnownHosts,
		"FLEET_HTTP_URL=" + f.URL, "FLEET_TOKEN=" + f.Token,
	}
}

// EnvFile returns the file with Env as export lines. It appears last, and whole.
func (f *Fleet) EnvFile() string { return filepath.Join(f.Dir, envFile) }

func (f *Fleet) writeEnv() error {
	var text []byte
	for _, variable := range f.Env() {
		name, value, _ := strings.Cut(variable, "=")
		text = fmt.Appendf(text, "export %s=%s\n", name, shellescape.Quote(value))
	}
	return state.WriteFile(f.EnvFile(), text, 0o600)
}

// passable reports whether every account can reach what is in a folder, which
// is not so under root's home or in a folder of mktemp's.
func passable(dir string) bool {
	info, err := os.Stat(dir)
	return err == nil && info.Mode()&0o001 != 0 && (dir == "/" || passable(filepath.Dir(dir)))
}
