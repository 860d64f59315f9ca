package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
	"fleetmcp/sshauth"
	"fleetmcp/tools/mcpserve/mcptest"
)

// webUser makes HTTP requests to a fleet's gateway.
type webUser struct {
	t           *testing.T
	base, token string
}

func webAs(t *testing.T, f *harness.Fleet, token string) webUser {
	return webUser{t, strings.TrimSuffix(f.URL, "/mcp"), token}
}

// webReply is a response whose body has yet to be read.
type webReply struct {
	t      *testing.T
	status int
	header http.Header
	body   *bufio.Reader
}

func (u webUser) request(ctx context.Context, route, body string, headers ...string) (*http.Response, error) {
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(ctx, method, u.base+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	for _, header := range append(headers, "Content-Type: application/json", "Authorization: Bearer "+u.token) {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	return (&http.Client{Timeout: time.Minute}).Do(req)
}

// do sends a request such as "POST /mcp". A status of 0 is any.
func (u webUser) do(status int, route, body string, headers ...string) webReply {
	u.t.Helper()
	res, err := u.request(u.t.Context(), route, body, headers...)
	harness.Must(u.t, err)
	u.t.Cleanup(func() { res.Body.Close() })
	reply := webReply{u.t, res.StatusCode, res.Header, bufio.NewReader(res.Body)}
	if status != 0 && res.StatusCode != status {
		u.t.Fatalf("%s: status %d, want %d: %s", route, res.StatusCode, status, reply.whole())
	}
	return reply
}

func (u webUser) post(body string, headers ...string) mcptest.Message {
	u.t.Helper()
	return u.do(http.StatusOK, "POST /mcp", body, headers...).whole()
}

// session shakes hands, and returns the header that names the session.
func (u webUser) session(capabilities string) string {
	return "Mcp-Session-Id: " + u.do(http.StatusOK, "POST /mcp", mcptest.Initialize("2025-11-25", capabilities)).header.Get("Mcp-Session-Id")
}

const acceptEvents = "Accept: application/json, text/event-stream"

func statelessHeaders(method, name string) []string {
	return []string{acceptEvents, "Mcp-Protocol-Version: 2026-07-28", "Mcp-Method: " + method, "Mcp-Name: " + name}
}

// whole waits for the end of the body.
func (r webReply) whole() mcptest.Message {
	r.t.Helper()
	body, err := io.ReadAll(r.body)
	harness.Must(r.t, err)
	return body
}

// event returns the data of the next event.
func (r webReply) event() mcptest.Message {
	r.t.Helper()
	for {
		line, err := r.body.ReadBytes('\n')
		harness.Must(r.t, err)
		if data, ok := bytes.CutPrefix(line, []byte("data: ")); ok {
			return bytes.TrimSpace(data)
		}
	}
}

// withTokenUser adds a user with a token to a policy, and returns the token and its entry.
func withTokenUser(policy *string, name, grants string) (token, entry string) {
	token, entry = sshauth.NewToken(time.Time{})
	*policy += fmt.Sprintf("\n[users.%s]\ntokens = [%q]\ngrants = [%s]\n", name, entry, grants)
	return token, entry
}

func setDefaultHost(t *testing.T, f *harness.Fleet, host string) {
	harness.Edit(t, f.Gateway, "gateway.toml", func(text string) string { return fmt.Sprintf("default_host = %q\n%s", host, text) })
	harness.Call[any](t, f.Client, "reload_config", nil)
}

func TestHTTPForScripts(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2, Policy: harness.Everything})
	curl := func(body string) mcptest.Message {
		return mcptest.Message(harness.Succeeds(t, exec.CommandContext(t.Context(), "curl", "-q", "-sSf", "--noproxy", "*", f.URL,
			"-H", "Authorization: Bearer "+f.Token, "-H", "Content-Type: application/json", "-d", body)))
	}
	path := sharedFile(t, "hello\n")
	read, resource := mcptest.Call("1", "read_file", fmt.Sprintf(`"path":%q`, path), ""), mcptest.Request("2", "resources/read", `"uri":"file://`+path+`"`)

	curl(`{"jsonrpc":"2.0","id":1,"method":"tools/list"}`).Want(t, "result.tools.0.inputSchema.type", "object")
	curl(mcptest.Call("1", "list_services", `"scope":"global"`, "")).Want(t, "error.code", "-32602", "error.data.code", "invalid_scope")
	curl(read).Want(t, "error.data.code", "missing_host")
	curl(resource).Want(t, "error.data.code", "missing_host")
	setDefaultHost(t, f, "node-2")
	curl(read).Want(t, "result.structuredContent.host", "node-2", "result.structuredContent.content", "hello\n")
	curl(resource).Want(t, "result.contents.0.text", "hello\n")
	curl("["+read+","+resource+"]").Want(t, "0.result.structuredContent.content", "hello\n", "1.result.contents.0.text", "hello\n")

	demo, stranger := webAs(t, f, f.Token), webAs(t, f, "")
	t.Run("a closed request ends its command", func(t *testing.T) {
		ctx, hangUp := context.WithCancel(t.Context())
		s := newSleeper(t)
		go demo.request(ctx, "POST /mcp", s.call(t)) //nolint:errcheck // no response comes
		s.diesOf(t, hangUp)
	})
	t.Run("public pages tell nothing of the fleet", func(t *testing.T) {
		stranger.do(http.StatusOK, "GET /health", "").whole().Want(t, "status", "ok")
		if page := stranger.do(http.StatusOK, "GET /.well-known/mcp", "").whole().Want(t, "mcp_endpoint", "/mcp"); bytes.Contains(page, []byte("node")) {
			t.Errorf("%s", page)
		}
		for _, route := range []string{"POST /mcp", "GET /sse", "GET /metrics", "GET /systemd/system/status"} {
			stranger.do(http.StatusUnauthorized, route, read)
		}
		demo.do(http.StatusForbidden, "POST /mcp", read, "Origin: https://elsewhere.example")
	})
	t.Run("a stopped host shows in metrics and the status pages", func(t *testing.T) {
		f.Nodes[1].Stop(syscall.SIGKILL)
		for _, scope := range []string{"system", "user"} {
			demo.do(http.StatusServiceUnavailable, "GET /systemd/"+scope+"/status?host=node-2", "").whole().Want(t, "hosts.0.host", "node-2", "status", "unreachable")
		}
		demo.do(http.StatusBadRequest, "GET /systemd/system/status?host=node-9", "").whole().Want(t, "code", "unknown_host")
		metrics := string(demo.do(http.StatusOK, "GET /metrics", "").whole())
		for _, line := range []string{
			`fleetmcp_hosts{state="up"} 1`, `fleetmcp_calls_total{status="ok",tool="read_file"} 4`,
			`fleetmcp_calls_total{status="unreachable",tool="list_services"} 2`, `fleetmcp_http_requests_total{code="400"} 1`,
		} {
			if !strings.Contains(metrics, line+"\n") || strings.Contains(metrics, "node-") {
				t.Errorf("want %s, and no host's name, in %s", line, regexp.MustCompile(`(?m)^fleetmcp.*`).FindAllString(metrics, -1))
			}
		}
	})
}

