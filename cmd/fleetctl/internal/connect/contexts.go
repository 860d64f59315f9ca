package connect

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"

	"fleetmcp/inventory/sshconfig"
	"fleetmcp/inventory/tomlfile"
)

// Contexts are settings saved under names, in contexts.toml of the user's configuration folder.
type Contexts struct {
	Current string              `toml:"current,omitempty" json:"current,omitzero"`
	Saved   map[string]Settings `toml:"contexts" json:"contexts"`
}

func contextsFile() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "fleetmcp", "contexts.toml"), err
}

// LoadContexts reads the saved contexts. A user with no file, or no home, has none.
func LoadContexts() (*Contexts, error) {
	contexts := &Contexts{Saved: map[string]Settings{}}
	file, homeless := contextsFile()
	if homeless != nil {
		return contexts, nil //nolint:nilerr // flags and variables must work from cron
	}
	if err := tomlfile.Load(file, contexts); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for name, saved := range contexts.Saved {
		if saved.Gateway == "" {
			return nil, fmt.Errorf("%s: the context %q needs a gateway", file, name)
		}
	}
	if _, ok := contexts.Saved[contexts.Current]; !ok && contexts.Current != "" {
		return nil, fmt.Errorf("%s: current is %q, but there is no such context", file, contexts.Current)
	}
	return contexts, nil
}

// Add saves settings under a name.
func (c *Contexts) Add(name string, s Settings) (err error) {
	c.Saved[name], err = s.absolute()
	return err
}

// absolute returns the settings with paths that hold in any working directory.
func (s Settings) absolute() (_ Settings, err error) {
	for _, path := range []*string{&s.Identity, &s.KnownHosts, &s.SSHConfig, &s.TokenFile} {
		if *path == "" || *path == "none" { // ssh -F none reads no file
			continue
		}
		if *path, err = filepath.Abs(sshconfig.ExpandHome(*path)); err != nil {
			return s, err
		}
	}
	return s, nil
}

// Write replaces the file in one step.
func (c *Contexts) Write() error {
	file, err := contextsFile()
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(file); err == nil {
		file = target // a link into a dotfiles repository stays a link
	}
	content, err := toml.Marshal(c)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	next := fmt.Sprintf("%s.%d", file, os.Getpid())
	if err := os.WriteFile(next, content, 0o600); err != nil {
		return errors.Join(err, os.Remove(next))
	}
	return os.Rename(next, file)
}
