package main

import (
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"fleetmcp/cmd/fleetctl/internal/connect"
	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/cmd/internal/manual"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
	"fleetmcp/tools"
	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/mcpserve/mcptest"
	"fleetmcp/tools/tool"
)

func everyTool() (all []tool.Description) {
	for _, t := range slices.Concat(tools.Host(), builtin.Tools()) {
		all = append(all, *t.Describe())
	}
	return all
}

func silentApp() *app {
	return &app{Console: &console.Console{Out: &console.Stream{Writer: io.Discard}, Err: &console.Stream{Writer: io.Discard}}}
}

// A declaration's words are only text until fleetctl reads them, so no compiler checks them.
func TestEveryToolMakesSoundCommands(t *testing.T) {
	a, all := silentApp(), everyTool()
	root := a.rootCommand()
	a.addVerbs(root, all)
	for _, d := range all {
		for _, text := range d.Commands {
			p := parsePattern(text, d.Args)
			if cmd, rest, _ := root.Find(p.words); len(rest) > 0 || manual.IsGroup(cmd) || cmd.Long != d.Doc {
				t.Errorf("%s: %q leads to %s", d.Name, text, cmd.CommandPath())
			}
			// A built-in command runs without the catalogue, so it would never reach the tool.
			if subcommand(a.rootCommand(), p.words[0]) != nil {
				t.Errorf("%s: %q begins with a built-in command", d.Name, text)
			}
			for _, s := range p.slots {
				if d.Args.Find(s.name) == nil && s.name != hostArgument {
					t.Errorf("%s: %q has no argument %s", d.Name, text, s.name)
				}
			}
			for name, value := range p.presets {
				if f := d.Args.Find(name); f == nil || f.Enum != nil && !slices.Contains(f.Enum, value) {
					t.Errorf("%s: %q cannot set %s", d.Name, text, name)
				}
			}
		}
		for _, f := range d.Args {
			if root.PersistentFlags().Lookup(flagName(f.Name)) != nil || f.Name == "help" || f.Name == "merge" {
				t.Errorf("%s: the argument %s hides a flag of fleetctl", d.Name, f.Name)
			}
			name, column, _ := strings.Cut(f.Complete, ".")
			if f.Complete != "" && !slices.ContainsFunc(all, func(list tool.Description) bool {
				return list.Name == name && list.Rows() != nil && list.Rows().Fields.Find(column) != nil
			}) {
				t.Errorf("%s: %s completes from %s, which is no column of a list", d.Name, f.Name, f.Complete)
			}
		}
	}
}

func TestACommandFetchesOnlyItsOwnTools(t *testing.T) {
	near, far := net.Pipe()
	server := mcpserve.New(mcpserve.Options{Tools: tools.Host(), Backend: mcptest.New()})
	go server.ServeStream(t.Context(), "alice", far, far) //nolint:errcheck // it ends with the test
	a := silentApp()
	a.session = &connect.Session{Client: client.OverStream(near)}
	defer a.close()

	for line, want := range map[string]string{
		"get file /etc/hosts -H web-1": "read_file",
		"-o json tool get_system":      "get_system",
		"exec docker app -- ls":        "exec_container",
		"exec -H web-1 -- docker ps":   "exec_container run_command",
		"exec --cwd docker -- ls":      "exec_container run_command",
		"gte file":                     strings.Join(slices.Sorted(slices.Values(tools.Host().Names())), " "),
	} {
		found, err := a.toolsFor(t.Context(), glance(strings.Fields(line)))
		var names []string
		for _, d := range found {
			names = append(names, d.Name)
		}
		if slices.Sort(names); strings.Join(names, " ") != want || err != nil {
			t.Errorf("%s fetched %v (%v), want %s", line, names, err, want)
		}
	}
}
