package mcphttp_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"fleetmcp/tools/mcpserve/mcphttp"
	"fleetmcp/tools/mcpserve/mcptest"
)

// These tests need a fake clock. The rest of the package is tested on real
// connections, through the gateway's front.
type sessions struct {
	t         *testing.T
	transport *mcphttp.Transport
}

func withSessions(t *testing.T, test func(sessions)) {
	synctest.Test(t, func(t *testing.T) { test(sessions{t, mcphttp.New(mcptest.New().Server, time.Hour)}) })
}

func (s sessions) serve(handler func(http.ResponseWriter, *http.Request, mcphttp.Caller), user, id, body string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(s.t.Context(), http.MethodPost, "/mcp", strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Mcp-Session-Id", id)
	handler(w, r, mcphttp.Caller{User: user, Valid: s.t.Context()})
	return w
}

func (s sessions) open(user string) string {
	time.Sleep(time.Millisecond)
	return s.serve(s.transport.Post, user, "", mcptest.Initialize("2025-11-25", "")).Header().Get("Mcp-Session-Id")
}

func (s sessions) want(user, id string, status int) {
	s.t.Helper()
	if w := s.serve(s.transport.Post, user, id, mcptest.Request("1", "ping", "")); w.Code != status || id == "" {
		s.t.Fatalf("session %q: status %d, want %d", id, w.Code, status)
	}
}

func TestIdleSessionsExpire(t *testing.T) {
	withSessions(t, func(s sessions) {
		idle, used, subscribed, listening := s.open("alice"), s.open("alice"), s.open("alice"), s.open("alice")
		for _, id := range []string{subscribed, listening} {
			s.serve(s.transport.Post, "alice", id, mcptest.Request("1", "resources/subscribe", `"uri":"fleet://catalogue"`))
		}
		go s.serve(s.transport.Get, "alice", listening, "")
		time.Sleep(3 * time.Minute)
		s.want("alice", subscribed, 404)
		time.Sleep(23 * time.Hour)
		s.want("alice", used, 200)
		time.Sleep(2 * time.Hour)
		s.want("alice", idle, 404)
		s.want("alice", used, 200)
		s.want("alice", listening, 200)
	})
}

func TestLongestIdleSessionMakesRoom(t *testing.T) {
	withSessions(t, func(s sessions) {
		others, busy, oldest, next := s.open("bob"), s.open("alice"), s.open("alice"), s.open("alice")
		go s.serve(s.transport.Get, "alice", busy, "")
		for range 254 {
			s.open("alice")
		}
		s.want("alice", oldest, 404)
		s.want("alice", next, 200)
		s.want("alice", busy, 200)
		s.want("bob", others, 200)
	})
}
