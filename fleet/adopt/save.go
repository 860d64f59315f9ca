package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
)

// save writes the passwords and then hosts.toml, or leaves neither.
func (r *Report) save(ctx context.Context, added *inventory.File, gateway account, dryRun bool) (err error) {
	var pins []inventory.Pin
	for _, e := range r.Entries {
		if e.Change == KeyAdded {
			pin := inventory.Pin{Table: "hosts", Name: e.Name, Keys: inventory.Login{HostKeys: e.login.HostKeys, KnownHosts: e.login.KnownHosts}}
			if e.IsJump {
				pin.Table = "jumps"
			}
			pins = append(pins, pin)
		}
	}
	if dryRun || len(added.Hosts)+len(added.Jumps)+len(pins) == 0 {
		return nil
	}

	dir := filepath.Dir(r.File)
	if err := os.MkdirAll(dir, 0o755); err != nil { //nolint:gosec // the gateway's account reads it
		return err
	}
	var written []string
	defer func() {
		if err != nil {
			for _, file := range slices.Concat(written, []string{state.PasswordsDir}) {
				_ = os.Remove(filepath.Join(dir, file)) // the folder stays if it holds others
			}
		}
	}()
	for _, e := range r.Entries {
		if e.Change != Added || e.extra == nil || e.extra.Password == "" {
			continue
		}
		if e.login.PasswordFile, err = writePassword(dir, e.Name, e.extra.Password, gateway); e.login.PasswordFile != "" {
			written = append(written, e.login.PasswordFile)
		}
		if err != nil {
			return fmt.Errorf("cannot keep the password of %s: %w", e.Name, err)
		}
	}
	return update(ctx, r.File, func(text []byte) ([]byte, error) { return inventory.Append(r.File, text, added, pins...) })
}

// writePassword returns the file that it made, relative to dir. It takes none
// that exists, since another entry may use it.
func writePassword(dir, host, password string, gateway account) (name string, err error) {
	// The folder is the gateway's, so root follows no link out of the configuration.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if err = root.Mkdir(state.PasswordsDir, 0o700); err == nil {
		err = gateway.own(root, state.PasswordsDir)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	name = state.PasswordsDir + "/" + host
	for n := 2; ; n++ {
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			name = fmt.Sprint(state.PasswordsDir, "/", host, ".", n)
			continue
		}
		if err != nil {
			return "", err
		}
		_, err = file.WriteString(password + "\n")
		return name, errors.Join(err, gateway.own(root, name), file.Sync(), file.Close())
	}
}
