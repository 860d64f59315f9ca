package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/install"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

type installFlags struct {
	configDir, from, policy string
	service                 bool
	install.Service
}

func (a *app) installCommand() *cobra.Command {
	var f installFlags
	cmd := &cobra.Command{
		Use: "install SELECTOR", Short: "Copy fleet-node to hosts that are reached through OpenSSH", GroupID: groupManage,
		Long: "Copies fleet-node to the hosts of hosts.toml that have via = \"sshd\", which gives them every tool. Run it on\n" +
			"the gateway's machine. With --service it also enrols them and starts the daemon, which needs an admin.",
		Example: `fleetctl install all
fleetctl install role=web --from dist
fleetctl install 'db-*' --service --sudo --trust full`,
		Args: exactly(1),
		RunE: func(cmd *cobra.Command, words []string) error {
			for _, name := range []string{"sudo", "trust", "policy", "dial-out"} {
				if cmd.Flags().Changed(name) && !f.service {
					return wrongCall("--%s needs --service", name)
				}
			}
			request, err := f.request(words[0])
			if err != nil {
				return err
			}
			return a.runInstall(cmd.Context(), request)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.from, "from", "", "the `folder` with fleet-node or linux_ARCH/fleet-node (default that of fleetctl)")
	flags.BoolVar(&f.service, "service", false, "also make the account fleetmcp, install the unit, enrol the host and start it")
	flags.BoolVar(&f.Sudo, "sudo", false, "become root with sudo, where the login is not root")
	flags.StringVar(&f.Trust, "trust", "", "read (default): the gateway may read as the unprivileged account; full: it decides everything, root included")
	flags.StringVar(&f.policy, "policy", "", "give each node the policy in this `file`, with any direct users")
	flags.BoolVar(&f.DialOut, "dial-out", false, "have each node open no port, and connect to the gateways")
	flags.StringVar(&f.configDir, "config-dir", "", "the gateway's configuration `folder`")
	completeFlag(cmd, "trust", cobra.FixedCompletions([]string{"read", "full"}, noFiles))
	for _, name := range []string{"from", "policy", "config-dir"} {
		completeFlag(cmd, name, completeLocalFile)
	}
	return cmd
}

func (f installFlags) request(text string) (r install.Request, err error) {
	selector, err := inventory.ParseSelector(text)
	if err != nil {
		return r, wrongCall("%v", err)
	}
	if !slices.Contains([]string{"", "read", "full"}, f.Trust) {
		return r, wrongCall("--trust is read or full, not %q", f.Trust)
	}
	if f.policy != "" {
		if f.Policy, err = os.ReadFile(f.policy); err != nil {
			return r, wrongCall("--policy: %v", err)
		}
	}
	if f.service {
		r.Service = &f.Service
	}
	if r.From = f.from; f.from == "" {
		self, err := os.Executable()
		if err != nil {
			return r, err
		}
		r.From = filepath.Dir(self)
	}
	if _, err := os.ReadDir(r.From); err != nil {
		return r, wrongCall("--from: %v", err)
	}

	dirs, err := state.Locate(f.configDir)
	if err != nil {
		return r, err
	}
	file, err := inventory.Load(dirs.Path("hosts.toml"))
	if err != nil {
		return r, fmt.Errorf("%w\ninstall runs on the gateway's machine, and --config-dir names its folder", err)
	}
	if r.Hosts, err = selector.Resolve(file.Hosts); err != nil {
		return r, wrongCall("in %s: %v", dirs.Path("hosts.toml"), err)
	}
	if r.Jumps = file.Jumps; !slices.ContainsFunc(r.Hosts, func(h *inventory.Host) bool { return h.Via == inventory.ViaSSHD }) {
		return r, wrongCall(`no host of %s has via = "sshd", so there is no login to install through`, text)
	}
	return r, nil
}

func (a *app) runInstall(ctx context.Context, r install.Request) error {
	if r.Service != nil {
		// Whether this is an admin is better learnt before any host is touched.
		if _, err := administer(ctx, a, admin.ListInvites, admin.None{}); err != nil {
			return err
		}
		r.Service.Gateway = a.session.SSH
	}
	const steps = 1000
	progress := a.Err.StartProgress("logging in")
	r.Progress = func(done float64, sent int64) {
		progress.Update(int(steps*done), steps*len(r.Hosts), fmt.Sprintf("%d MB sent", sent>>20))
	}
	outcomes := install.Run(ctx, r)
	progress.Stop()
	err := a.printer().Value(outcomes, tool.Fields{{Name: "host"}, {Name: "change"}, {Name: "arch"}, {Name: "path"}, {Name: "note"}, {Name: "error", Table: "wide"}})
	for _, o := range outcomes {
		if o.Error != "" {
			a.Err.Say(console.Red, "%s: %s", o.Host, o.Error)
			err = exitFailure
		}
	}
	return err
}
