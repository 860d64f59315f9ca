package mcpserve

import (
	"bytes"
	"context"
	"errors"
	"math"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"fleetmcp/tools/tool"
)

// callTool is tools/call on every transport.
func (r *request) callTool() (Reply, *Error) {
	t, err := r.server.tools.Find(r.Params.Name)
	if err != nil {
		return Reply{}, toolError(jsonrpc.CodeInvalidParams, tool.AsError(err), "")
	}
	call := r.newCall(t, r.Params.Arguments)
	var out tool.Output
	if call.Confirmed, err = r.redeemConsent(); err == nil {
		out, err = r.run(call)
	}
	if question, ok := errors.AsType[*tool.Confirmation](err); ok {
		if r.stateless() {
			return r.requireInput(question)
		}
		if err = r.elicit(question); err == nil {
			call.Confirmed = question.Digest
			out, err = r.run(call)
		}
	}
	if err != nil {
		failure := asFailure(err)
		// State that fails its check is the client's fault, which the protocol wants told as its own error.
		if failure.Status == tool.StatusInvalid && r.revision < revisionWithToolErrors || failure.Code == codeInvalidConfirmation {
			return Reply{}, toolError(jsonrpc.CodeInvalidParams, failure, "")
		}
		out = tool.Output{JSON: encode(failure), Failed: true}
	}

	var failed []byte
	if out.Failed {
		failed = []byte(`,"isError":true`)
	}
	if text := r.Params.Meta.Text; text != nil && !*text {
		return r.result([]byte(`"content":[],"structuredContent":`), out.JSON, failed), nil
	}
	return r.result([]byte(`"content":[{"type":"text","text":`), quote(out.JSON), []byte(`}],"structuredContent":`), out.JSON, failed), nil
}

// newCall applies the request's _meta to a call.
func (r *request) newCall(t *tool.Tool, args []byte) *tool.Request {
	meta := &r.Params.Meta
	call := &tool.Request{User: r.user, Tool: t, Args: args, Budget: tool.DefaultBudget, Unmerged: meta.Merge != nil && !*meta.Merge}
	if meta.Budget != nil {
		call.Budget = int(min(*meta.Budget, math.MaxInt32))
	}
	return call
}

// run makes a call for a waiting client, with progress and a log message if it asked for them.
func (r *request) run(call *tool.Request) (tool.Output, error) {
	if token := r.Params.Meta.ProgressToken; r.send != nil && isID(token) {
		relay := newProgressRelay(r.send, token)
		call.Progress = relay.report
		defer relay.stop()
	}
	start := time.Now()
	out, err := r.server.call(r.ctx, call)
	r.logCall(call.Tool, time.Since(start), out, err)
	return out, err
}

// call is the only way to the backend.
func (s *Server) call(ctx context.Context, call *tool.Request) (tool.Output, error) {
	if err := ctx.Err(); err != nil {
		return tool.Output{}, err // cancelled while it waited for its turn
	}
	out, err := s.backend.Call(ctx, call)
	// The bytes are a host's and are not parsed, but a line break would let
	// that host end the message and write another of its own.
	if err == nil && (len(out.JSON) == 0 || bytes.IndexByte(out.JSON, '\n') >= 0 || bytes.IndexByte(out.JSON, '\r') >= 0) {
		return tool.Output{}, tool.Failed("bad_result", "the host's answer is not one line of JSON: check its agent")
	}
	return out, err
}

// asFailure also covers a confirmation for which there is no way to ask.
func asFailure(err error) *tool.Error {
	if _, ok := errors.AsType[*tool.Confirmation](err); ok {
		return tool.Errorf(tool.StatusDenied, codeConfirmationRequired, "this needs a confirmation that was not given: call the tool again")
	}
	return tool.AsError(err)
}

// errorData is the data of a JSON-RPC error that stands for a tool's error.
type errorData struct {
	Code   string      `json:"code"`
	Status tool.Status `json:"status"`
	URI    string      `json:"uri,omitzero"`
	// Needs is set when the client lacks a capability.
	Needs *capabilities `json:"requiredCapabilities,omitzero"`
}

func toolError(code int64, e *tool.Error, uri string) *Error {
	return &Error{Code: code, Message: e.Message, Data: errorData{Code: e.Code, Status: e.Status, URI: uri}}
}
