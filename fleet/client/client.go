// Package client is a small MCP client for fleetmcp's gateways and nodes.
//
// It relies on their taking a request with no handshake, so the first call costs
// one round trip, and it hands results over as undecoded JSON. A Client may be
// used by many goroutines at once; ending a call's context cancels it on the server.
package client

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// A Client talks to one server. See OverStream, OverSSH and OverHTTP.
type Client struct {
	transport transport
	lastID    atomic.Uint64
}

type transport interface {
	// exchange sends a request and waits for its reply.
	exchange(ctx context.Context, req *request) (*message, error)
	Close() error
}

// Close ends the connection. Calls in flight fail.
func (c *Client) Close() error { return c.transport.Close() }

// An Error is a request that the server rejected, such as one with invalid
// arguments. A tool that ran and failed gives a Result with IsError instead.
type Error struct {
	Code    int    `json:"code"` // of JSON-RPC
	Message string `json:"message"`
	Data    struct {
		Code   string      `json:"code"` // fleetmcp's stable code, such as invalid_scope
		Status tool.Status `json:"status"`
	} `json:"data"`
}

func (e *Error) Error() string { return e.Message }

// Invalid reports whether the request was wrong in itself, so that nothing ran.
func (e *Error) Invalid() bool {
	return e.Data.Status == tool.StatusInvalid || e.Data.Status == "" && e.Code == InvalidParams
}

// JSON-RPC's codes for a request that is wrong in itself.
const (
	MethodNotFound = -32601
	InvalidParams  = -32602
)

// revision is the first MCP revision that needs no handshake.
const revision = "2026-07-28"

type request struct {
	Version string `json:"jsonrpc"`
	ID      uint64 `json:"id,omitzero"`
	Method  string `json:"method"`
	Params  params `json:"params"`

	onProgress func(Progress)
}

// params is the union of the parameters of the methods that this client uses.
type params struct {
	Name           string                   `json:"name,omitzero"`
	Arguments      any                      `json:"arguments,omitzero"`
	URI            string                   `json:"uri,omitzero"`
	Cursor         string                   `json:"cursor,omitzero"`
	RequestID      uint64                   `json:"requestId,omitzero"`
	RequestState   string                   `json:"requestState,omitzero"`
	InputResponses map[string]inputResponse `json:"inputResponses,omitzero"`
	Meta           meta                     `json:"_meta,omitzero"`
}

type meta struct {
	Budget        *int           `json:"fleetmcp/budget,omitzero"`
	Merge         *bool          `json:"fleetmcp/merge,omitzero"`
	Text          *bool          `json:"fleetmcp/text,omitzero"`
	ProgressToken uint64         `json:"progressToken,omitzero"`
	Revision      string         `json:"io.modelcontextprotocol/protocolVersion,omitzero"`
	Capabilities  jsontext.Value `json:"io.modelcontextprotocol/clientCapabilities,omitzero"`
}

// message is anything that a server sends: a reply or a notification.
type message struct {
	ID     uint64         `json:"id"`
	Result reply          `json:"result"`
	Error  *Error         `json:"error"`
	Method string         `json:"method"`
	Params progressParams `json:"params"`
}

// reply is the union of the results of the methods that this client uses, so
// that a large answer is scanned once.
type reply struct {
	Structured    jsontext.Value          `json:"structuredContent"`
	Content       []Content               `json:"content"`
	IsError       bool                    `json:"isError"`
	InputRequests map[string]inputRequest `json:"inputRequests"`
	RequestState  string                  `json:"requestState"`
	Contents      []Content               `json:"contents"`
	NextCursor    string                  `json:"nextCursor"`
	Tools         []Entry                 `json:"tools"`
	Resources     []Entry                 `json:"resources"`
	Templates     []Entry                 `json:"resourceTemplates"`
	Prompts       []Entry                 `json:"prompts"`
	Other         jsontext.Value          `json:",embed"` //nolint:staticcheck // an option of this JSON library
}

type progressParams struct {
	Token uint64 `json:"progressToken"`
	Progress
}

const progressMethod = "notifications/progress"

func decodeMessage(data []byte) (*message, error) {
	msg := new(message)
	// Checking names for duplicates costs a third of the time, and the server is ours.
	if err := json.Unmarshal(data, msg, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)); err != nil {
		return nil, fmt.Errorf("the server sent something other than MCP: %.80q", data)
	}
	return msg, nil
}

func (c *Client) do(ctx context.Context, req request) (*reply, error) {
	req.Version, req.ID = "2.0", c.lastID.Add(1)
	if req.onProgress != nil {
		req.Params.Meta.ProgressToken = req.ID
	}
	msg, err := c.transport.exchange(ctx, &req)
	if err != nil {
		return nil, err
	}
	if msg.Error != nil {
		return nil, msg.Error
	}
	return &msg.Result, nil
}
