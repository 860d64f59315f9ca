package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/membership"
	"fleetmcp/fleet/state"
	"fleetmcp/gateway/web"
	"fleetmcp/inventory"
	"fleetmcp/inventory/tomlfile"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools"
	"fleetmcp/tools/tool"
)

// The files of the configuration folder.
const (
	SettingsFile = "gateway.toml"
	PolicyFile   = "policy.toml"
	HostsFile    = "hosts.toml"
)

// Settings are the content of gateway.toml.
type Settings struct {
	// Listen is for SSH. Gossip may be empty, to open no such port.
	Listen string `toml:"listen"`
	Gossip string `toml:"gossip"`
	// Gateways are the SSH addresses at which nodes and gateways reach every
	// gateway of the fleet, this one included. The default is this machine's addresses.
	Gateways    tomlfile.Strings `toml:"gateways,omitempty"`
	DefaultHost string           `toml:"default_host,omitempty"`
	// ApprovalTTL is how long a call waits for a second person.
	ApprovalTTL tomlfile.Duration `toml:"approval_ttl"`
	HTTP        web.Config        `toml:"http"`
	Audit       audit.Options     `toml:"audit,omitempty"`
}

// DefaultSettings returns the value of each setting that gateway.toml omits.
func DefaultSettings() Settings {
	return Settings{Listen: ":" + inventory.GatewayPort, Gossip: ":" + membership.Port, ApprovalTTL: tomlfile.Duration{Duration: time.Hour}, HTTP: web.DefaultConfig()}
}

// LoadSettings reads gateway.toml.
func LoadSettings(dirs state.Dirs) (Settings, error) {
	s, path := DefaultSettings(), dirs.Path(SettingsFile)
	err := tomlfile.Load(path, &s)
	if errors.Is(err, fs.ErrNotExist) {
		return s, fmt.Errorf(`there is no %s: run "fleet-gateway init", or give --config-dir`, path)
	} else if err != nil {
		return s, err
	}
	if err := s.check(); err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	s.Audit.Dir = dirs.Path(cmp.Or(s.Audit.Dir, filepath.Join(StateDir(dirs), "audit")))
	for _, file := range []*string{&s.HTTP.CertFile, &s.HTTP.KeyFile} {
		if *file != "" {
			*file = dirs.Path(*file)
		}
	}
	return s, nil
}

func (s *Settings) check() error {
	if s.Listen == "" {
		return errors.New(`listen is empty: to serve this machine alone, write "127.0.0.1:2200"`)
	}
	if s.ApprovalTTL.Duration <= 0 {
		return errors.New("approval_ttl must be longer than nothing")
	}
	if s.DefaultHost != "" {
		if _, err := inventory.ParseSelector(s.DefaultHost); err != nil {
			return fmt.Errorf("default_host: %w", err)
		}
	}
	return errors.Join(
		inventory.CheckListen("listen", s.Listen), inventory.CheckListen("gossip", s.Gossip),
		inventory.CompleteGateways(s.Gateways), s.HTTP.Validate(),
	)
}

// StateDir returns the folder of the gateway's keys, roster and audit log.
func StateDir(dirs state.Dirs) string { return filepath.Join(dirs.State, "gateway") }

// Catalogue returns every tool that a gateway serves.
func Catalogue() tool.Catalogue { return slices.Concat(builtin.Tools(), tools.Host()) }

// Config is the three files, read together.
type Config struct {
	Settings
	Policy    *sshauth.Policy
	Inventory *inventory.File
}

// LoadConfig reads and checks every file of the configuration.
func LoadConfig(dirs state.Dirs) (c *Config, err error) {
	c = new(Config)
	if c.Settings, err = LoadSettings(dirs); err != nil {
		return nil, err
	}
	if c.Policy, err = sshauth.LoadPolicy(dirs.Path(PolicyFile), Catalogue()); err != nil {
		return nil, err
	}
	if c.Inventory, err = inventory.Load(dirs.Path(HostsFile)); errors.Is(err, fs.ErrNotExist) {
		c.Inventory, err = new(inventory.File), nil
	}
	return c, err
}
