package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"fleetmcp/fleet/client"
	"fleetmcp/tools/tool"
)

func (a *app) resourceCommand() *cobra.Command {
	var hosts hostFlags
	cmd := &cobra.Command{
		Use: "resource URI", GroupID: groupLook, Short: "Read an MCP resource",
		Long:    "Reads an MCP resource, as an assistant would. `fleetctl get mcp-api resources` lists them.",
		Example: "fleetctl resource os://uname\nfleetctl resource file:///etc/hosts -H web-1",
		Args:    exactly(1), ValidArgsFunction: a.completeURI,
		RunE: func(cmd *cobra.Command, words []string) error {
			uri := words[0]
			switch named := strings.Contains(uri, "?"); {
			case named && len(hosts.selectors) > 0:
				return wrongCall("name the hosts in the URI or with -H, not both")
			case len(hosts.selectors) > 0, !named && !strings.HasPrefix(uri, "fleet://"):
				uri += "?host=" + url.PathEscape(hosts.selector())
			}
			return a.showResource(cmd.Context(), uri, !hosts.unmerged())
		},
	}
	hosts.addSelector(a, cmd, " (default all)")
	hosts.addMerge(cmd)
	return cmd
}

func (a *app) showResource(ctx context.Context, uri string, merged bool) error {
	session, err := a.connect(ctx)
	if err != nil {
		return err
	}
	progress := a.Err.StartProgress(uri)
	content, err := session.ReadResource(ctx, uri, client.Budget(0), client.Merge(merged))
	progress.Stop()
	switch {
	case err != nil:
		return err
	case content.MIMEType != "application/json" && a.format.ForPrograms():
		return a.printer().Value(content, nil)
	case content.MIMEType != "application/json":
		_, err = io.WriteString(a.Out, a.Out.Text(content.Text))
		return err
	case strings.HasPrefix(content.Text, "["):
		return a.printer().Value(jsontext.Value(content.Text), nil)
	}
	reply, err := decodeAnswer(client.Result{JSON: []byte(content.Text)})
	if err != nil {
		return err
	}
	return a.show(request{tool: &tool.Description{}}, reply)
}

func (a *app) completeURI(cmd *cobra.Command, words []string, typed string) ([]string, cobra.ShellCompDirective) {
	session, err := a.connect(cmd.Context())
	if err != nil || len(words) > 0 {
		return nil, noFiles
	}
	resources, _ := allResources(cmd.Context(), session.Client)
	var uris []string
	for _, r := range resources {
		start, _, _ := strings.Cut(r.URITemplate, "{")
		uris = append(uris, r.URI+start)
	}
	return offerPaths(typed, uris)
}

func allResources(ctx context.Context, server *client.Client) ([]client.Entry, error) {
	fixed, err := server.ListResources(ctx)
	if err != nil {
		return nil, err
	}
	templates, err := server.ListTemplates(ctx)
	return append(fixed, templates...), err
}

func (a *app) mcpAPICommand() *cobra.Command {
	cmd := group("mcp-api", "Show what the server offers an assistant")
	list := func(name, short string, fields tool.Fields, entries func(*client.Client, context.Context) ([]client.Entry, error)) *cobra.Command {
		return &cobra.Command{Use: name, Short: short, Args: exactly(0), RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := entries(a.session.Client, cmd.Context())
			if err != nil {
				return err
			}
			if !a.format.ForPrograms() {
				found = forTable(found)
			}
			return a.printer().Value(found, append(fields, tool.Field{Name: "description", Table: "wide"}))
		}}
	}
	named := tool.Fields{{Name: "name", Merge: tool.RoleKey}, {Name: "title"}}
	cmd.AddCommand(
		list("tools", "List the tools", named, (*client.Client).ListTools),
		list("prompts", "List the prompts", named, (*client.Client).ListPrompts),
		list("resources", "List the resources and their templates", tool.Fields{{Name: "uri", Merge: tool.RoleKey}, {Name: "title"}},
			func(server *client.Client, ctx context.Context) ([]client.Entry, error) {
				return allResources(ctx, server)
			}),
		&cobra.Command{
			Use: "info", Short: "Show the server's version, capabilities and instructions", Args: exactly(0),
			RunE: func(cmd *cobra.Command, _ []string) error {
				info, err := a.session.Discover(cmd.Context())
				if err != nil {
					return err
				}
				return a.showServer(info)
			},
		},
	)
	return cmd
}

type serverIdentity struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// A discovery is the result of server/discover.
type discovery struct {
	Meta struct {
		Server serverIdentity `json:"io.modelcontextprotocol/serverInfo"`
	} `json:"_meta"`
	Revisions    []string                  `json:"supportedVersions"`
	Capabilities map[string]jsontext.Value `json:"capabilities"`
	Instructions string                    `json:"instructions"`
}

func decodeDiscovery(discovered []byte) (found discovery, err error) {
	if err := json.Unmarshal(discovered, &found); err != nil {
		return found, fmt.Errorf("cannot understand the answer: %w", err)
	}
	return found, nil
}

// showServer gives people the facts of a server/discover result without its envelope.
func (a *app) showServer(discovered []byte) error {
	if a.format.ForPrograms() {
		return a.printer().Result(discovered, nil)
	}
	found, err := decodeDiscovery(discovered)
	if err != nil {
		return err
	}
	return a.printer().Value(struct {
		serverIdentity
		Revisions    []string `json:"revisions"`
		Capabilities []string `json:"capabilities"`
		Instructions string   `json:"instructions"`
	}{found.Meta.Server, found.Revisions, slices.Sorted(maps.Keys(found.Capabilities)), found.Instructions}, nil)
}

// forTable puts templates in the same column as URIs, and each only once.
func forTable(entries []client.Entry) []client.Entry {
	for i, e := range entries {
		entries[i].URI += e.URITemplate
	}
	return slices.DeleteFunc(entries, func(e client.Entry) bool { return strings.HasSuffix(e.URI, "{?host}") })
}