func TestHTTPKeepsUsersApart(t *testing.T) {
	t.Parallel()
	policy := harness.Everything
	aliceToken, aliceEntry := withTokenUser(&policy, "alice", `"everything"`)
	bobToken, _ := withTokenUser(&policy, "bob", `"everything"`)
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: policy})
	alice, bob := webAs(t, f, aliceToken), webAs(t, f, bobToken)
	path := sharedFile(t, strings.Repeat("a line\n", 10_000))
	uri, whoami := `"uri":"file://`+path+`?host=node-1"`, mcptest.Call("1", "whoami", "", "")

	id := alice.post(mcptest.Call("1", "read_file", fmt.Sprintf(`"host":"node-1","path":%q`, path), "")).At("result.structuredContent.result_id")
	rest := mcptest.Call("1", "get_result", fmt.Sprintf(`"result_id":%q`, id), "")
	if page := alice.post(rest); !strings.Contains(page.At("result.structuredContent.content"), "a line") {
		t.Fatalf("alice cannot get her own result: %.300s", page)
	}
	if page := bob.post(rest); !bytes.Contains(page, []byte("result_not_found")) {
		t.Errorf("bob asked for alice's result: %.300s", page)
	}

	session := alice.session("")
	stream, legacy := alice.do(http.StatusOK, "GET /mcp", "", session), alice.do(http.StatusOK, "GET /sse", "")
	post := "POST " + string(legacy.event())
	alice.post(mcptest.Request("1", "resources/subscribe", uri), session).Want(t, "result", "{}")
	listening := alice.do(http.StatusOK, "POST /mcp", mcptest.Request("1", "subscriptions/listen",
		`"notifications":{"resourceSubscriptions":["file://`+path+`?host=node-1"]},"_meta":{`+mcptest.Stateless+`}`), statelessHeaders("subscriptions/listen", "")...)
	listening.event().Want(t, "method", "notifications/subscriptions/acknowledged")

	for _, route := range []string{"POST /mcp", "GET /mcp", "DELETE /mcp", post} {
		bob.do(http.StatusNotFound, route, whoami, session).whole().Want(t, "code", "session_not_found")
	}
	own := bob.session("")
	bobs := bob.do(http.StatusOK, "GET /mcp", "", own)
	bob.post(mcptest.Request("1", "resources/unsubscribe", uri), own)
	bob.do(http.StatusAccepted, "POST /mcp", mcptest.Cancel("1"))

	harness.Must(t, os.WriteFile(path, []byte("changed\n"), 0o644))
	stream.event().Want(t, "method", "notifications/resources/updated")
	listening.event().Want(t, "method", "notifications/resources/updated")
	alice.do(http.StatusAccepted, post, whoami)
	legacy.event().Want(t, "result.structuredContent.user", "alice")

	s := newSleeper(t)
	alice.do(http.StatusAccepted, post, s.call(t))
	s.diesOf(t, func() {
		harness.Edit(t, f.Gateway, "policy.toml", func(text string) string { return strings.Replace(text, `"`+aliceEntry+`"`, "", 1) })
		harness.Must(t, f.Gateway.Signal(syscall.SIGHUP))
	})
	for _, revoked := range []webReply{stream, legacy, listening} {
		revoked.whole()
	}
	alice.do(http.StatusUnauthorized, "POST /mcp", whoami, session)

	bob.post(whoami, own).Want(t, "result.structuredContent.user", "bob")
	bob.do(http.StatusNoContent, "DELETE /mcp", "", own)
	if heard := bobs.whole(); bytes.Contains(heard, []byte("data:")) {
		t.Errorf("bob heard %s", heard)
	}
}

