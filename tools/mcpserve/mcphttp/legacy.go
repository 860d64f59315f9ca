package mcphttp

import (
	"bytes"
	"context"
	"io"
	"net/http"
)

// Events serves the event stream of the 2024-11-05 transport. With the posts to
// [Transport.Message] it is one stream of lines in each direction, like stdio.
func (t *Transport) Events(w http.ResponseWriter, r *http.Request, caller Caller) {
	s := newSession(r.Context(), caller.User)
	defer s.end()
	input, posts := io.Pipe()
	context.AfterFunc(s.life, func() { input.Close() })
	s.posts = posts
	if !t.sessions.add(w, s) {
		return
	}
	events := &eventStream{w: w, fail: s.end}
	defer events.finish(nil, true)
	if events.event("endpoint", []byte("/message?sessionId="+s.id+"\n")) != nil {
		return
	}
	events.keepAlive(t.keepalive)
	_ = t.server.ServeStream(s.life, caller.User, input, events) // it ends only when the client or its token does
}

// Message takes a message for one of the caller's own event streams.
func (t *Transport) Message(w http.ResponseWriter, r *http.Request, caller Caller) {
	s := t.sessions.find(w, caller, r.URL.Query().Get("sessionId"), true)
	if s == nil {
		return
	}
	defer t.sessions.release(s)
	body, ok := readBody(w, r)
	if !ok {
		return
	}
	// A tab is as good as a newline between tokens, and as wrong inside a string.
	line := append(bytes.ReplaceAll(body, []byte("\n"), []byte("\t")), '\n')
	if _, err := s.posts.Write(line); err != nil {
		Refuse(w, http.StatusNotFound, "session_not_found", "the session's stream has ended: start a new one")
		return
	}
	w.WriteHeader(http.StatusAccepted)
}
