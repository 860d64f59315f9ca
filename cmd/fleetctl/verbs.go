package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/internal/manual"
	"fleetmcp/tools/tool"
)

const (
	verbGet      = "get"
	verbDescribe = "describe"
	verbTool     = "tool"
)

// addVerbs makes commands of the catalogue.
func (a *app) addVerbs(root *cobra.Command, tools []tool.Description) {
	byName := group(verbTool, "Call any tool by its MCP name")
	byName.Annotations[manual.Brief] = ""
	byName.Example = "fleetctl tool read_file --path /etc/hosts -H web-1"
	get, describe := group(verbGet, "List or read something on every host, merged"), group(verbDescribe, "Show everything about one thing")
	describe.Long = "Shows every field, one below the other. It also takes each noun of get, with the same flags."
	get.GroupID, describe.GroupID, byName.GroupID = groupLook, groupLook, groupSelf
	get.AddCommand(a.mcpAPICommand())
	root.AddCommand(get, describe, byName, a.editCommand(), a.manualCommand())

	var reads []*toolCommand
	for i := range tools {
		d := &tools[i]
		a.place(root, &toolCommand{tool: d, pattern: parsePattern(verbTool+" "+d.Name, d.Args)})
		for _, text := range d.Commands {
			c := &toolCommand{tool: d, pattern: parsePattern(text, d.Args)}
			if a.place(root, c) != nil && c.words[0] == verbGet {
				reads = append(reads, c)
			}
		}
	}
	// What can be got can be described, unless a tool of its own does that.
	for _, c := range reads {
		p := c.pattern
		p.words = append([]string{verbDescribe}, p.words[1:]...)
		if twin := subcommand(describe, otherNumber(p.words[1])); twin == nil {
			if cmd := a.place(root, &toolCommand{tool: c.tool, pattern: p}); cmd != nil {
				cmd.Annotations[manual.Omit] = ""
			}
		}
	}
	for _, verb := range root.Commands() {
		if verb != byName {
			addOtherNumbers(verb)
		}
	}
}

// place puts a tool's command at its words, and returns nil if they are taken.
func (a *app) place(root *cobra.Command, c *toolCommand) *cobra.Command {
	if len(c.words) == 0 {
		return nil
	}
	cmd := root
	for _, word := range c.words {
		cmd = ensureGroup(cmd, word, c.tool)
	}
	if !manual.IsGroup(cmd) {
		return nil
	}
	delete(cmd.Annotations, manual.Group)
	c.app = a
	c.attach(cmd)
	return cmd
}

// ensureGroup returns the subcommand of that name, made for the tool if there is none.
func ensureGroup(parent *cobra.Command, name string, d *tool.Description) *cobra.Command {
	if cmd := subcommand(parent, name); cmd != nil {
		if cmd.GroupID == groupManage && manual.IsGroup(cmd) && !d.Fleet {
			cmd.GroupID = groupChange // a verb of both kinds, such as reload
		}
		return cmd
	}
	cmd := group(name, "")
	switch {
	case parent.HasParent():
	case !d.Effect.Changes():
		cmd.GroupID = groupLook
	case d.Fleet:
		cmd.GroupID = groupManage
	default:
		cmd.GroupID = groupChange
	}
	parent.AddCommand(cmd)
	return cmd
}

// addOtherNumbers lets each noun be singular or plural, where the other is not a command itself.
func addOtherNumbers(parent *cobra.Command) {
	for _, noun := range parent.Commands() {
		if other := otherNumber(noun.Name()); subcommand(parent, other) == nil {
			noun.Aliases = append(noun.Aliases, other)
		}
		addOtherNumbers(noun)
	}
}

// group makes a command that only holds others.
func group(name, short string) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: short, Annotations: map[string]string{manual.Group: ""}, Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, words []string) error {
			switch {
			case len(words) > 0:
				return unknownWord(cmd, words[0])
			case cmd.HasParent():
				return wrongCall("%s needs one of: %s", cmd.Name(), strings.Join(manual.Subcommands(cmd), ", "))
			}
			return cmd.Help()
		},
	}
}

func unknownWord(parent *cobra.Command, word string) error {
	hint := cmp.Or(tool.Suggest(word, manual.Subcommands(parent)), "; see "+parent.CommandPath()+" --help")
	// A noun or a tool's name may have been typed without its verb.
	for _, verb := range []string{verbGet, verbTool} {
		if found, rest, _ := parent.Find([]string{verb, word}); len(rest) == 0 {
			hint = fmt.Sprintf("; did you mean %q?", found.CommandPath())
		}
	}
	return wrongCall("unknown command %q%s", strings.TrimPrefix(parent.CommandPath()+" "+word, "fleetctl "), hint)
}

func subcommand(parent *cobra.Command, name string) *cobra.Command {
	subs := parent.Commands()
	if i := slices.IndexFunc(subs, func(sub *cobra.Command) bool { return sub.Name() == name }); i >= 0 {
		return subs[i]
	}
	return nil
}
