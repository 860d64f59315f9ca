package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/connect"
	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/cmd/fleetctl/internal/doctor"
	"fleetmcp/fleet/release"
	"fleetmcp/fleet/state"
	"fleetmcp/inventory/sshconfig"
	"fleetmcp/sshauth/dial"
	"fleetmcp/tools/tool"
)

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", GroupID: groupSelf, Short: "Find out what is wrong, and how to mend it", Args: exactly(0),
		Long: "Checks the configuration, keys and permissions of a gateway or node on this machine; then your login, " +
			"the way to each host, versions and clocks. It changes nothing. The exit status is 1 if a check failed, and 0 with only warnings.",
		Example: "fleetctl doctor\nsudo fleetctl doctor    # on the gateway's machine, or a node's",
	}
	configDir := cmd.Flags().String("config-dir", "", "the configuration `folder` of this machine's gateway or node (default the system's, and your own)")
	completeFlag(cmd, "config-dir", completeLocalFile)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dirs, err := state.Locate(*configDir)
		if err != nil {
			return err
		}
		var report doctor.Report
		found := report.Machine(cmd.Context(), dirs)
		if *configDir != "" && !found {
			return wrongCall("no gateway or node is set up in %s", dirs.Config)
		} else if system, _ := state.Locate(state.SystemConfigDir); *configDir == "" && dirs != system {
			found = report.Machine(cmd.Context(), system) || found
		}
		a.examineFleet(cmd.Context(), &report, found)
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		return a.showReport(&report)
	}
	return cmd
}

func (a *app) examineFleet(ctx context.Context, report *doctor.Report, hasDaemon bool) {
	settings, err := a.settings.Resolve()
	if errors.Is(err, connect.ErrNoGateway) {
		status := doctor.Failed
		if hasDaemon {
			status = doctor.Skipped // as under sudo, where root has no context
		}
		report.Add(status, doctor.Login, "run it where you use fleetctl, or first: fleetctl context save NAME --gateway HOST:PORT",
			"no gateway is set for this account, so no host was checked")
		return
	} else if err != nil {
		report.Add(doctor.Failed, doctor.Config, "mend that file, or delete it and save the contexts again", "%v", err)
		return
	}
	report.Secret(sshconfig.ExpandHome(settings.Identity))
	report.Secret(sshconfig.ExpandHome(settings.TokenFile))

	if err := a.examineServer(ctx, report); err != nil {
		// After its first line, an error of logging in has its own advice.
		cause, mend, _ := strings.Cut(err.Error(), "\n")
		if _, wrongKey := errors.AsType[*dial.HostKeyError](err); mend == "" && wrongKey {
			mend = "compare it with host_key.pub in the gateway's state folder; only if they agree, replace the line in known_hosts"
		} else if mend == "" {
			mend = "check the address and the key or token with fleetctl context list, and on the gateway's machine run: sudo fleetctl doctor"
		}
		report.Add(doctor.Failed, doctor.Login, mend, "%s", cause)
	}
}

func (a *app) examineServer(ctx context.Context, report *doctor.Report) error {
	session, err := a.connect(ctx)
	if err != nil {
		return err
	}
	discovered, err := session.Discover(ctx)
	if err != nil {
		return err
	}
	found, err := decodeDiscovery(discovered)
	if err != nil {
		return err
	}
	call := func(ctx context.Context, name string, args map[string]any) ([]byte, error) {
		reply, err := a.call(ctx, request{tool: &tool.Description{Name: name, Effect: tool.Read}, args: args, unmerged: true})
		if err != nil {
			return nil, err
		}
		return reply.json, nil
	}
	return report.Fleet(ctx, doctor.Server{Version: found.Meta.Server.Version, Call: call}, release.Version())
}

func (a *app) showReport(report *doctor.Report) (err error) {
	if a.format.ForPrograms() {
		err = a.printer().Value(report, nil)
	} else {
		styles := map[doctor.Status]console.Style{doctor.OK: console.Green, doctor.Skipped: console.Dim, doctor.Warning: console.Yellow, doctor.Failed: console.Red}
		const statusWidth, checkWidth = 9, 13
		margin := "\n" + strings.Repeat(" ", statusWidth+checkWidth)
		var text strings.Builder
		for _, f := range report.Findings {
			text.WriteString(a.Out.Paint(styles[f.Status], console.Pad(string(f.Status), statusWidth)) + console.Pad(string(f.Check), checkWidth))
			if f.Mend != "" {
				f.Text += "\nmend: " + f.Mend
			}
			fmt.Fprintln(&text, strings.ReplaceAll(console.Escape(f.Text), "\n", margin))
		}
		_, err = fmt.Fprint(a.Out, &text)
	}
	if err == nil && report.Has(doctor.Failed) {
		return exitFailure
	}
	return err
}
