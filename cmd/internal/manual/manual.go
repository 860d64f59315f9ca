// Package manual describes a tree of commands. Help, the reference in the docs
// and the man pages are all made from the same sections, so they cannot disagree.
package manual

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The annotations of a command that this package reads.
const (
	// Group marks a command that runs only to say that it needs a subcommand.
	Group = "group"
	// Brief keeps a command's subcommands out of the reference.
	Brief = "brief"
)

// A Section is a heading over terms and their meanings.
type Section struct {
	Title   string
	Entries []Entry
}

// An Entry is a subcommand, a flag or a field.
type Entry struct{ Term, Meaning string }

// Add appends an entry.
func (s *Section) Add(term, meaning string) { s.Entries = append(s.Entries, Entry{term, meaning}) }

// Sections lists a command's subcommands and flags; some may be empty. A flag
// that is inherited is listed only where it is declared.
func Sections(cmd *cobra.Command) []Section {
	var all []Section
	for _, g := range append(cmd.Groups(), &cobra.Group{Title: "Commands"}) {
		s := Section{Title: g.Title}
		for _, sub := range cmd.Commands() {
			if sub.GroupID == g.ID && sub.IsAvailableCommand() {
				s.Add(sub.Name(), summary(sub))
			}
		}
		all = append(all, s)
	}
	flags := Section{Title: "Flags"}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && f.Name != "help" {
			flags.Add(describeFlag(f))
		}
	})
	return append(all, flags)
}

// summary is a command's one line. A verb that has none is known by its nouns.
func summary(cmd *cobra.Command) string {
	if cmd.Short != "" {
		return cmd.Short
	}
	if subs := cmd.Commands(); len(subs) == 1 {
		return summary(subs[0])
	}
	return strings.Join(Subcommands(cmd), ", ")
}

// Subcommands names the subcommands that help shows.
func Subcommands(cmd *cobra.Command) []string {
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	return names
}

func describeFlag(f *pflag.Flag) (term, meaning string) {
	placeholder, meaning := pflag.UnquoteUsage(f)
	term = "    --" + f.Name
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
	return term, strings.TrimSpace(meaning)
}

// IsGroup reports whether a command only holds others.
func IsGroup(cmd *cobra.Command) bool { return has(cmd, Group) || !cmd.Runnable() }

func has(cmd *cobra.Command, annotation string) bool {
	_, ok := cmd.Annotations[annotation]
	return ok
}

// Usage spells how a command is called.
func Usage(cmd *cobra.Command) string {
	if IsGroup(cmd) {
		return cmd.CommandPath() + " COMMAND"
	}
	return strings.TrimSuffix(cmd.UseLine(), " [flags]")
}
