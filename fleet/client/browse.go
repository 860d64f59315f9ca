package client

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// Content is the body of a resource.
type Content struct {
	URI      string `json:"uri,omitzero"`
	MIMEType string `json:"mimeType,omitzero"`
	Text     string `json:"text"`
}

// ReadResource reads a resource. Budget, Merge and OnProgress apply as to a call.
func (c *Client) ReadResource(ctx context.Context, uri string, options ...Option) (Content, error) {
	read := callOptions{request: request{Method: "resources/read", Params: params{URI: uri}}}
	for _, apply := range options {
		apply(&read)
	}
	answer, err := c.do(ctx, read.request)
	if err != nil {
		return Content{}, err
	}
	if len(answer.Contents) != 1 {
		return Content{}, fmt.Errorf("%s has %d bodies where one was expected", uri, len(answer.Contents))
	}
	return answer.Contents[0], nil
}

// Catalogue describes the server's tools more fully than MCP's own list does.
// Given a verb and a noun of fleetctl, it may leave out the tools of other commands.
func (c *Client) Catalogue(ctx context.Context, command ...string) ([]tool.Description, error) {
	uri := "fleet://catalogue"
	if len(command) > 0 {
		uri += "?command=" + url.QueryEscape(strings.Join(command, " "))
	}
	content, err := c.ReadResource(ctx, uri)
	if err != nil {
		return nil, fmt.Errorf("cannot read the server's catalogue: %w", err)
	}
	var tools []tool.Description
	if err := json.Unmarshal([]byte(content.Text), &tools, jsontext.AllowDuplicateNames(true)); err != nil {
		return nil, fmt.Errorf("cannot understand the server's catalogue: %w", err)
	}
	return tools, nil
}

// An Entry is a tool, resource, resource template or prompt, as MCP lists it.
type Entry struct {
	Name        string         `json:"name"`
	Title       string         `json:"title,omitzero"`
	URI         string         `json:"uri,omitzero"`
	URITemplate string         `json:"uriTemplate,omitzero"`
	Description string         `json:"description,omitzero"`
	Other       jsontext.Value `json:",embed"` //nolint:staticcheck // this JSON library's option for the remaining members
}

// ListTools lists the tools as an assistant sees them.
func (c *Client) ListTools(ctx context.Context) ([]Entry, error) {
	return c.list(ctx, "tools/list", func(r *reply) []Entry { return r.Tools })
}

// ListResources lists the resources that have a fixed URI.
func (c *Client) ListResources(ctx context.Context) ([]Entry, error) {
	return c.list(ctx, "resources/list", func(r *reply) []Entry { return r.Resources })
}

// ListTemplates lists the resources whose URI has variables.
func (c *Client) ListTemplates(ctx context.Context) ([]Entry, error) {
	return c.list(ctx, "resources/templates/list", func(r *reply) []Entry { return r.Templates })
}

// ListPrompts lists the prompts.
func (c *Client) ListPrompts(ctx context.Context) ([]Entry, error) {
	return c.list(ctx, "prompts/list", func(r *reply) []Entry { return r.Prompts })
}

func (c *Client) list(ctx context.Context, method string, entries func(*reply) []Entry) ([]Entry, error) {
	var all []Entry
	for cursor := ""; ; {
		page, err := c.do(ctx, request{Method: method, Params: params{Cursor: cursor}})
		if err != nil {
			return nil, err
		}
		all = append(all, entries(page)...)
		if cursor = page.NextCursor; cursor == "" {
			return all, nil
		}
	}
}

// Discover returns, as JSON, what the server says of itself: its name, version,
// protocol revisions, capabilities and instructions.
func (c *Client) Discover(ctx context.Context) ([]byte, error) {
	answer, err := c.do(ctx, request{
		Method: "server/discover",
		Params: params{Meta: meta{Revision: revision, Capabilities: jsontext.Value("{}")}},
	})
	if err != nil {
		return nil, err
	}
	return answer.Other, nil
}
