package main

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

const noFiles = cobra.ShellCompDirectiveNoFileComp

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(name, complete); err != nil {
		panic(err) // the flag was added a line above
	}
}

func completeLocalFile(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}

// offer keeps the candidates that continue the last item of what is typed, a
// list with any of the separators. Candidates come from hosts, and a shell puts
// them on a command line, so one that holds anything special is left out.
func offer(typed, separators string, candidates []string) []string {
	special := func(r rune) bool { return !plainRune(r) }
	done := typed[:strings.LastIndexAny(typed, separators)+1]
	var offered []string
	for _, candidate := range candidates {
		if candidate != "" && candidate[0] != '-' && !strings.ContainsFunc(candidate, special) && strings.HasPrefix(done+candidate, typed) {
			offered = append(offered, done+candidate)
		}
	}
	slices.SortFunc(offered, inventory.Compare)
	return slices.Compact(offered)
}

// plainRune reports whether a shell takes the rune for itself.
func plainRune(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("@%+=:./_-", r)
}

// rowsOf calls a list tool and decodes its rows, merged or not. A failure gives
// none, since a shell has nowhere to show it.
func rowsOf[Row any](ctx context.Context, a *app, name string, args arguments) []Row {
	d, err := a.describe(ctx, name)
	if err != nil || d.Effect != tool.Read || d.Rows() == nil { // pressing Tab must never change anything
		return nil
	}
	if limit := d.Args.Find("limit"); limit != nil && limit.Max != nil {
		args["limit"] = int(*limit.Max)
	}
	maps.DeleteFunc(args, func(name string, _ any) bool {
		return d.Args.Find(name) == nil && (d.Fleet || name != hostArgument && name != runAsArgument)
	})
	reply, err := a.call(ctx, request{tool: d, args: args})
	if err != nil {
		return nil
	}
	list := d.Rows().Name
	if reply.fleet != nil {
		list = "rows"
	}
	var members map[string]jsontext.Value
	var rows []Row
	if json.Unmarshal(reply.json, &members) != nil || json.Unmarshal(members[list], &rows) != nil {
		return nil
	}
	return rows
}

func (a *app) completeSelector(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	type host struct {
		Name   string           `json:"name"`
		Labels inventory.Labels `json:"labels"`
	}
	// Cobra's scripts for bash and zsh would garble the word, as they split it at the "=".
	if strings.ContainsAny(typed[:max(0, strings.LastIndexByte(typed, '='))], ",-") {
		return nil, noFiles
	}
	candidates := []string{"all"}
	for _, h := range rowsOf[host](cmd.Context(), a, "list_hosts", arguments{"fields": []string{"name", "labels"}}) {
		candidates = append(candidates, h.Name)
		for key, values := range h.Labels {
			for _, value := range values {
				candidates = append(candidates, key+"="+value)
			}
		}
	}
	return offer(typed, ",&!", candidates), noFiles
}

// completeAccount offers the accounts that the caller's grants name.
func (a *app) completeAccount(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	var caller struct {
		Grants []struct {
			RunAs []string `json:"run_as"`
		} `json:"grants"`
	}
	var accounts []string
	if reply, err := a.callNamed(cmd.Context(), "whoami", arguments{}); err == nil && json.Unmarshal(reply.json, &caller) == nil {
		for _, grant := range caller.Grants {
			accounts = append(accounts, grant.RunAs...)
		}
	}
	return offer(typed, "", accounts), noFiles
}

// completeWord completes the slot that the next word would fill.
func (c *toolCommand) completeWord(cmd *cobra.Command, words []string, typed string) ([]string, cobra.ShellCompDirective) {
	const next = "\x00" // no real word can hold it
	bound, _ := c.bind(append(slices.Clip(words), next), -1, c.given)
	for name, words := range bound {
		switch f := c.tool.Args.Find(name); {
		case !slices.Contains(words, next):
		case name == hostArgument:
			return c.app.completeSelector(cmd, nil, typed)
		case f != nil:
			return c.completeArgument(cmd.Context(), f, typed)
		}
	}
	return nil, noFiles
}

func (c *toolCommand) completeArgument(ctx context.Context, f *tool.Field, typed string) ([]string, cobra.ShellCompDirective) {
	separators := ""
	if f.Type == tool.Array {
		separators = ","
	}
	rows := c.tool.Rows()
	switch {
	case f.Enum != nil:
		return offer(typed, separators, f.Enum), noFiles
	case f.Complete != "":
		return offer(typed, separators, c.namesOnHosts(ctx, f.Complete)), noFiles
	case f.Name == pathArgument:
		return c.completePath(ctx, typed)
	case rows != nil && (f.Name == "sort" || f.Name == "fields"):
		return offer(typed, separators, rows.Fields.Names()), noFiles
	case rows != nil && f.Name == "where":
		return offer(typed, ",", rows.Fields.Names()), noFiles | cobra.ShellCompDirectiveNoSpace
	}
	return nil, noFiles
}

// namesOnHosts lists the values of a column, TOOL.FIELD, on the chosen hosts.
func (c *toolCommand) namesOnHosts(ctx context.Context, column string) []string {
	name, field, _ := strings.Cut(column, ".")
	args := arguments{hostArgument: c.hosts.selector(), "fields": []string{field}, "all": true}
	if c.hosts.runAs != "" {
		args[runAsArgument] = c.hosts.runAs
	}
	for _, shared := range []string{"kind", "scope"} { // they choose what is listed, too
		if preset, ok := c.presets[shared]; ok {
			args[shared] = preset
		} else if c.args[shared] != nil {
			args[shared] = c.args[shared]
		}
	}
	var names []string
	for _, row := range rowsOf[map[string]jsontext.Value](ctx, c.app, name, args) {
		names = append(names, strings.Trim(string(row[field]), `"`)) // offer drops whatever needed escaping
	}
	return names
}

func (c *toolCommand) completePath(ctx context.Context, typed string) ([]string, cobra.ShellCompDirective) {
	type file struct {
		Path string `json:"path"`
		Type string `json:"type"`
	}
	folder, start := path.Split(typed)
	args := arguments{hostArgument: c.hosts.selector(), pathArgument: path.Join("/", folder), "name": start + "*", "hidden": strings.HasPrefix(start, ".")}
	var paths []string
	for _, f := range rowsOf[file](ctx, c.app, "list_files", args) {
		if f.Type == "directory" {
			f.Path += "/"
		}
		paths = append(paths, f.Path)
	}
	return offerPaths(typed, paths)
}

// offerPaths has the shell end the word only at a path that cannot go on.
func offerPaths(typed string, paths []string) ([]string, cobra.ShellCompDirective) {
	if paths = offer(typed, "", paths); len(paths) == 1 && !strings.HasSuffix(paths[0], "/") {
		return paths, noFiles
	}
	return paths, noFiles | cobra.ShellCompDirectiveNoSpace
}
