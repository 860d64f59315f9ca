package mcpserve

import (
	"context"
	stdjson "encoding/json"
	"errors"
	"io"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"fleetmcp/tools/tool"
)

// userKey carries the caller's name through the SDK.
type userKey struct{}

// private keeps shared caches from showing one user's answer to another; the SDK's default is public.
const private = "private"

func (s *Server) newSDKServer() *mcp.Server {
	server := mcp.NewServer(&s.info, &mcp.ServerOptions{
		Instructions: s.instructions(),
		// The lists never announce a change, so none claims to.
		Capabilities: &mcp.ServerCapabilities{
			Tools:       &mcp.ToolCapabilities{},
			Prompts:     &mcp.PromptCapabilities{},
			Resources:   &mcp.ResourceCapabilities{Subscribe: true},
			Completions: &mcp.CompletionCapabilities{},
			Logging:     &mcp.LoggingCapabilities{}, //nolint:staticcheck // deprecated, but every revision that is served has it
		},
		SetCacheable: func(_ context.Context, _ mcp.Request, c *mcp.Cacheable) { c.CacheScope = private },
	})
	s.addResources(server)
	s.addPrompts(server)
	declared := sync.OnceValues(s.declareTools)
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (result mcp.Result, err error) {
			defer func() {
				if p := recover(); p != nil {
					result, err = nil, panicked(method, p)
				}
			}()
			// The SDK is told of no tools, since its list is the same for every user.
			result, err = next(ctx, method, req)
			list, ok := result.(*mcp.ListToolsResult)
			if !ok || err != nil {
				return result, err
			}
			all, err := declared()
			for i, t := range all {
				if s.backend.Lists(ctx.Value(userKey{}).(string), s.tools[i]) {
					list.Tools = append(list.Tools, t)
				}
			}
			return list, err
		}
	})
	return server
}

func (s *Server) declareTools() ([]*mcp.Tool, error) {
	declared := make([]*mcp.Tool, len(s.tools))
	for i, t := range s.tools {
		d := t.Describe()
		schema, err := d.Schema()
		if err != nil {
			return nil, err
		}
		declared[i] = &mcp.Tool{
			Name: d.Name, Title: d.Title, Description: d.Doc,
			InputSchema: stdjson.RawMessage(schema), Annotations: hints(d),
		}
	}
	return declared, nil
}

func hints(d *tool.Description) *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{
		ReadOnlyHint:    !d.Effect.Changes(),
		DestructiveHint: new(d.Effect == tool.Destroy),
		IdempotentHint:  d.Idempotent || !d.Effect.Changes(),
		// A command, or a request to any address, can reach beyond the fleet.
		OpenWorldHint: new(d.Effect == tool.Reach || d.Limit == tool.Destinations || d.Limit == tool.Commands),
	}
}

func (r *request) initialize() (Reply, *Error) {
	result, err := r.askSDK()
	if err != nil {
		return Reply{}, err
	}
	var agreed struct {
		Revision string `json:"protocolVersion"`
	}
	if err := json.Unmarshal(result, &agreed); err != nil {
		return Reply{}, fromSDK(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Session.client = client{revision: agreed.Revision, canAsk: r.Params.Capabilities.hasForms()}
	return Reply{Line: respond(r.ID, "result", result)}, nil
}

// askSDK serves the request on an SDK session of its own, so that the SDK
// holds no state and no goroutine between requests.
func (r *request) askSDK() ([]byte, *Error) {
	var sent struct {
		Params jsontext.Value `json:"params"`
	}
	id, err := jsonrpc.MakeID("only")
	if err = errors.Join(err, json.Unmarshal(r.raw, &sent)); err != nil {
		return nil, fromSDK(err)
	}
	state := &mcp.ServerSessionState{}
	if r.Method != "initialize" {
		state.InitializeParams = &mcp.InitializeParams{ProtocolVersion: r.revision}
	}
	conn := &exchange{in: make(chan jsonrpc.Message, 1), out: make(chan *jsonrpc.Response, 1)}
	conn.hangUp = sync.OnceFunc(func() { close(conn.in) })
	conn.in <- &jsonrpc.Request{ID: id, Method: r.Method, Params: stdjson.RawMessage(sent.Params)}
	ctx := context.WithValue(context.WithoutCancel(r.ctx), userKey{}, r.user)
	session, err := r.server.sdk().Connect(ctx, conn, &mcp.ServerSessionOptions{State: state})
	if err != nil {
		return nil, fromSDK(err)
	}
	defer session.Close()
	response := <-conn.out
	if response.Error != nil {
		return nil, fromSDK(response.Error)
	}
	return response.Result, nil
}

func fromSDK(err error) *Error {
	if wire, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return errorf(wire.Code, "%.300v", err)
	}
	// The SDK gives no code to the errors of an initialize that it cannot read.
	return errorf(jsonrpc.CodeInvalidParams, "%.300v", err)
}

// exchange is an SDK transport that carries one request and its response.
type exchange struct {
	in     chan jsonrpc.Message
	out    chan *jsonrpc.Response
	hangUp func()
}

func (e *exchange) Connect(context.Context) (mcp.Connection, error) { return e, nil }
func (e *exchange) SessionID() string                               { return "" }

func (e *exchange) Read(context.Context) (jsonrpc.Message, error) {
	if m, ok := <-e.in; ok {
		return m, nil
	}
	return nil, io.EOF
}

func (e *exchange) Write(_ context.Context, m jsonrpc.Message) error {
	if response, ok := m.(*jsonrpc.Response); ok {
		e.out <- response
	}
	return nil
}

func (e *exchange) Close() error {
	e.hangUp()
	return nil
}
