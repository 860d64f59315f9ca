package mcpserve

import (
	"context"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"fleetmcp/tools/tool"
)

const (
	// maxCompletions is the protocol's limit.
	maxCompletions = 100
	// completionTimeout is as long as someone who is typing will wait.
	completionTimeout = 3 * time.Second
)

type completeParams struct {
	Ref struct {
		Type string `json:"type"`
		URI  string `json:"uri"`
	} `json:"ref"`
	Argument struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"argument"`
	Context struct {
		Arguments map[string]string `json:"arguments"`
	} `json:"context"`
}

// complete is completion/complete. Candidates come from tools, under the
// user's grants; where there are none to be had, there are simply none.
func (r *request) complete() (Reply, *Error) {
	if ref := r.Params.Ref.Type; ref != "ref/prompt" && ref != "ref/resource" {
		return Reply{}, errorf(jsonrpc.CodeInvalidParams, "ref.type must be ref/prompt or ref/resource")
	}
	values := slices.DeleteFunc(r.candidates(), func(v string) bool { return !strings.HasPrefix(v, r.Params.Argument.Value) })
	slices.Sort(values)
	values = slices.Compact(values)
	type completion struct {
		Values  []string `json:"values"`
		HasMore bool     `json:"hasMore"`
	}
	return r.resultOf(struct {
		Completion completion `json:"completion"`
	}{completion{values[:min(len(values), maxCompletions)], len(values) > maxCompletions}}), nil
}

func (r *request) candidates() []string {
	name, typed := r.Params.Argument.Name, r.Params.Argument.Value
	views := r.server.views()
	i := slices.IndexFunc(views, func(v view) bool { return v.uri == strings.TrimSuffix(r.Params.Ref.URI, hostQuery) })
	switch {
	case name == "host":
		return r.selectors(typed)
	case name == "unit":
		return r.column(source{tool: "list_services", field: "unit"})
	case i < 0 || !strings.Contains(views[i].uri, "{"+name+"}"):
		return nil
	case name == "view":
		return slices.Clone(r.server.choices(&views[i], name))
	case name == "path":
		return r.paths(typed)
	}
	return r.column(views[i].names)
}

// choices returns the values that a variable of a template may have, or nil for any.
func (s *Server) choices(v *view, variable string) []string {
	if v.uri == crontabURI {
		return crontabViews()
	}
	for name, value := range v.args {
		if t, err := s.tools.Find(v.tool); err == nil && value == "{"+variable+"}" {
			if f := t.Describe().Args.Find(name); f != nil {
				return f.Enum
			}
		}
	}
	return nil
}

// selectors completes the last term of a selector with names and labels.
func (r *request) selectors(typed string) []string {
	var fleet struct {
		Hosts []struct {
			Name   string              `json:"name"`
			Labels map[string][]string `json:"labels"`
		} `json:"hosts"`
	}
	if result, err := r.ask("list_hosts", nil); err != nil || json.Unmarshal(result, &fleet) != nil {
		return nil
	}
	before := typed[:strings.LastIndexAny(typed, ",&!")+1]
	terms := []string{before + "all"}
	for _, h := range fleet.Hosts {
		terms = append(terms, before+h.Name)
		for key, values := range h.Labels {
			for _, value := range values {
				terms = append(terms, before+key+"="+value)
			}
		}
	}
	return terms
}

// paths lists the folder that is being typed in.
func (r *request) paths(typed string) []string {
	folder, _ := path.Split(typed)
	paths := r.column(source{tool: "list_files", field: "path", args: arguments{"path": path.Join("/", folder), "hidden": "true"}})
	for i, p := range paths {
		paths[i] = folder + path.Base(p)
	}
	return paths
}

func (r *request) column(from source) []string {
	args := arguments{}
	maps.Copy(args, from.args)
	if host := r.Params.Context.Arguments["host"]; host != "" {
		args["host"] = host
	}
	result, err := r.ask(from.tool, args)
	if err != nil && tool.AsError(err).Code == "missing_host" {
		// The host is often filled in last. A few stand in for it, since asking
		// a whole fleet at each key would cost too much.
		sample, _ := r.ask("list_hosts", arguments{"where": "state=up", "limit": "3", "fields": "name"})
		args["host"] = strings.Join(cellsOf(sample, "name"), ",")
		result, _ = r.ask(from.tool, args)
	}
	if from.rows == "" {
		return cellsOf(result, from.field)
	}
	var values []string
	lists, _ := partition(result, []string{from.rows})
	for _, list := range lists {
		values = append(values, cellsOf(list, from.field)...)
	}
	return values
}

func cellsOf(result []byte, field string) []string {
	cells, _ := partition(result, []string{field})
	values := make([]string, len(cells))
	for i, cell := range cells {
		if json.Unmarshal(cell, &values[i]) != nil {
			values[i] = string(cell) // a number
		}
	}
	return values
}

// ask returns as many rows as a tool gives, unless args has a limit.
func (r *request) ask(name string, args arguments) ([]byte, error) {
	t, err := r.server.tools.Find(name)
	if err != nil {
		return nil, err
	}
	args = args.fill(nil)
	if limit := t.Describe().Args.Find("limit"); limit != nil && limit.Max != nil && args["limit"] == "" {
		args["limit"] = strconv.Itoa(int(*limit.Max))
	}
	ctx, cancel := context.WithTimeout(r.ctx, completionTimeout)
	defer cancel()
	return r.fetch(ctx, t, encode(args))
}
