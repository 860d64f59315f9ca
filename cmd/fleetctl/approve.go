package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/admin"
)

func (a *app) approvalsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "approvals", GroupID: groupManage, Short: "Show the calls that wait for your approval", Args: exactly(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := administer(cmd.Context(), a, admin.ListApprovals, admin.None{})
			switch {
			case err != nil:
				return err
			case a.format.ForPrograms():
				return a.printer().Value(list, nil)
			case len(list) == 0:
				a.Err.Say(console.Dim, "nothing waits for your approval")
			}
			for _, approval := range list {
				if _, err := fmt.Fprintln(a.Out, describeApproval(approval)); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// describeApproval shows all of a call, with nothing cut and no control character left to hide a part of it.
func describeApproval(p admin.Approval) string {
	args := slices.Clone(p.Arguments)
	_ = args.Indent(jsontext.WithIndentPrefix("  "), jsontext.WithIndent("  ")) // else it is shown as it came
	text := fmt.Sprintf("%s: %s asks to run %s on %s\n  %s\n", p.ID, p.User, p.Tool, p.Hosts, args)
	if p.Rollout != "" {
		text += "  It goes " + p.Rollout + ".\n"
	}
	return console.Escape(text + fmt.Sprintf("  Grant: %s. It expires in %s.\n", strings.Join(p.Grants, ", "), time.Until(p.Expires).Round(time.Second)))
}

func (a *app) verdictCommand(op admin.Op[string, admin.Approval], short, done string) *cobra.Command {
	return &cobra.Command{
		Use: string(op) + " ID", GroupID: groupManage, Short: short, Args: exactly(1),
		RunE: func(cmd *cobra.Command, words []string) error {
			approval, err := administer(cmd.Context(), a, op, words[0])
			switch {
			case err != nil:
				return err
			case a.format.ForPrograms():
				return a.printer().Value(approval, nil)
			}
			_, err = fmt.Fprintln(a.Out, console.Line(fmt.Sprintf("%s: %s's %s on %s", done, approval.User, approval.Tool, approval.Hosts)))
			return err
		},
	}
}
