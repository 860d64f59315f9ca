//go:build unix

package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/cmd/fleetctl/internal/sibling"
	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/dial"
)

// A daemon is a gateway or a node that is set up on this machine.
type daemon struct {
	side, program string
	dirs          state.Dirs
	stateDir      string
}

// Machine checks the gateway and the node that are set up in dirs, and reports whether there is one.
func (r *Report) Machine(ctx context.Context, dirs state.Dirs) (found bool) {
	for _, side := range []string{"gateway", "node"} {
		d := daemon{side, "fleet-" + side, dirs, filepath.Join(dirs.State, side)}
		// A node needs no settings, but has a key from its first start.
		_, noSettings := os.Stat(dirs.Path(side + ".toml"))
		if _, noKey := os.Stat(filepath.Join(d.stateDir, "host_key")); noSettings != nil && noKey != nil {
			continue
		}
		found = true
		if _, err := os.ReadDir(d.stateDir); errors.Is(err, fs.ErrPermission) {
			r.Add(Skipped, Config, "to check them, run: "+command("sudo", "fleetctl", "doctor", "--config-dir", dirs.Config),
				"the files of this machine's %s are closed to you", side)
			continue
		}
		policy := r.config(ctx, d)
		r.passes(Keys, "the "+side+"'s keys load", func() { r.keys(ctx, d) })
		r.passes(Permissions, "the "+side+"'s files have safe modes and owners", func() { r.permissions(d, policy) })
		if pid, running := state.Holder(d.stateDir); running {
			r.Add(OK, Daemon, "", "%s runs, as process %d", d.program, pid)
		} else if dirs.Config == state.SystemConfigDir {
			r.Add(Failed, Daemon, "systemctl enable --now "+d.program+"; if it stops again: journalctl -u "+d.program, "%s is not running", d.program)
		} else {
			r.Add(Warning, Daemon, "unless it is only used with stdio, run: "+command(d.program, "serve", "--config-dir", dirs.Config), "%s is not running", d.program)
		}
	}
	return found
}

// config asks the daemon's own program, since that alone knows its settings and tools. It returns the policy's file.
func (r *Report) config(ctx context.Context, d daemon) (policy string) {
	policy = d.dirs.Path("policy.toml")
	program, err := sibling.Find(d.program)
	if err != nil {
		r.Add(Skipped, Config, "install it, or put it on the PATH", "%s is not here to check its settings and policy", d.program)
		return policy
	}
	output, err := exec.CommandContext(ctx, program, "policy", "check", "--config-dir", d.dirs.Config).CombinedOutput()
	if err != nil {
		cause := strings.TrimPrefix(strings.TrimSpace(string(output)), d.program+": ")
		r.Add(Failed, Config, "mend that file; until then, the "+d.side+" neither starts nor reloads", "%s", cmp.Or(cause, err.Error()))
		return policy
	}
	if _, err := d.inventory(); err != nil {
		r.Add(Failed, Config, "mend that file; until then, the gateway neither starts nor reloads", "%v", err)
		return policy
	}
	r.Add(OK, Config, "", "the %s's files in %s load", d.side, d.dirs.Config)
	for line := range strings.Lines(string(output)) {
		if warning, ok := strings.CutPrefix(strings.TrimSpace(line), "warning: "); ok {
			r.Add(Warning, Config, command(d.program, "policy", "edit", "--config-dir", d.dirs.Config), "the %s's policy, %s", d.side, warning)
		} else if path, ok := strings.CutSuffix(line, ": ok\n"); ok {
			policy = path
		}
	}
	return policy
}

func (d daemon) inventory() (*inventory.File, error) {
	if d.side != "gateway" {
		return new(inventory.File), nil
	}
	file, err := inventory.Load(d.dirs.Path("hosts.toml"))
	if errors.Is(err, fs.ErrNotExist) {
		return new(inventory.File), nil
	}
	return file, err
}

// logins returns those of hosts.toml, one for each set of files. config has reported a broken file.
func (d daemon) logins() (all []inventory.Login) {
	file, err := d.inventory()
	if err != nil {
		return nil
	}
	seen := map[[3]string]bool{}
	add := func(l *inventory.Login) {
		if files := [3]string{l.IdentityFile, l.CertificateFile, l.PasswordFile}; files != [3]string{} && !seen[files] {
			seen[files] = true
			all = append(all, inventory.Login{IdentityFile: files[0], CertificateFile: files[1], PasswordFile: files[2]})
		}
	}
	for _, h := range file.Hosts {
		add(&h.Login)
	}
	for _, jump := range file.Jumps {
		add(jump)
	}
	return all
}

// ownKeys returns the daemon's private keys, with what to do about the loss of each.
func (d daemon) ownKeys() [][2]string {
	in := func(name string) string { return filepath.Join(d.stateDir, name) }
	if d.side == "node" {
		return [][2]string{{in("host_key"), "run fleetctl remove HOST, and enrol it again"}}
	}
	return [][2]string{
		{in("ca_key"), "restore it from a backup or another gateway; with a new CA, every node must enrol again"},
		{in("host_key"), "restore it from a backup; or make one with ssh-keygen -t ed25519 -N '', which clients must then accept"},
	}
}

func (r *Report) keys(ctx context.Context, d daemon) {
	for _, key := range d.ownKeys() {
		if _, err := sshauth.LoadKey(key[0]); err != nil {
			r.Add(Failed, Keys, key[1], "%v", err)
		}
	}
	for _, login := range d.logins() {
		if login.IdentityFile == "" {
			login.CertificateFile = "" // its key is in the gateway's agent, not in ours
		}
		if _, err := dial.TargetOf(ctx, &login); err != nil {
			r.Add(Failed, Keys, "mend the file or its name in hosts.toml, then run: fleetctl reload config", "%v", err)
		}
	}
	r.certificate(filepath.Join(d.stateDir, "enrolment.json"))
}

// certificate tells from a node's side whether its gateways still come, since they renew it long before it ends.
func (r *Report) certificate(path string) {
	const overdue = 15 * 24 * time.Hour
	var enrolment admin.Credentials
	if err := state.Load(path, admin.CredentialsFormat, &enrolment); errors.Is(err, fs.ErrNotExist) {
		return
	} else if err != nil {
		r.Add(Failed, Keys, "if it is damaged, run fleetctl remove HOST, and enrol it again", "%v", err)
		return
	}
	key, _ := sshauth.ParsePublicKey(enrolment.Certificate)
	if cert, ok := key.(*ssh.Certificate); ok {
		if ends := time.Unix(int64(cert.ValidBefore), 0); time.Until(ends) < overdue {
			r.Add(Warning, Keys, "check this machine's clock, and that fleetctl inventory lists "+enrolment.Name+" as up",
				"no gateway has renewed the node's certificate, which is valid until %s", ends.UTC().Format(time.DateOnly))
		}
	}
}
