package main

import (
	"bufio"
	"cmp"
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
	fmt.Fprintln(a.Out, a.Out.Paint(console.Bold, console.Line(d.Name+": "+d.Title)), a.Out.Paint(console.Dim, console.Line("("+powerOf(&d)+")")))
	a.paragraph(d.Doc)
	commands := manual.Section{Title: "Commands"}
	for _, line := range commandLines(&d) {
		commands.Add(line, "")
	}
	a.section(commands)
	for _, s := range toolSections(&d, func(name string) string { return "--" + flagName(name) }) {
		a.section(s)
	}
}

// manualCommand adds the reference of the server's tools to that of the commands.
func (a *app) manualCommand() *cobra.Command {
	cmd := manual.Command()
	cmd.AddCommand(&cobra.Command{Use: "tools", Args: exactly(0), RunE: func(cmd *cobra.Command, _ []string) error {
		tools, err := a.catalogue(cmd.Context())
		if err != nil {
			return err
		}
		page := bufio.NewWriter(a.Out)
		fmt.Fprint(page, "\n| Tool | | Effect |\n|---|---|---|\n")
		for _, d := range tools {
			fmt.Fprintf(page, "| [`%s`](#%[1]s) | %s | %s |\n", d.Name, d.Title, powerOf(&d))
		}
		for _, d := range tools {
			fmt.Fprintf(page, "\n## %s\n\n%s\n\n```\n%s\n```\n", d.Name, manual.Markdown(d.Doc), strings.Join(commandLines(&d), "\n"))
			for _, s := range toolSections(&d, func(name string) string { return name }) {
				s.WriteMarkdown(page)
			}
		}
		return page.Flush()
	}})
	return cmd
}

func powerOf(d *tool.Description) string {
	if d.Limit == "" {
		return string(d.Effect)
	}
	return fmt.Sprintf("%s, within a grant's %s", d.Effect, d.Limit)
}

func commandLines(d *tool.Description) (lines []string) {
	for _, text := range append(slices.Clip(d.Commands), verbTool+" "+d.Name) {
		p := parsePattern(text, d.Args)
		lines = append(lines, "fleetctl "+strings.Join(p.words, " ")+p.usage())
	}
	return lines
}

// toolSections describes a tool's arguments, each named by spell, and its result.
func toolSections(d *tool.Description, spell func(argument string) string) []manual.Section {
	args, row := manual.Section{Title: "Arguments"}, manual.Section{Title: "Fields of each row"}
	for _, f := range d.Args {
		args.Add(spell(f.Name), annotated(&f, meaning(&f), f.Required))
	}
	result := manual.Section{Title: "Result"}
	for _, f := range d.Result {
		if rows := d.Rows(); rows != nil && rows.Name == f.Name {
			addFields(&row, "", f.Fields)
			f.Fields, f.Doc = nil, cmp.Or(f.Doc, "the rows")
		}
		addFields(&result, "", tool.Fields{f})
	}
	return []manual.Section{args, row, result}
}

func addFields(s *manual.Section, parent string, fields tool.Fields) {
	for _, f := range fields {
		s.Add(parent+f.Name, annotated(&f, withChoices(f.Doc, f.Enum), false))
		addFields(s, parent+f.Name+".", f.Fields)
	}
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
	if f.Min != nil && f.Max != nil {
		facts += fmt.Sprintf(", %.0f to %.0f", *f.Min, *f.Max)
	}
	if f.Alias != "" {
		facts += ", also called " + f.Alias
	}
	if f.Default != "" {
		facts += ", default " + f.Default
	}
	return strings.TrimSuffix(facts+"; "+meaning, "; ")
}
