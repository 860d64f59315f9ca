// Command fleet-gateway is the one endpoint of a fleet.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/internal/daemon"
	"fleetmcp/cmd/internal/manage"
	"fleetmcp/fleet/state"
	"fleetmcp/gateway"
)

func main() { os.Exit(daemon.Run(rootCommand())) }

func rootCommand() *cobra.Command {
	root, dirs := daemon.Root("fleet-gateway", "One MCP endpoint for a fleet of Linux servers")
	g := managed(dirs)
	root.AddCommand(
		initCommand(dirs),
		serveCommand(dirs),
		stdioCommand(dirs),
		userCommand(g),
		tokenCommand(g),
		g.PolicyCommand(),
		g.AuditCommand(),
	)
	return root
}

func serveCommand(dirs *state.Dirs) *cobra.Command {
	return &cobra.Command{
		Use: "serve", Short: "Run the gateway; SIGHUP reloads it", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			g, err := gateway.Open(*dirs)
			if err != nil {
				return err
			}
			return daemon.Serve(cmd.Context(), g)
		},
	}
}

func stdioCommand(dirs *state.Dirs) *cobra.Command {
	cmd := &cobra.Command{Use: "stdio", Short: "Serve one local MCP client, with no daemon and no port", Args: cobra.NoArgs}
	user := cmd.Flags().String("user", "", "the `user` of the policy whose grants apply (default the only one, or the one named like you)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		g, err := gateway.Open(*dirs)
		if err != nil {
			return err
		}
		defer g.Close()
		return g.Stdio(cmd.Context(), *user, manage.Person(), daemon.Stdio())
	}
	return cmd
}
