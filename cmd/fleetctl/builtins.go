package main

import (
	"github.com/spf13/cobra"

	"fleetmcp/fleet/admin"

	"fleetmcp/cmd/internal/manual"
)

// The headings of fleetctl's help, as a command's GroupID.
const (
	groupLook   = "look"
	groupChange = "change"
	groupManage = "manage"
	groupSelf   = "self"
)

// builtins are the commands that do not come from the server's catalogue.
//
// To add one, write a method that returns it and list it here. It runs with no
// connection; [app.connect] opens one, and [app.call] and [app.show] run a
// tool. Return [wrongCall] for an error in the command line.
func (a *app) builtins() []*cobra.Command {
	return []*cobra.Command{
		a.pingCommand(),
		a.explainCommand(),
		a.resourceCommand(),
		a.approvalsCommand(),
		a.verdictCommand(admin.Approve, "Let another user's waiting call run, once", "approved"),
		a.verdictCommand(admin.Reject, "Turn another user's waiting call down", "rejected"),
		a.inviteCommand(),
		a.invitesCommand(),
		a.labelCommand(),
		a.removeCommand(),
		a.rotateCommand(),
		a.importCommand(),
		a.installCommand(),
		a.demoCommand(),
		a.doctorCommand(),
		a.contextCommand(),
		a.mcpConfigCommand(),
	}
}

// exactly and atMost check the number of a command's words.
func exactly(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, words []string) error {
		if len(words) < n {
			return wrongCall("a word is missing: %s", manual.Usage(cmd))
		}
		return atMost(n)(cmd, words)
	}
}

func atMost(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, words []string) error {
		if len(words) > n {
			return wrongCall("unexpected word %q\nusage: %s", words[n], manual.Usage(cmd))
		}
		return nil
	}
}
