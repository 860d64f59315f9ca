//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"fleetmcp/fleet/membership"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/inventory/tomlfile"
	"fleetmcp/node/worker"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/machine/account"
	"fleetmcp/tools/tool"
)

// SettingsFile is the name of the node's settings in the configuration folder.
const SettingsFile = "node.toml"

// Settings are the content of node.toml, which need not exist.
type Settings struct {
	// Name is the host's name until it is enrolled; the default is the machine's.
	Name string `toml:"name,omitempty"`
	// Listen and Gossip are addresses, or empty to open no such port.
	Listen string `toml:"listen"`
	Gossip string `toml:"gossip"`
	// Gateways are SSH addresses, besides those that the gateways make known.
	Gateways tomlfile.Strings `toml:"gateways,omitempty"`
	// DialOut has the node connect to its gateways, for a host that they cannot reach.
	DialOut bool `toml:"dial_out,omitempty"`
	// Account is the unprivileged account of a node that runs as root.
	Account      string `toml:"account,omitempty"`
	Policy       string `toml:"policy,omitempty"`
	DockerSocket string `toml:"docker_socket,omitempty"`
	// Protect are more paths or globs that no grant opens.
	Protect tomlfile.Strings `toml:"protect,omitempty"`
	Audit   audit.Options    `toml:"audit,omitempty"`
}

// LoadSettings reads node.toml. The default of a setting that it omits is filled in.
func LoadSettings(dirs state.Dirs) (Settings, error) {
	s, err := readSettings(dirs)
	s.Policy = dirs.Path(cmp.Or(s.Policy, "policy.toml"))
	s.Audit.Dir = dirs.Path(cmp.Or(s.Audit.Dir, filepath.Join(StateDir(dirs), "audit")))
	return s, err
}

func readSettings(dirs state.Dirs) (Settings, error) {
	s := Settings{Listen: ":" + inventory.NodePort, Gossip: ":" + membership.Port}
	path := dirs.Path(SettingsFile)
	if err := tomlfile.Load(path, &s); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	if err := s.check(); err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func (s *Settings) check() error {
	if i := slices.IndexFunc(s.Protect, func(p string) bool { return !filepath.IsAbs(p) }); i >= 0 {
		return fmt.Errorf("protect: %q is not an absolute path", s.Protect[i])
	}
	if s.Name != "" {
		if err := inventory.ValidName(s.Name); err != nil {
			return fmt.Errorf("name: %w", err)
		}
	}
	return errors.Join(
		inventory.CheckListen("listen", s.Listen), inventory.CheckListen("gossip", s.Gossip),
		inventory.CompleteGateways(s.Gateways),
	)
}

// StateDir returns the folder of the node's keys, credentials and audit log.
func StateDir(dirs state.Dirs) string { return filepath.Join(dirs.State, "node") }

// unprivilegedAccount returns the account of a call that names none.
func (s Settings) unprivilegedAccount(ctx context.Context) (string, error) {
	if os.Geteuid() != 0 {
		return ownAccount(ctx), nil
	}
	user, err := account.Find(ctx, cmp.Or(s.Account, "fleetmcp"))
	if s.Account == "" && errors.Is(err, account.ErrNoAccount) {
		user, err = account.Find(ctx, "nobody")
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("the unprivileged account %s: %w; make it, or set account in %s", cmp.Or(s.Account, "fleetmcp"), err, SettingsFile)
	case user.UID == 0:
		return "", fmt.Errorf(`the unprivileged account cannot be %s, which is root: grant run_as = ["root"] where it is needed`, user.Name)
	}
	return user.Name, nil
}

func ownAccount(ctx context.Context) string {
	uid := uint32(os.Geteuid())
	return account.Names(ctx, []uint32{uid})[uid]
}

func (s Settings) workerOptions(dirs state.Dirs, unprivileged string) worker.Options {
	personal := state.Personal()
	var protected []string
	for _, path := range []string{
		dirs.Config, dirs.State, s.Policy, s.Audit.Dir, accountsDir(dirs),
		state.SystemConfigDir, state.SystemStateDir, personal.Config, personal.State,
	} {
		// Tools judge the real path of what they open.
		resolved, _ := filepath.EvalSymlinks(path)
		for _, spelling := range []string{path, cmp.Or(resolved, path)} {
			if !slices.ContainsFunc(protected, func(pattern string) bool { return tool.Within(pattern, spelling) }) {
				protected = append(protected, tool.Literal(spelling))
			}
		}
	}
	return worker.Options{
		Unprivileged: unprivileged, StateDir: accountsDir(dirs),
		DockerSocket: s.DockerSocket, Protected: append(protected, s.Protect...),
		GatewayState: filepath.Join(dirs.State, "gateway"),
	}
}
