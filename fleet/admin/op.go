// Package admin is the protocol of the SSH subsystem fleet-admin, for what must
// never be reachable over MCP or with a bearer token: enrolment, labels and
// approvals, and what gateways and nodes tell each other besides calls.
//
// A channel carries one JSON request, and then one JSON reply.
package admin

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/crypto/ssh"

	"fleetmcp/sshauth/dial"
	"fleetmcp/tools/tool"
)

// Subsystem is the SSH subsystem's name.
const Subsystem = "fleet-admin"

const (
	maxMessage = 64 << 20
	timeout    = time.Minute
)

// Op names an operation, and gives the types of its request and reply.
type Op[Request, Reply any] string

// None is the request or the reply of an operation that has none.
type None struct{}

type request struct {
	Op   string         `json:"op"`
	Args jsontext.Value `json:"args"`
}

type reply[T any] struct {
	Result T           `json:"result,omitzero"`
	Error  *tool.Error `json:"error,omitzero"`
}

// Call asks the other end of conn to do the operation.
func (op Op[Request, Reply]) Call(ctx context.Context, conn ssh.Conn, args Request) (Reply, error) {
	var r reply[Reply]
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	encoded, err := json.Marshal(args)
	if err != nil {
		return r.Result, err
	}
	channel, err := dial.Subsystem(ctx, conn, Subsystem)
	if err != nil {
		return r.Result, err
	}
	defer channel.Close()

	// A silent peer never answers the channel's close, so the wait is ours to end.
	done := make(chan error, 1)
	go func() {
		if err := json.MarshalWrite(channel, request{string(op), encoded}); err != nil {
			done <- err
			return
		}
		_ = channel.CloseWrite()
		done <- json.UnmarshalRead(io.LimitReader(channel, maxMessage), &r)
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		return *new(Reply), fmt.Errorf("no reply to %s came: %w", string(op), ctx.Err())
	}
	if err != nil {
		return r.Result, fmt.Errorf("no reply to %s came: %w", string(op), err)
	}
	if r.Error != nil {
		return r.Result, r.Error
	}
	return r.Result, nil
}

// Handlers are the operations that one peer may ask for.
type Handlers map[string]func(context.Context, jsontext.Value) (any, error)

// Handle adds the operation to handlers.
func (op Op[Request, Reply]) Handle(handlers Handlers, do func(context.Context, Request) (Reply, error)) {
	handlers[string(op)] = func(ctx context.Context, encoded jsontext.Value) (any, error) {
		var args Request
		if err := json.Unmarshal(encoded, &args); err != nil {
			return nil, tool.Invalid("invalid_arguments", "%s: %v", string(op), err)
		}
		return do(ctx, args)
	}
}

// Serve answers the one request on a channel.
func (h Handlers) Serve(ctx context.Context, channel ssh.Channel) error {
	defer time.AfterFunc(timeout, func() { channel.Close() }).Stop()
	var req request
	var r reply[any]
	err := json.UnmarshalRead(io.LimitReader(channel, maxMessage), &req)
	if err != nil {
		err = tool.Invalid("invalid_request", `send one JSON object such as {"op":"invite","args":{}}, and end the input: %v`, err)
	} else if handle := h[req.Op]; handle == nil {
		err = tool.Invalid("unknown_operation", "%.40q is not offered here to this key", req.Op)
	} else {
		r.Result, err = handle(ctx, req.Args)
	}
	if err != nil {
		r = reply[any]{Error: tool.AsError(err)}
	}
	return json.MarshalWrite(channel, r, jsontext.AllowInvalidUTF8(true))
}
