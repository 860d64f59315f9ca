//go:build linux

package main

import (
	_ "embed"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

//go:embed fleet-node.service
var unitText string

func unitCommand() *cobra.Command {
	return &cobra.Command{
		Use: "unit", Short: "Print the systemd unit that runs this program, for a host without the package", Args: cobra.NoArgs,
		Example: "  fleet-node unit >/etc/systemd/system/" + unit,
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), strings.Replace(unitText, "/usr/bin/fleet-node", strconv.Quote(strings.ReplaceAll(self, "%", "%%")), 1))
			}
			return err
		},
	}
}
