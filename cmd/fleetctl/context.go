package main

import (
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/connect"
	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

func (a *app) contextCommand() *cobra.Command {
	cmd := group("context", "Save gateways under names, and switch between them")
	cmd.GroupID = groupSelf
	cmd.Example = `fleetctl context save prod --gateway gw.example.com:2200 --identity ~/.ssh/ops
fleetctl context use prod
fleetctl --gateway staging get services`
	cmd.AddCommand(
		&cobra.Command{Use: "list", Short: "List the saved contexts", Args: exactly(0), RunE: a.listContexts},
		a.contextChange("save", "Save the connection flags and variables; the first context becomes current", a.saveContext),
		a.contextChange("use", "Make a context the current one", func(contexts *connect.Contexts, name string) error {
			contexts.Current = name
			for _, variable := range []string{"FLEET_GATEWAY", "FLEET_HTTP_URL"} {
				if os.Getenv(variable) != "" {
					a.Err.Say(console.Yellow, "%s is set and outranks the current context: unset it", variable)
				}
			}
			return knownContext(contexts, name)
		}),
		a.contextChange("delete", "Forget a context", func(contexts *connect.Contexts, name string) error {
			defer delete(contexts.Saved, name)
			if contexts.Current == name {
				contexts.Current = ""
			}
			return knownContext(contexts, name)
		}),
	)
	return cmd
}

// contextChange makes a command that rewrites the saved contexts unless change fails.
func (a *app) contextChange(verb, short string, change func(*connect.Contexts, string) error) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NAME", Short: short, Args: exactly(1), ValidArgsFunction: completeContexts,
		RunE: func(_ *cobra.Command, words []string) error {
			contexts, err := connect.LoadContexts()
			if err != nil {
				return err
			}
			if err := change(contexts, words[0]); err != nil {
				return err
			}
			if err := contexts.Write(); err != nil {
				return err
			}
			if current, ok := contexts.Saved[contexts.Current]; ok {
				a.Err.Say(console.Plain, "the current context is %s (%s)", contexts.Current, current.Gateway)
			}
			return nil
		},
	}
}

func (a *app) saveContext(contexts *connect.Contexts, name string) error {
	if inventory.ValidName(name) != nil {
		return wrongCall("%q cannot name a context: use lower-case letters, digits and hyphens", name)
	}
	settings, err := a.settings.Resolve()
	if err != nil {
		return err
	}
	if settings.IsURL() && settings.TokenFile == "" {
		a.Err.Say(console.Yellow, "a token is never saved: keep FLEET_TOKEN set, or save again with --token-file")
	}
	if len(contexts.Saved) == 0 {
		contexts.Current = name
	}
	return contexts.Add(name, settings)
}

func knownContext(contexts *connect.Contexts, name string) error {
	if _, ok := contexts.Saved[name]; !ok {
		return wrongCall("there is no context %q%s", name, tool.Suggest(name, slices.Sorted(maps.Keys(contexts.Saved))))
	}
	return nil
}

func (a *app) listContexts(*cobra.Command, []string) error {
	type row struct {
		Name    string `json:"name"`
		Current bool   `json:"current"`
		connect.Settings
	}
	contexts, err := connect.LoadContexts()
	if err != nil {
		return err
	}
	var rows []row
	for _, name := range slices.Sorted(maps.Keys(contexts.Saved)) {
		rows = append(rows, row{name, name == contexts.Current, contexts.Saved[name]})
	}
	if len(rows) == 0 {
		a.Err.Say(console.Dim, "no contexts; save one with: fleetctl context save NAME --gateway HOST:PORT")
	}
	return a.printer().Value(rows, tool.Fields{
		{Name: "name"}, {Name: "current"}, {Name: "gateway"}, {Name: "identity"}, {Name: "token_file"},
		{Name: "known_hosts", Table: "wide"}, {Name: "ssh_config", Table: "wide"}, {Name: "tls_pin", Table: "wide"},
	})
}

func completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	contexts, err := connect.LoadContexts()
	if err != nil {
		return nil, noFiles
	}
	return slices.Sorted(maps.Keys(contexts.Saved)), noFiles
}
