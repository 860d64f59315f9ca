//go:build linux

// Command fleet-node is fleetmcp's agent on each server.
package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/internal/daemon"
	"fleetmcp/fleet/state"
	"fleetmcp/node"
	"fleetmcp/node/worker"
	"fleetmcp/tools"
	"fleetmcp/tools/command"
	"fleetmcp/tools/files"
)

func main() {
	// The agent only passes calls on, which a second thread makes slower. A worker takes more as it needs them.
	runtime.GOMAXPROCS(1)

	// The node runs this same program as its workers, and they as their jobs' supervisors.
	var err error
	switch {
	case len(os.Args) > 1 && os.Args[1] == worker.Arg:
		err = worker.Main(append(tools.Host(), files.RevertDue))
	case len(os.Args) > 1 && os.Args[1] == command.SuperviseArg:
		err = command.Supervise()
	default:
		os.Exit(daemon.Run(rootCommand()))
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "fleet-node %s: %v\n", os.Args[1], err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root, dirs := daemon.Root("fleet-node", "The agent of fleetmcp on a server")
	root.AddCommand(
		joinCommand(dirs),
		serveCommand(dirs),
		stdioCommand(dirs),
		linkCommand(dirs),
		unitCommand(),
		managed(dirs).PolicyCommand(),
		managed(dirs).AuditCommand(),
	)
	return root
}

func serveCommand(dirs *state.Dirs) *cobra.Command {
	return &cobra.Command{
		Use: "serve", Short: "Run the agent; SIGHUP reloads it", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			n, err := node.Open(cmd.Context(), *dirs)
			if err != nil {
				return err
			}
			return daemon.Serve(cmd.Context(), n)
		},
	}
}

func stdioCommand(dirs *state.Dirs) *cobra.Command {
	cmd := &cobra.Command{
		Use: "stdio", Short: "Serve MCP on standard input and output, with no daemon", Args: cobra.NoArgs,
		Long:    "Serves MCP on standard input and output as the invoking account, limited only by that account and by --tools.",
		Example: "  ssh web-1 fleet-node stdio",
	}
	user := cmd.Flags().String("user", "", "the `account` to run as; root must name one")
	names := cmd.Flags().StringSlice("tools", []string{"@read"}, "the tools to allow: `names`, globs, @read or @all")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return node.Stdio(cmd.Context(), *dirs, daemon.Stdio(), *user, *names)
	}
	return cmd
}

func linkCommand(dirs *state.Dirs) *cobra.Command {
	return &cobra.Command{
		Use: "link", Short: "Serve a gateway that has logged in through sshd; the gateway runs this", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return node.Link(cmd.Context(), *dirs, daemon.Stdio()) },
	}
}
