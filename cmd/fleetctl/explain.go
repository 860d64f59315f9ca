package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/cmd/internal/manual"
	"fleetmcp/tools/tool"
)

func (a *app) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use: "explain NOUN", GroupID: groupLook, Short: "Show a noun's commands, arguments and fields",
		Long:    "Shows the tools behind a noun, a verb or a tool's name: their commands, their arguments, and the fields that --where, --sort and --fields can use.",
		Example: "fleetctl explain filesystems\nfleetctl explain docker containers\nfleetctl explain run_command",
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			tools, _ := a.catalogue(cmd.Context())
			return offer(typed, "", topics(tools)), noFiles
		},
		RunE: func(cmd *cobra.Command, words []string) error {
			tools, err := a.catalogue(cmd.Context())
			if err != nil {
				return err
			}
			if len(words) == 0 {
				return wrongCall("explain needs one of: %s", strings.Join(topics(tools), ", "))
			}
			found := toolsAbout(tools, words)
			if len(found) == 0 {
				topic := strings.Join(words, " ")
				return wrongCall("there is nothing called %q%s", topic, tool.Suggest(topic, topics(tools)))
			}
			if a.format.ForPrograms() {
				return a.printer().Value(found, nil)
			}
			for i, d := range found {
				if i > 0 {
					fmt.Fprintln(a.Out)
				}
				a.explain(d)
			}
			return nil
		},
	}
}

// topics lists the last word of every command: its noun, or a verb that has none.
func topics(tools []tool.Description) []string {
	var nouns []string
	for _, d := range tools {
		for _, text := range d.Commands {
			if words := parsePattern(text, nil).words; len(words) > 0 {
				nouns = append(nouns, words[len(words)-1])
			}
		}
	}
	slices.Sort(nouns)
	return slices.Compact(nouns)
}

// toolsAbout finds the tool of that name, or else those with a command that has
// all the words. Only if none has them as typed does singular or plural not matter.
func toolsAbout(tools []tool.Description, words []string) []tool.Description {
	for _, loosely := range []bool{false, true} {
		has := func(text string) bool {
			own := parsePattern(text, nil).words
			return !slices.ContainsFunc(words, func(word string) bool {
				return !slices.Contains(own, word) && (!loosely || !slices.Contains(own, otherNumber(word)))
			})
		}
		found := slices.DeleteFunc(slices.Clone(tools), func(d tool.Description) bool {
			return d.Name != strings.Join(words, " ") && !slices.ContainsFunc(d.Commands, has)
		})
		if len(found) > 0 {
			return found
		}
	}
	return nil
}

func (a *app) explain(d tool.Description) {
	facts := string(d.Effect)
	if d.Limit != "" {
		facts += ", within a grant's " + string(d.Limit)
	}
	fmt.Fprintln(a.Out, a.Out.Paint(console.Bold, console.Line(d.Name+": "+d.Title)), a.Out.Paint(console.Dim, console.Line("("+facts+")")))
	a.paragraph(d.Doc)

	commands := manual.Section{Title: "Commands"}
	for _, text := range append(slices.Clip(d.Commands), "tool "+d.Name) {
		p := parsePattern(text, d.Args)
		commands.Add("fleetctl "+strings.Join(p.words, " ")+p.usage(), "")
	}
	a.section(commands)
	args := manual.Section{Title: "Arguments"}
	for _, f := range d.Args {
		args.Add("--"+flagName(f.Name), annotated(&f, meaning(&f), f.Required))
	}
	a.section(args)
	results := d.Result
	if rows := d.Rows(); rows != nil {
		a.section(manual.Section{Title: "Fields of each row", Entries: fieldEntries("", rows.Fields)})
		results = slices.DeleteFunc(slices.Clone(results), func(f tool.Field) bool { return f.Name == rows.Name })
	}
	a.section(manual.Section{Title: "Result", Entries: fieldEntries("", results)})
}

func fieldEntries(prefix string, fields tool.Fields) []manual.Entry {
	var entries []manual.Entry
	for _, f := range fields {
		entries = append(entries, manual.Entry{Term: prefix + f.Name, Meaning: annotated(&f, withChoices(f.Doc, f.Enum), false)})
		entries = append(entries, fieldEntries(prefix+"  ", f.Fields)...)
	}
	return entries
}

// annotated leads a field's meaning with its type and other facts.
func annotated(f *tool.Field, meaning string, required bool) string {
	facts := string(f.Type)
	if f.Unit != "" {
		facts = f.Unit
	}
	if f.Elem != "" {
		facts = string(f.Type) + " of " + string(f.Elem) + "s"
	}
	if required {
		facts += ", required"
	}
	if f.Default != "" {
		facts += ", default " + f.Default
	}
	return strings.TrimSuffix(facts+"; "+meaning, "; ")
}
