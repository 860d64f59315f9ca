// Package state says where configuration and state are, and reads and writes
// state files: JSON with a format version, replaced atomically.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/renameio/v2/maybe"
)

// The folders of an installation for the whole machine.
const (
	SystemConfigDir = "/etc/fleetmcp"
	SystemStateDir  = "/var/lib/fleetmcp"
)

// PasswordsDir holds the passwords of imported hosts, in the configuration folder.
const PasswordsDir = "passwords"

// Dirs are the folders of one installation. A gateway and a node may share
// them: each keeps its state in a sub-folder of its own.
type Dirs struct{ Config, State string }

// Locate returns the folders that go with a --config-dir, which may be empty.
// Root uses the system's folders and others their XDG folders; any other
// configuration folder holds its own state, in "state".
func Locate(configDir string) (Dirs, error) {
	system, personal := Dirs{SystemConfigDir, SystemStateDir}, Personal()
	switch configDir, err := filepath.Abs(cmp.Or(configDir, Default().Config)); {
	case err != nil:
		return Dirs{}, err
	case configDir == system.Config:
		return system, nil
	case configDir == personal.Config:
		return personal, nil
	default:
		return Dirs{configDir, filepath.Join(configDir, "state")}, nil
	}
}

// Default returns the folders that are used without --config-dir.
func Default() Dirs {
	if os.Geteuid() == 0 {
		return Dirs{SystemConfigDir, SystemStateDir}
	}
	return Personal()
}

// Personal returns the invoking account's XDG folders.
func Personal() Dirs {
	home, _ := os.UserHomeDir()
	return Dirs{
		Config: filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "fleetmcp"),
		State:  filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "fleetmcp"),
	}
}

// Path returns a file name from the configuration, which is relative to its folder.
func (d Dirs) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(d.Config, name)
}

type file[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Load reads a state file of the given format into v. The error for a missing
// file matches fs.ErrNotExist.
func Load(path string, format int, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var f file[jsontext.Value]
	if err = json.Unmarshal(data, &f); err == nil && f.Format != format {
		return fmt.Errorf("%s has format %d, and this version reads format %d: run the version that wrote it", path, f.Format, format)
	}
	if err = cmp.Or(err, json.Unmarshal(f.Data, v)); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// Save replaces a state file, privately and durably.
func Save(path string, format int, v any) error {
	data, err := json.Marshal(file[any]{format, v}, json.Deterministic(true), jsontext.WithIndent("\t"))
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'), 0o600)
}

// WriteFile replaces a file atomically, and returns once the new name is on disk.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	if err := maybe.WriteFile(path, data, mode); err != nil || runtime.GOOS == "windows" {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
