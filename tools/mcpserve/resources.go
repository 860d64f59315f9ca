package mcpserve

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"fleetmcp/tools/tool"
)

const (
	catalogueURI = "fleet://catalogue"
	jsonType     = "application/json"
	// hostQuery is the optional part of a template that names the hosts.
	hostQuery = "{?host}"
	maxURI    = 8 << 10

	codeFailed = -32000
	// codeNoResource is "resource not found" before the stateless revision.
	codeNoResource = -32002
)

// addResources tells the SDK what to list. It is never asked to read one.
func (s *Server) addResources(server *mcp.Server) {
	server.AddResource(&mcp.Resource{
		URI: catalogueURI, Name: "catalogue", Title: "Every tool's arguments, result fields and fleetctl words", MIMEType: jsonType,
	}, nil)
	for _, v := range s.views() {
		doc, mime := "The answer of "+v.tool+".", jsonType
		if v.text != "" || v.uri == crontabURI {
			mime = ""
		}
		if choices := s.choices(&v, "view"); choices != nil {
			doc += " Views: " + strings.Join(choices, ", ") + "."
		}
		if s.fleet {
			doc += " Append ?host=SELECTOR to choose hosts."
		}
		if !strings.Contains(v.uri, "{") {
			server.AddResource(&mcp.Resource{URI: v.uri, Name: v.name, Title: v.title, Description: doc, MIMEType: mime}, nil)
			continue
		}
		server.AddResourceTemplate(&mcp.ResourceTemplate{URITemplate: v.uri, Name: v.name, Title: v.title, Description: doc, MIMEType: mime}, nil)
		if s.fleet {
			// A client that only fills in templates has no other way to name a host.
			server.AddResourceTemplate(&mcp.ResourceTemplate{
				URITemplate: v.uri + hostQuery, Name: v.name + "-on-hosts", Title: v.title + ", on chosen hosts", MIMEType: mime,
			}, nil)
		}
	}
}

// resource is a view with the variables of one URI filled in.
type resource struct {
	view
	tool *tool.Tool
	args []byte
}

func (s *Server) resolve(uri string) (*resource, error) {
	if len(uri) > maxURI {
		return nil, tool.Invalid("invalid_uri", "a URI may have at most %d bytes", maxURI)
	}
	base, query, _ := strings.Cut(uri, "?")
	for _, v := range s.views() {
		vars, ok := match(v.uri, base)
		if !ok {
			continue
		}
		args := v.args.fill(vars)
		if err := args.addQuery(query); err != nil {
			return nil, err
		}
		if choices := s.choices(&v, "view"); choices != nil && !slices.Contains(choices, vars["{view}"]) {
			return nil, tool.Invalid("invalid_view", "there is no view %.60q%s", vars["{view}"], tool.Suggest(vars["{view}"], choices))
		}
		if v.uri == crontabURI && vars["{view}"] == "text" {
			v.text, v.watch = "text", []string{"text"}
		}
		t, err := s.tools.Find(v.tool)
		return &resource{view: v, tool: t, args: encode(args)}, err
	}
	return nil, tool.Failed("resource_not_found", "there is no resource %.200q: see resources/list and resources/templates/list", uri)
}

// addQuery reads host=SELECTOR and run_as=ACCOUNT. All that is not run_as is
// the selector, whose & and + need no escaping.
func (a arguments) addQuery(query string) error {
	terms := strings.Split(query, "&")
	pairs := []string{query}
	if i := slices.IndexFunc(terms, func(term string) bool { return strings.HasPrefix(term, "run_as=") }); i >= 0 {
		pairs = []string{terms[i], strings.Join(slices.Concat(terms[:i], terms[i+1:]), "&")}
	}
	for _, pair := range slices.DeleteFunc(pairs, func(pair string) bool { return pair == "" }) {
		name, escaped, _ := strings.Cut(pair, "=")
		value, err := url.PathUnescape(escaped)
		if name != "host" && name != "run_as" || a[name] != "" || err != nil {
			return tool.Invalid("invalid_uri", "only ?host=SELECTOR and &run_as=ACCOUNT may follow a resource's URI; write a ? in a name as %%3F")
		}
		a[name] = value
	}
	return nil
}