func TestHTTPWithTLSAndRates(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	f.Gateway.Stop(syscall.SIGTERM)
	// So slow a rate allows one request, however long the test takes.
	harness.Edit(t, f.Gateway, "gateway.toml", func(text string) string { return text + "tls = true\naddress_rate = 0.001\n" })
	harness.Must(t, f.Gateway.Start(t.Context()))
	pin := regexp.MustCompile(`sha256:[0-9a-f]{64}`).FindString(string(f.Gateway.Log()))
	url := strings.Replace(f.URL, "http:", "https:", 1)

	if out := harness.Succeeds(t, f.Fleetctl(t, "--gateway", url, "--tls-pin", pin, "get", "file", sharedFile(t, "over TLS\n"))); !strings.Contains(out, "over TLS") {
		t.Errorf("fleetctl printed %q", out)
	}
	harness.Refuses(t, f.Fleetctl(t, "--gateway", url, "--tls-pin", "sha256:"+strings.Repeat("0", 64), "whoami"), "not the pinned one")
	harness.Refuses(t, f.Fleetctl(t, "--gateway", url, "whoami"), "certificate")
	harness.Refuses(t, f.Fleetctl(t, "--gateway", f.URL, "whoami"), "HTTPS")

	for _, want := range []string{`401 Bearer realm="fleetmcp"`, "429 "} {
		head := harness.Succeeds(t, exec.CommandContext(t.Context(), "curl", "-q", "-sS", "--noproxy", "*", "-o", os.DevNull, url,
			"--cacert", filepath.Join(f.Gateway.StateDir(), "http-cert.pem"), "-w", "%{http_code} %header{www-authenticate}%header{retry-after}"))
		if !strings.HasPrefix(head, want) || head == "429 " {
			t.Errorf("with no token: %q, want %q", head, want)
		}
	}

	// The pin outlives a restart.
	f.Gateway.Stop(syscall.SIGTERM)
	harness.Must(t, f.Gateway.Start(t.Context()))
	pinned, err := client.OverHTTP(url, f.Token, pin)
	harness.Must(t, err)
	defer pinned.Close()
	harness.Call[any](t, pinned, "whoami", nil)
}
