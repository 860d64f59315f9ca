// Package mcphttp carries MCP over HTTP: Streamable HTTP in every revision,
// plain JSON for scripts, and the older pair of an event stream and posts.
// It is apart from package mcpserve so that a node does not link it.
//
// It authenticates nobody: its caller says who each request is from.
package mcphttp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"fleetmcp/tools/mcpserve"
)

const (
	jsonType   = "application/json"
	eventsType = "text/event-stream"

	sessionHeader  = "Mcp-Session-Id"
	revisionHeader = "Mcp-Protocol-Version"
)

// Caller is who a request is from.
type Caller struct {
	User string
	// Valid ends when the credential does, and with it the sessions that it opened.
	Valid context.Context
}

// Transport holds the sessions of all users.
type Transport struct {
	server    *mcpserve.Server
	keepalive time.Duration
	sessions  sessions
}

// New returns a transport whose event streams are never silent for longer than keepalive.
func New(server *mcpserve.Server, keepalive time.Duration) *Transport {
	return &Transport{server: server, keepalive: keepalive, sessions: sessions{byUser: map[string]map[string]*session{}}}
}

// Post serves a POST to the Streamable HTTP endpoint. A request with no session
// is served on its own, whether it is stateless, or a script's.
func (t *Transport) Post(w http.ResponseWriter, r *http.Request, caller Caller) {
	body, ok := readBody(w, r)
	if !ok {
		return
	}
	in := mcpserve.Decode(body)
	head, revision := in.Head(), r.Header.Get(revisionHeader)
	if err := checkHeaders(r.Header, head); err != nil {
		writeJSON(w, http.StatusBadRequest, in.Refuse(err).Line)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()

	var conversation *mcpserve.Session
	var s *session
	switch id := r.Header.Get(sessionHeader); {
	case revision >= mcpserve.RevisionStateless, id == "" && head.Method != "initialize":
		conversation = t.server.NewSession(ctx, caller.User, revision, nil)
	case head.Method == "initialize":
		s = t.newSession(caller)
		if !t.sessions.add(w, s) {
			return
		}
	default:
		if s = t.sessions.find(w, caller, id, false); s == nil {
			return
		}
	}
	if s != nil {
		defer t.sessions.release(s)
		defer context.AfterFunc(s.life, cancel)()
		conversation = s.conversation
	}

	events := &eventStream{w: w, fail: cancel}
	var send mcpserve.Sender
	if accepts(r, eventsType) {
		send = events.send
		events.keepAlive(t.keepalive)
	}
	var reply mcpserve.Reply
	work := conversation.Accept(ctx, in, send)
	if work != nil {
		reply = work()
	}
	if s != nil && head.Method == "initialize" {
		if reply.Code == 0 && work != nil {
			events.setHeader(sessionHeader, s.id)
		} else {
			s.end()
		}
	}

	// A client that takes nothing but events gets them; so does a cancelled
	// request, whose stream ends with no reply.
	mustStream := send != nil && work != nil && (len(reply.Line) == 0 || reply.Code == 0 && !accepts(r, jsonType))
	switch streamed := events.finish(reply.Line, mustStream); {
	case streamed:
	case len(reply.Line) == 0:
		w.WriteHeader(http.StatusAccepted)
	default:
		writeJSON(w, statusOf(reply.Code, revision), reply.Line)
	}
}

// statusOf is 200 for most errors of older revisions, whose clients would take
// any other status for a broken transport or a lost session.
func statusOf(code int64, revision string) int {
	stateless := revision >= mcpserve.RevisionStateless
	switch {
	case code == jsonrpc.CodeParseError, code == jsonrpc.CodeInvalidRequest, code == mcp.CodeUnsupportedProtocolVersion,
		stateless && (code == jsonrpc.CodeInvalidParams || code == mcp.CodeMissingRequiredClientCapabilities):
		return http.StatusBadRequest
	case stateless && code == jsonrpc.CodeMethodNotFound:
		return http.StatusNotFound
	}
	return http.StatusOK
}

// Get serves a session's stream of what belongs to no request.
func (t *Transport) Get(w http.ResponseWriter, r *http.Request, caller Caller) {
	s := t.named(w, r, caller)
	if s == nil {
		return
	}
	defer t.sessions.release(s)
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	// The newest stream replaces the last, which is probably dead and would swallow messages.
	if last := s.listener.Swap(&cancel); last != nil {
		(*last)()
	}
	events := &eventStream{w: w, fail: cancel}
	defer events.finish(nil, true)
	events.comment()
	events.keepAlive(t.keepalive)
	for {
		select {
		case line := <-s.pushed:
			_ = events.send(line) // a failure ends ctx
		case <-ctx.Done():
			return
		case <-s.life.Done():
			return
		}
	}
}

// Delete ends a session.
func (t *Transport) Delete(w http.ResponseWriter, r *http.Request, caller Caller) {
	if s := t.named(w, r, caller); s != nil {
		s.end()
		t.sessions.release(s)
		w.WriteHeader(http.StatusNoContent)
	}
}

// named returns the session that a GET or a DELETE is for.
func (t *Transport) named(w http.ResponseWriter, r *http.Request, caller Caller) *session {
	id := r.Header.Get(sessionHeader)
	if id == "" {
		w.Header().Set("Allow", http.MethodPost)
		Refuse(w, http.StatusMethodNotAllowed, "no_session", "without an Mcp-Session-Id header, only POST is served")
		return nil
	}
	if err := mcpserve.CheckRevision(r.Header.Get(revisionHeader)); err != nil {
		Refuse(w, http.StatusBadRequest, "unsupported_revision", err.Message)
		return nil
	}
	return t.sessions.find(w, caller, id, false)
}

// accepts ignores wildcards: curl sends */*, and wants plain JSON.
func accepts(r *http.Request, mediaType string) bool {
	return strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Accept"), ",")), mediaType)
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, bool) {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != jsonType {
		Refuse(w, http.StatusUnsupportedMediaType, "invalid_content_type", "send the header Content-Type: application/json")
		return nil, false
	}
	var body []byte
	var err error
	if r.ContentLength <= mcpserve.MaxMessage {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, mcpserve.MaxMessage))
	}
	if _, large := errors.AsType[*http.MaxBytesError](err); large || r.ContentLength > mcpserve.MaxMessage {
		Refuse(w, http.StatusRequestEntityTooLarge, "request_too_large", fmt.Sprintf("a request may have at most %d MiB", mcpserve.MaxMessage>>20))
		return nil, false
	}
	if err != nil {
		Refuse(w, http.StatusBadRequest, "incomplete_request", "the request's body did not arrive whole: send it again")
	}
	return body, err == nil
}
