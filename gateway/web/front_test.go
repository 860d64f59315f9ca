package web_test

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"fleetmcp/gateway/web"
	"fleetmcp/tools/mcpserve/mcptest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// front is a server on loopback. The tokens "alice", "alice-2", "bob" and
// "nobody" are those of the users they name.
type front struct {
	*mcptest.Backend
	t       *testing.T
	web     *web.Server
	base    string
	client  *http.Client
	tokens  sync.Map
	refused chan string
}

func start(t *testing.T, change func(*web.Options)) *front {
	t.Helper()
	f := &front{Backend: mcptest.New(), t: t, client: &http.Client{Transport: &http.Transport{ExpectContinueTimeout: time.Minute}, Timeout: time.Minute}, refused: make(chan string, 100)}
	for _, token := range []string{"alice", "alice-2", "bob", "nobody"} {
		f.tokens.Store(token, strings.TrimSuffix(token, "-2"))
	}
	opts := web.Options{
		Config: web.DefaultConfig(), StateDir: t.TempDir(), MCP: f.Server, Backend: f.Backend,
		Refused: func(remote, _ string) { f.refused <- remote },
		Authenticate: func(token string) (string, bool) {
			user, ok := f.tokens.Load(token)
			name, _ := user.(string)
			return name, ok
		},
	}
	if change != nil {
		change(&opts)
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f.web, err = web.New(opts)
	must(t, err)
	f.base = strings.TrimSuffix(f.web.URL(ln.Addr()), "/mcp")
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- f.web.Serve(ctx, ln) }()
	t.Cleanup(func() {
		f.client.CloseIdleConnections()
		cancel()
		must(t, <-served)
	})
	return f
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const (
	acceptBoth    = "Accept: application/json, text/event-stream"
	sessionHeader = "Mcp-Session-Id"
)

type response struct {
	t      *testing.T
	status int
	header http.Header
	body   *bufio.Reader
	close  func() error
}

func (f *front) request(route, token, body string, headers ...string) *http.Request {
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(f.t.Context(), method, f.base+path, strings.NewReader(body))
	must(f.t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	req.Header.Set("Content-Type", "application/json")
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ": ")
		req.Header.Set(name, value)
	}
	req.Host = req.Header.Get("Host")
	return req
}

// do sends a request such as "POST /mcp", and checks its status.
func (f *front) do(status int, route, token, body string, headers ...string) *response {
	f.t.Helper()
	res, err := f.client.Do(f.request(route, token, body, headers...))
	must(f.t, err)
	f.t.Cleanup(func() { res.Body.Close() })
	r := &response{f.t, res.StatusCode, res.Header, bufio.NewReader(res.Body), res.Body.Close}
	if r.status != status {
		f.t.Fatalf("%s %q: status %d, want %d: %s", route, headers, r.status, status, r.rest())
	}
	return r
}

// session shakes hands, and returns the session's header.
func (f *front) session(token string) string {
	f.t.Helper()
	r := f.do(200, "POST /mcp", token, mcptest.Initialize("2025-11-25", `"elicitation":{}`), acceptBoth)
	r.json("result.protocolVersion", "2025-11-25")
	return sessionHeader + ": " + r.header.Get(sessionHeader)
}

// rest waits for the response's end.
func (r *response) rest() string {
	r.t.Helper()
	data, err := io.ReadAll(r.body)
	must(r.t, err)
	return string(data)
}

func (r *response) json(pairs ...string) {
	r.t.Helper()
	r.wantHeader("Content-Type", "application/json")
	mcptest.Message(r.rest()).Want(r.t, pairs...)
}

func (r *response) wantHeader(name, want string) {
	r.t.Helper()
	if got := r.header.Get(name); got != want {
		r.t.Fatalf("%s is %q, want %q", name, got, want)
	}
}

// line returns the rest of the next line of an event stream that has the prefix.
func (r *response) line(prefix string) string {
	r.t.Helper()
	r.wantHeader("Content-Type", "text/event-stream")
	for {
		line, err := r.body.ReadString('\n')
		must(r.t, err)
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.TrimSpace(rest)
		}
	}
}

func (r *response) event(pairs ...string) mcptest.Message {
	r.t.Helper()
	return mcptest.Message(r.line("data: ")).Want(r.t, pairs...)
}

func stateless(method, name string) []string {
	return []string{acceptBoth, "MCP-Protocol-Version: 2026-07-28", "Mcp-Method: " + method, "Mcp-Name: " + name}
}