func (a arguments) fill(vars map[string]string) arguments {
	filled := arguments{}
	for name, value := range a {
		filled[name] = cmp.Or(vars[value], value)
	}
	return filled
}

// match reads the variables of a URI. The first may hold slashes as they stand,
// as a path or an image's name does, since people type URIs as well.
func match(template, uri string) (map[string]string, bool) {
	start := strings.Index(template, "{")
	if start < 0 {
		return nil, template == uri
	}
	value, ok := strings.CutPrefix(uri, template[:start])
	first, last, hasLast := strings.Cut(template[start:], "/")
	vars := map[string]string{}
	if hasLast {
		slash := strings.LastIndex(value, "/")
		if slash < 0 || last != "{view}" && last != value[slash+1:] {
			return nil, false
		}
		value, vars[last] = value[:slash], value[slash+1:]
	}
	value, err := url.PathUnescape(value)
	if !ok || err != nil || value == "" {
		return nil, false
	}
	if first == "{path}" {
		value = "/" + strings.TrimPrefix(value, "/")
	}
	vars[first] = value
	return vars, true
}

func (r *request) readResource() (Reply, *Error) {
	mime, text, err := r.content(r.Params.URI)
	if err != nil {
		return Reply{}, r.resourceError(r.Params.URI, err)
	}
	var caching []byte
	if r.stateless() {
		caching = []byte(`,"ttlMs":0,"cacheScope":"` + private + `"`)
	}
	return r.result([]byte(`"contents":[{"uri":`), quote(r.Params.URI), []byte(`,"mimeType":`), quote(mime),
		[]byte(`,"text":`), text, []byte(`}]`), caching), nil
}

// content returns a resource's type, and its text as a JSON string.
func (r *request) content(uri string) (mime string, text []byte, err error) {
	if base, query, _ := strings.Cut(uri, "?"); base == catalogueURI {
		text, err = r.server.describeTools(query)
		return jsonType, text, err
	}
	res, err := r.server.resolve(uri)
	if err != nil {
		return "", nil, err
	}
	call := r.newCall(res.tool, res.args)
	call.Indirect = true
	out, err := r.run(call)
	if err != nil {
		return "", nil, err
	}
	if text := wholeText(out.JSON, res.text); text != nil {
		return "text/plain", text, nil
	}
	return jsonType, quote(out.JSON), nil
}

// wholeText returns a result's field of text. It returns nil for the answer of
// many hosts, and for a cut one, since bare text could not say that it is cut.
func wholeText(result []byte, field string) []byte {
	var members map[string]jsontext.Value
	if field == "" || json.Unmarshal(result, &members) != nil || members[field].Kind() != '"' {
		return nil
	}
	if cut := members["truncated"]; cut != nil && cut.Kind() != 'f' || members["result_id"] != nil {
		return nil
	}
	return members[field]
}

func (r *request) resourceError(uri string, err error) *Error {
	failure, code := asFailure(err), int64(codeFailed)
	switch missing := strings.HasSuffix(failure.Code, "not_found"); {
	case missing && !r.stateless():
		code = codeNoResource
	case missing, failure.Status == tool.StatusInvalid:
		code = jsonrpc.CodeInvalidParams
	}
	return toolError(code, failure, uri[:min(len(uri), maxURI)])
}

// fetch makes a call whose whole answer the server reads for itself.
func (s *Session) fetch(ctx context.Context, t *tool.Tool, args []byte) ([]byte, error) {
	out, err := s.server.call(ctx, &tool.Request{User: s.user, Tool: t, Args: args, Unmerged: true, Indirect: true})
	return out.JSON, err
}
