package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/cmd/internal/manual"
)

// widestHelp keeps lines of help short enough to read on a wide terminal.
const widestHelp = 110

func (a *app) help(cmd *cobra.Command) {
	if about := cmp.Or(cmd.Long, cmd.Short); about != "" {
		a.paragraph(about)
		fmt.Fprintln(a.Out)
	}
	fmt.Fprintln(a.Out, a.Out.Paint(console.Bold, "Usage:"), console.Line(manual.Usage(cmd)))
	if cmd.Example != "" {
		fmt.Fprintln(a.Out, "\n"+a.Out.Paint(console.Bold, "Examples:"))
		for line := range strings.SplitSeq(cmd.Example, "\n") {
			fmt.Fprintln(a.Out, "  "+strings.TrimSpace(line))
		}
	}
	for _, s := range manual.Sections(cmd) {
		a.section(s)
	}
	if cmd.HasParent() {
		a.Out.Say(console.Dim, "\nFor -o and the connection flags, see fleetctl --help.")
	}
}

func (a *app) helpWidth() int { return min(cmp.Or(a.Out.Width, widestHelp), widestHelp) }

func (a *app) paragraph(text string) {
	for line := range strings.SplitSeq(console.Escape(strings.TrimSpace(text)), "\n") {
		fmt.Fprintln(a.Out, strings.Join(console.Wrap(line, a.helpWidth()), "\n"))
	}
}

func (a *app) section(s manual.Section) {
	if len(s.Entries) == 0 {
		return
	}
	fmt.Fprintln(a.Out, "\n"+a.Out.Paint(console.Bold, console.Line(s.Title)+":"))
	widest := 0
	for _, e := range s.Entries {
		widest = max(widest, console.Width(e.Term))
	}
	margin := strings.Repeat(" ", widest+4)
	for _, e := range s.Entries {
		lines := console.Wrap(console.Line(e.Meaning), a.helpWidth()-len(margin))
		term := console.Line(e.Term)
		line := "  " + a.Out.Paint(console.Cyan, term) + margin[min(console.Width(term)+2, len(margin)):] + strings.Join(lines, "\n"+margin)
		fmt.Fprintln(a.Out, strings.TrimRight(line, " "))
	}
}
