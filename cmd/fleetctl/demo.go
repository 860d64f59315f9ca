package main

import "github.com/spf13/cobra"

type demoFlags struct {
	nodes       int
	dir, grants string
}

func (a *app) demoCommand() *cobra.Command {
	var f demoFlags
	cmd := &cobra.Command{
		Use: "demo", GroupID: groupSelf, Short: "Run a real fleet on this machine, to try", Args: exactly(0),
		Long: "Starts a gateway and some nodes on free loopback ports, with new keys, until it is interrupted. " +
			"Every node looks at this machine. Started as root, calls run as nobody.",
		RunE: func(cmd *cobra.Command, _ []string) error { return a.runDemo(cmd.Context(), f) },
	}
	cmd.Flags().IntVar(&f.nodes, "nodes", 3, "the `number` of nodes")
	cmd.Flags().StringVar(&f.dir, "dir", "", "keep keys, configuration and logs in this `folder` (default a temporary one)")
	cmd.Flags().StringVar(&f.grants, "grants", "", "give the user the [grants.*] of this `file`, in place of @read")
	completeFlag(cmd, "dir", completeLocalFile)
	completeFlag(cmd, "grants", completeLocalFile)
	return cmd
}
