// Package manual describes a tree of commands. Help, the reference in the docs
// and the man pages are all made from the same sections, so they cannot disagree.
package manual

import (
	"cmp"
	"maps"
	"slices"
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
	// Omit keeps a command out of the reference, since it only repeats another.
	Omit = "omit"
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
		all = append(all, commandSection(cmd, g))
	}
	flags := Section{Title: "Flags"}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && f.Name != "help" {
			flags.Add(describeFlag(f))
		}
	})
	return append(all, flags)
}

// commandSection lists the subcommands under one heading. Verbs that are nothing
// without their nouns are listed by noun, which takes far fewer lines.
func commandSection(cmd *cobra.Command, g *cobra.Group) Section {
	s, verbsOf := Section{Title: g.Title}, map[string][]*cobra.Command{}
	for _, sub := range cmd.Commands() {
		switch {
		case sub.GroupID != g.ID || !sub.IsAvailableCommand():
		case sub.Short != "" || cmd.HasParent():
			s.Add(sub.Name(), summary(sub))
		default:
			for _, noun := range sub.Commands() {
				verbsOf[noun.Name()] = append(verbsOf[noun.Name()], noun)
			}
		}
	}
	for _, noun := range slices.Sorted(maps.Keys(verbsOf)) {
		var verbs []string
		for _, leaf := range verbsOf[noun] {
			verbs = append(verbs, leaf.Parent().Name())
		}
		if len(verbs) == 1 {
			s.Add(verbs[0]+" "+noun, summary(verbsOf[noun][0]))
		} else {
			s.Add("VERB "+noun, strings.Join(verbs, ", "))
		}
	}
	return s
}

// summary is a command's one line. A word that has none is known by those that follow it.
func summary(cmd *cobra.Command) string {
	return cmp.Or(cmd.Short, strings.Join(Subcommands(cmd), ", "))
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
