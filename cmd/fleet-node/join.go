//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/state"
	"fleetmcp/node"
)

const unit = "fleet-node.service"

func joinCommand(dirs *state.Dirs) *cobra.Command {
	var o node.JoinOptions
	cmd := &cobra.Command{
		Use: "join TOKEN", Short: "Enrol this host in a fleet", Args: cobra.ExactArgs(1),
		Long: `Enrols this host with a token from "fleetctl invite", and starts ` + unit + ` if it is installed.
With "-" the token is read from standard input, where other accounts cannot see it.`,
	}
	flags := cmd.Flags()
	flags.StringVar((*string)(&o.Trust), "trust", "", "read (default): the gateway may read as the unprivileged account; full: it decides everything, root included")
	flags.StringVar(&o.Policy, "policy", "", "give the node the policy in this `file`, with any direct users")
	flags.StringVar(&o.Name, "name", "", "the host's `name`, with a reusable token (default the machine's)")
	flags.StringVar(&o.Gateway, "gateway", "", "join through this `address`, in place of those in the token")
	flags.StringVar(&o.Advertise, "advertise", "", "the `address` at which gateways reach this host (default the one that it joins from)")
	flags.BoolVar(&o.DialOut, "dial-out", false, "open no port, and connect to the gateways: for a host behind NAT")
	listen := flags.String("listen", "", "the `address` of the node's SSH server (default :2201)")
	gossip := flags.String("gossip", "", "the `address` for gossip, or empty for none (default :2202)")
	start := flags.Bool("start", true, "enable and start "+unit+" if it is installed")
	ifNew := flags.Bool("if-new", false, "do nothing if this host is enrolled: for scripts that run again")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if flags.Changed("listen") {
			o.Listen = listen
		}
		if flags.Changed("gossip") {
			o.Gossip = gossip
		}
		if *ifNew && node.Enrolled(*dirs) {
			cmd.PrintErrln("this host is enrolled already")
			return nil
		}
		systemctl := func(verb string) *exec.Cmd { return exec.CommandContext(cmd.Context(), "systemctl", verb, unit) }
		installed := func() bool { return systemctl("cat").Run() == nil }
		// A forgotten sudo would use up the token and the name, for a node that nothing starts.
		if os.Geteuid() != 0 && *start && !flags.Changed("config-dir") && installed() {
			return errors.New("run this with sudo, to enrol the host's " + unit + "; for a node of your own account, add --start=false")
		}
		// Each file states its mode. Under sudo's stricter mask, no worker could pass through the state folder.
		syscall.Umask(0o022)
		if o.Token, err = readToken(args[0], cmd.InOrStdin()); err != nil {
			return err
		}
		joined, err := node.Join(cmd.Context(), *dirs, o)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "joined as %s\n", joined.Name)
		for _, note := range joined.Notes {
			cmd.PrintErrln(note)
		}
		if !*start || dirs.Config != state.SystemConfigDir || !installed() {
			cmd.PrintErrf("start it with: fleet-node serve --config-dir %s\n", shellescape.Quote(dirs.Config))
			return nil
		}
		for _, verb := range []string{"enable", "restart"} {
			if output, err := systemctl(verb).CombinedOutput(); err != nil {
				return fmt.Errorf("the host is enrolled, but systemctl %s %s failed: %s", verb, unit, output)
			}
		}
		cmd.PrintErrf("%s is running, and starts at boot\n", unit)
		return nil
	}
	return cmd
}

func readToken(word string, stdin io.Reader) (admin.Token, error) {
	if word != "-" {
		return admin.ParseToken(word)
	}
	text, err := io.ReadAll(io.LimitReader(stdin, 64<<10))
	if err != nil {
		return admin.Token{}, err
	}
	return admin.ParseToken(string(text))
}
