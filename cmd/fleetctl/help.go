package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"fleetmcp/cmd/fleetctl/internal/console"
)

// widestHelp keeps lines of help short enough to read on a wide terminal.
const widestHelp = 110

// A section is a heading over terms and their meanings. Help, the reference
// page and the man page are all made of these.
type section struct {
	title   string
	entries []entry
}

type entry struct{ term, meaning string }

// sections lists a command's subcommands and flags. The flags that every
// command takes are listed for the root alone.
func sections(cmd *cobra.Command) []section {
	var all []section
	for _, g := range append(cmd.Groups(), &cobra.Group{Title: "Commands"}) {
		s := section{title: g.Title}
		for _, sub := range cmd.Commands() {
			if sub.GroupID == g.ID && sub.IsAvailableCommand() {
				s.entries = append(s.entries, entry{sub.Name(), summary(sub)})
			}
		}
		all = appendSection(all, s)
	}
	flags := section{title: "Flags"}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && f.Name != "help" {
			flags.entries = append(flags.entries, flagEntry(f))
		}
	})
	return appendSection(all, flags)
}

func appendSection(all []section, s section) []section {
	if len(s.entries) == 0 {
		return all
	}
	return append(all, s)
}

// summary is a command's one line. A verb that has none is known by its nouns.
func summary(cmd *cobra.Command) string {
	if cmd.Short != "" {
		return cmd.Short
	}
	if subs := cmd.Commands(); len(subs) == 1 {
		return summary(subs[0])
	}
	return strings.Join(subcommandNames(cmd), ", ")
}

func flagEntry(f *pflag.Flag) entry {
	placeholder, meaning := pflag.UnquoteUsage(f)
	term := "    --" + f.Name
	if f.Shorthand != "" {
		term = "-" + f.Shorthand + ", --" + f.Name
	}
	if f.NoOptDefVal == "" {
		term += " " + strings.ToUpper(placeholder)
	}
	switch f.DefValue {
	case "", "false", "0", "0s", "[]":
	default:
		meaning += " (default " + f.DefValue + ")"
	}
	return entry{term, strings.TrimSpace(meaning)}
}

func usageLine(cmd *cobra.Command) string {
	if isGroup(cmd) {
		return cmd.CommandPath() + " COMMAND"
	}
	return strings.TrimSuffix(cmd.UseLine(), " [flags]")
}

func (a *app) help(cmd *cobra.Command) {
	if about := cmp.Or(cmd.Long, cmd.Short); about != "" {
		a.paragraph(about)
		fmt.Fprintln(a.Out)
	}
	fmt.Fprintln(a.Out, a.Out.Paint(console.Bold, "Usage:"), console.Line(usageLine(cmd)))
	if cmd.Example != "" {
		fmt.Fprintln(a.Out, "\n"+a.Out.Paint(console.Bold, "Examples:"))
		for line := range strings.SplitSeq(cmd.Example, "\n") {
			fmt.Fprintln(a.Out, "  "+strings.TrimSpace(line))
		}
	}
	for _, s := range sections(cmd) {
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

func (a *app) section(s section) {
	fmt.Fprintln(a.Out, "\n"+a.Out.Paint(console.Bold, console.Line(s.title)+":"))
	widest := 0
	for _, e := range s.entries {
		widest = max(widest, console.Width(e.term))
	}
	margin := strings.Repeat(" ", widest+4)
	for _, e := range s.entries {
		lines := console.Wrap(console.Line(e.meaning), a.helpWidth()-len(margin))
		term := console.Line(e.term)
		line := "  " + a.Out.Paint(console.Cyan, term) + margin[min(console.Width(term)+2, len(margin)):] + strings.Join(lines, "\n"+margin)
		fmt.Fprintln(a.Out, strings.TrimRight(line, " "))
	}
}
