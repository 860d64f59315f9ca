package mcpserve

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"
)

// batchWidth is how many members of one batch run at once.
const batchWidth = 8

var errWithdrawn = errors.New("the client cancelled the request")

// Session is one user's conversation with the server.
type Session struct {
	server *Server
	user   string
	// life ends the session's subscriptions.
	life context.Context
	push Sender
	// hungUp is closed when the client can send nothing more, so that no
	// request goes on waiting for it.
	hungUp chan struct{}

	mu         sync.Mutex // guards the rest
	client     client
	running    map[string]*request
	questions  map[string]chan *elicited
	subscribed map[string]func()
}

// client is what a handshake, or a stateless request, says of the other side.
type client struct {
	revision string
	canAsk   bool
	logLevel string
}

func (c client) stateless() bool { return c.revision >= RevisionStateless }

// request is one request while it is served.
type request struct {
	*Session
	*message
	client
	ctx    context.Context
	cancel context.CancelCauseFunc
	// send reaches the client before the reply does; it may be nil.
	send Sender
}

// NewSession starts a session that lasts as long as ctx. revision applies until
// a handshake names another, and may be empty. push delivers what belongs to no
// request; without it there are no lasting subscriptions.
func (s *Server) NewSession(ctx context.Context, user, revision string, push Sender) *Session {
	return &Session{
		server: s, user: user, life: ctx, push: push, hungUp: make(chan struct{}),
		client: client{revision: revision}, running: map[string]*request{}, subscribed: map[string]func(){},
	}
}

// Accept takes an input, in the order of arrival, and never blocks. It acts on
// notifications and responses at once. If there are requests, it returns the
// work that answers them, which must be called, and can already be cancelled.
// send, which may be nil, takes progress and questions until the work returns.
func (s *Session) Accept(ctx context.Context, in *Input, send Sender) (work func() Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if revision := s.batchRevision(in); revision >= revisionWithoutBatches {
		in = faulty(errorf(jsonrpc.CodeInvalidRequest, "revision %.20s has no batches: send one message at a time", revision))
	}
	var requests []*request
	for _, m := range in.messages {
		switch {
		case m.isResponse():
			s.takeAnswer(m)
		case m.isNotification():
			if r := s.running[string(m.Params.RequestID)]; r != nil && m.Method == "notifications/cancelled" {
				r.cancel(errWithdrawn)
			}
		default:
			r := &request{Session: s, message: m, client: s.client, send: send}
			r.ctx, r.cancel = context.WithCancelCause(ctx)
			if m.ID != nil {
				s.running[string(m.ID)] = r
			}
			requests = append(requests, r)
		}
	}
	switch {
	case requests == nil:
		return nil
	case in.batch:
		return func() Reply { return serveBatch(requests) }
	}
	return requests[0].serve
}

// batchRevision returns the newest revision that applies to a batch, or "".
func (s *Session) batchRevision(in *Input) string {
	if !in.batch {
		return ""
	}
	revision := s.client.revision
	for _, m := range in.messages {
		revision = max(revision, m.Params.Meta.Revision)
	}
	return revision
}

func serveBatch(requests []*request) Reply {
	lines := make([][]byte, len(requests))
	var group errgroup.Group
	group.SetLimit(batchWidth)
	for i, r := range requests {
		if r.Method == "initialize" {
			r.fault = errorf(jsonrpc.CodeInvalidRequest, "initialize cannot be part of a batch")
		}
		group.Go(func() error {
			lines[i] = bytes.TrimSpace(r.serve().Line)
			return nil
		})
	}
	_ = group.Wait() // no member returns an error
	if lines = slices.DeleteFunc(lines, func(l []byte) bool { return len(l) == 0 }); len(lines) == 0 {
		return Reply{}
	}
	return Reply{Line: fmt.Appendf(nil, "[%s]\n", bytes.Join(lines, []byte(",")))}
}

func (r *request) serve() (reply Reply) {
	defer func() {
		if p := recover(); p != nil {
			reply = errorReply(r.ID, panicked(r.Method, p))
		}
		r.mu.Lock()
		if r.running[string(r.ID)] == r {
			delete(r.running, string(r.ID))
		}
		r.mu.Unlock()
		if errors.Is(context.Cause(r.ctx), errWithdrawn) {
			reply = Reply{}
		}
		r.cancel(nil)
	}()
	err := r.fault
	if err == nil {
		err = r.identifyClient()
	}
	if err == nil {
		reply, err = r.route()
	}
	if err != nil {
		return errorReply(r.ID, err)
	}
	return reply
}

func panicked(method string, p any) *Error {
	slog.Error("MCP request panicked", "method", method, "panic", p, "stack", string(debug.Stack()))
	return errorf(jsonrpc.CodeInternalError, "the request failed unexpectedly; the server's log has the details")
}

// identifyClient lets what a request says of its client override the handshake.
func (r *request) identifyClient() *Error {
	meta := &r.Params.Meta
	if err := CheckRevision(meta.Revision); err != nil {
		return err
	}
	if r.revision = cmp.Or(meta.Revision, r.revision); !r.stateless() {
		return nil
	}
	if meta.Revision == "" || meta.Capabilities == nil {
		return errorf(jsonrpc.CodeInvalidParams, "revision %s needs %q and %q in params._meta",
			r.revision, mcp.MetaKeyProtocolVersion, mcp.MetaKeyClientCapabilities)
	}
	r.canAsk, r.logLevel = meta.Capabilities.hasForms(), meta.LogLevel
	if r.logLevel != "" {
		return checkLevel(r.logLevel)
	}
	return nil
}

// CheckRevision returns the error for a revision that is named but not served.
func CheckRevision(revision string) *Error {
	if revision == "" || slices.Contains(Revisions(), revision) {
		return nil
	}
	return &Error{
		Code: mcp.CodeUnsupportedProtocolVersion, Message: "unsupported protocol version",
		Data: mcp.UnsupportedProtocolVersionData{Supported: Revisions(), Requested: revision},
	}
}

func (r *request) route() (Reply, *Error) {
	switch stateless := r.stateless(); {
	case r.Method == "tools/call":
		return r.callTool()
	case r.Method == "resources/read":
		return r.readResource()
	case r.Method == "completion/complete":
		return r.complete()
	case r.Method == "subscriptions/listen" && stateless:
		return r.listen()
	case r.Method == "subscriptions/listen":
		return Reply{}, errorf(jsonrpc.CodeMethodNotFound, "before revision %s, use resources/subscribe", RevisionStateless)
	case r.Method == "resources/subscribe" && !stateless:
		return r.subscribe()
	case r.Method == "resources/unsubscribe" && !stateless:
		return r.unsubscribe()
	case r.Method == "logging/setLevel" && !stateless:
		return r.setLevel()
	case r.Method == "ping" && !stateless:
		return r.result(), nil
	case r.Method == "initialize" && !stateless:
		return r.initialize()
	}
	result, err := r.askSDK()
	if err != nil {
		return Reply{}, err
	}
	return Reply{Line: respond(r.ID, "result", result)}, nil
}
