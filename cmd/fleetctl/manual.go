package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

// manualCommand prints the reference of every command, for the docs and for packages.
func (a *app) manualCommand() *cobra.Command {
	return &cobra.Command{
		Use: "manual markdown|man", Short: "Print the command reference", Hidden: true, Args: exactly(1),
		RunE: func(cmd *cobra.Command, words []string) error {
			var page strings.Builder
			switch words[0] {
			case "markdown":
				page.WriteString("# fleetctl reference\n\nPrinted by `fleetctl manual markdown`. [fleetctl.md](fleetctl.md) explains what all commands share.\n")
				visit(cmd.Root(), func(cmd *cobra.Command) { writeMarkdown(&page, cmd) })
			case "man":
				page.WriteString(manHead)
				visit(cmd.Root(), func(cmd *cobra.Command) { writeRoff(&page, cmd) })
			default:
				return wrongCall("choose markdown or man, not %q", words[0])
			}
			_, err := io.WriteString(a.Out, a.Out.Text(page.String()))
			return err
		},
	}
}

// visit walks the commands that need an entry of their own. Those under tool only repeat others.
func visit(cmd *cobra.Command, write func(*cobra.Command)) {
	if cmd.Name() == verbTool || !cmd.HasParent() || !isGroup(cmd) {
		write(cmd)
	}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() && cmd.Name() != verbTool && cmd.Name() != "completion" {
			visit(sub, write)
		}
	}
}

// ownSections leaves out the list of tools, which has a page of its own.
func ownSections(cmd *cobra.Command) []section {
	if cmd.Name() == verbTool {
		return nil
	}
	return sections(cmd)
}

func writeMarkdown(page io.Writer, cmd *cobra.Command) {
	escape := strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`).Replace
	fmt.Fprintf(page, "\n## %s\n\n%s\n\n```\n%s\n", cmd.CommandPath(), escape(strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short))), usageLine(cmd))
	if cmd.Example != "" {
		fmt.Fprintf(page, "\n%s\n", cmd.Example)
	}
	fmt.Fprintln(page, "```")
	for _, s := range ownSections(cmd) {
		fmt.Fprintf(page, "\n| %s | |\n|---|---|\n", s.title)
		for _, e := range s.entries {
			fmt.Fprintf(page, "| `%s` | %s |\n", strings.TrimSpace(e.term), escape(e.meaning))
		}
	}
}

const manHead = `.TH FLEETCTL 1 "" fleetmcp
.SH NAME
fleetctl \- see and operate a fleet of Linux servers
.SH EXIT STATUS
0 when every host succeeded, 1 when any did not, 2 for a wrong call.
A command run on one host gives its own status.
.SH COMMANDS
`

func writeRoff(page io.Writer, cmd *cobra.Command) {
	// \& keeps a line that starts with a dot or a quote from being a request.
	escape := func(text string) string {
		return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n", "\n\\&").Replace(strings.TrimSpace(text))
	}
	fmt.Fprintf(page, ".SS %s\n%s\n", escape(usageLine(cmd)), escape(cmp.Or(cmd.Long, cmd.Short)))
	if cmd.Example != "" {
		fmt.Fprintf(page, ".PP\n.RS\n.nf\n%s\n.fi\n.RE\n", escape(cmd.Example))
	}
	for _, s := range ownSections(cmd) {
		for _, e := range s.entries {
			fmt.Fprintf(page, ".TP\n.B %s\n%s\n", escape(e.term), escape(e.meaning))
		}
	}
}
