package main

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/adopt"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory"
	"fleetmcp/inventory/importer"
	"fleetmcp/inventory/sshconfig"
	"fleetmcp/tools/tool"
)

type importFlags struct {
	configDir, format, only string
	labels                  []string
	acceptNew, dryRun       bool
}

func (a *app) importCommand() *cobra.Command {
	var f importFlags
	cmd := &cobra.Command{
		Use: "import [FILE]", Short: "Add the SSH hosts that you have to hosts.toml", GroupID: groupManage,
		Long: "Adds the hosts of an ssh_config (by default ~/.ssh/config), an Ansible inventory or a hosts.json to\n" +
			"hosts.toml; - reads standard input. Run it on the gateway's machine. Host keys are copied from known_hosts.",
		Example: `fleetctl import --only 'web-*' --label role=web
fleetctl import inventory/prod.yml --dry-run
fleetctl import hosts.json --accept-new
ansible-inventory -i aws_ec2.yml --list | fleetctl import -`,
		Args: atMost(1), ValidArgsFunction: completeLocalFile,
		RunE: func(cmd *cobra.Command, words []string) error {
			return a.runImport(cmd.Context(), cmp.Or(cmp.Or(words...), a.settings.SSHConfig, "~/.ssh/config"), len(words) == 0, f)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.only, "only", "", "take only the hosts of this `selector`; Ansible's groups are the label group")
	flags.StringArrayVar(&f.labels, "label", nil, "give every host this `KEY=VALUE`; may be repeated")
	flags.BoolVar(&f.acceptNew, "accept-new", false, "ask each host that known_hosts lacks for its key, and trust it")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the hosts and write nothing")
	flags.StringVar(&f.format, "format", "", "ssh, ini, yaml or json, if the file's name and content do not tell")
	flags.StringVar(&f.configDir, "config-dir", "", "the gateway's configuration `folder`")
	completeFlag(cmd, "format", cobra.FixedCompletions([]string{"ssh", "ini", "yaml", "json"}, noFiles))
	completeFlag(cmd, "config-dir", completeLocalFile)
	return cmd
}

func (a *app) runImport(ctx context.Context, file string, isSSHConfig bool, f importFlags) (err error) {
	req := adopt.Request{AcceptNew: f.acceptNew, DryRun: f.dryRun}
	if req.Format = importer.Format(f.format); isSSHConfig {
		req.Format = importer.SSHConfig
	}
	if req.Labels, err = inventory.ParseLabels(f.labels); err != nil {
		return wrongCall("--label: %v", err)
	}
	if f.only != "" {
		if req.Only, err = inventory.ParseSelector(f.only); err != nil {
			return wrongCall("--only: %v", err)
		}
	}
	// Only the flag counts: the variable and the context are for the gateway's own key.
	if req.SSHConfig = sshconfig.ExpandHome(a.settings.SSHConfig); a.settings.KnownHosts != "" {
		req.KnownHosts, err = filepath.Abs(sshconfig.ExpandHome(a.settings.KnownHosts))
		if _, missing := os.Stat(req.KnownHosts); err != nil || missing != nil {
			return wrongCall("--known-hosts: %v", cmp.Or(err, missing))
		}
	}
	if req.Dirs, err = state.Locate(f.configDir); err != nil {
		return err
	}
	if req.Path, req.Data, err = readInventory(file); err != nil {
		return err
	}

	progress := a.Err.StartProgress("reading the inventory")
	req.Progress = func(done, total int) { progress.Update(done, total, "finding host keys") }
	report, err := adopt.Run(ctx, req)
	if progress.Stop(); err != nil {
		return err
	}
	return a.showImport(report, f.dryRun)
}

func readInventory(file string) (path string, data []byte, err error) {
	input := os.Stdin
	if file != "-" {
		if path, err = filepath.Abs(sshconfig.ExpandHome(file)); err != nil {
			return "", nil, err
		}
		if input, err = os.Open(path); err != nil {
			return "", nil, err
		}
		defer input.Close()
		if info, err := input.Stat(); err == nil && info.IsDir() {
			return "", nil, wrongCall("%s is a folder; name a file in it, or run: ansible-inventory -i %s --list | fleetctl import -", file, file)
		}
	}
	data, err = io.ReadAll(io.LimitReader(input, importer.MaxSize+1))
	return path, data, err
}

func (a *app) showImport(report *adopt.Report, dryRun bool) error {
	var shown any = report.Entries
	if a.format.ForPrograms() {
		shown = report
	}
	if err := a.printer().Value(shown, tool.Fields{
		{Name: "name"}, {Name: "jump_host"}, {Name: "change"}, {Name: "user"}, {Name: "address"}, {Name: "jump", Type: tool.Array},
		{Name: "host_key"}, {Name: "fingerprint"}, {Name: "labels"}, {Name: "error", Table: "wide"},
	}); err != nil {
		return err
	}
	for _, note := range report.Notes {
		a.Err.Say(console.Yellow, "%s", note)
	}
	var keyless []string
	var failure error
	changes := map[adopt.Change]int{}
	for _, e := range report.Entries {
		if changes[e.Change]++; e.Error != "" {
			a.Err.Say(console.Red, "%s: %s", e.Name, e.Error)
			failure = exitFailure
		}
		if e.HostKey == adopt.NoKey {
			keyless = append(keyless, e.Name)
		}
	}
	if len(keyless) > 0 {
		a.Err.Say(console.Yellow, "no host key is known for %s, so the gateway will not connect there; add the keys to known_hosts and import again, or pass --accept-new",
			inventory.Fold(keyless))
	}
	switch {
	case dryRun:
		a.Err.Say(console.Plain, "dry run: %s is as it was", report.File)
	case changes[adopt.Unchanged] == len(report.Entries):
		a.Err.Say(console.Plain, "%s has them all already", report.File)
	default:
		a.Err.Say(console.Plain, "%s: %d added, %d given a host key, %d unchanged; a running gateway takes them on `fleetctl reload config`",
			report.File, changes[adopt.Added], changes[adopt.KeyAdded], changes[adopt.Unchanged])
	}
	return failure
}
