package web_test

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fleetmcp/gateway/web"
	"fleetmcp/inventory/tomlfile"
	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/tool"
)

func TestOnlyHealthAndDiscoveryArePublic(t *testing.T) {
	f := start(t, nil)
	if body := f.do(200, "GET /health", "", "").rest(); body != `{"status":"ok"}`+"\n" {
		t.Fatal(body)
	}
	f.do(200, "GET /.well-known/mcp", "", "").json("mcp_endpoint", "/mcp", "protocol_versions.0", "2026-07-28")
	for _, route := range []string{"POST /mcp", "GET /sse", "POST /message", "GET /metrics", "GET /systemd/system/status", "GET /systemd/user/status?token=alice"} {
		f.do(401, route, "", "").wantHeader("WWW-Authenticate", `Bearer realm="fleetmcp"`)
		f.do(401, route, "wrong", "").json("code", "unauthorized")
	}
	f.do(401, "GET /metrics", "", "", "Authorization: Basic alice")
	if len(f.refused) != 13 {
		t.Fatalf("%d refusals were reported", len(f.refused))
	}
	if body := f.do(200, "GET /metrics", "", "", "Authorization: bearer  alice").rest(); !strings.Contains(body, `fleetmcp_http_requests_total{code="401"} 1`) {
		t.Fatal(body)
	}
}

func TestHostAndOrigin(t *testing.T) {
	f := start(t, func(o *web.Options) {
		o.Config.Hosts, o.Config.Origins = []string{"fleet.example"}, []string{"https://ops.example"}
	})
	for header, status := range map[string]int{
		"Host: localhost:1": 200, "Host: [::1]:1": 200, "Host: Fleet.Example.": 200,
		"Host: evil.example": 403, "Host: fleet.example.evil.example": 403,
		"Origin: " + f.base: 200, "Origin: https://ops.example": 200,
		"Origin: http://ops.example": 403, "Origin: null": 403, "Origin: http://127.0.0.1:1": 403,
	} {
		f.do(status, "POST /mcp", "alice", echo(), header)
	}
	f.do(204, "OPTIONS /mcp", "", "", "Origin: https://ops.example").wantHeader("Access-Control-Allow-Origin", "https://ops.example")
	f.do(403, "OPTIONS /mcp", "", "", "Origin: https://evil.example").wantHeader("Access-Control-Allow-Origin", "")
	start(t, nil).do(403, "GET /health", "", "", "Host: evil.example", "Origin: http://evil.example").json("code", "host_not_allowed")
}

func TestRates(t *testing.T) {
	// At these rates the burst is one request, and the next is due in 1000 seconds.
	limited := func(proxy bool) *front {
		return start(t, func(o *web.Options) {
			o.Config.UserRate, o.Config.AddressRate, o.Config.BehindProxy = 0.001, 0.001, proxy
		})
	}
	f := limited(false)
	f.do(401, "POST /mcp", "wrong", echo())
	r := f.do(429, "POST /mcp", "wrong", echo(), "X-Forwarded-For: 192.0.2.1")
	if wait, err := time.ParseDuration(r.header.Get("Retry-After") + "s"); err != nil || wait < 900*time.Second || len(f.refused) != 1 {
		t.Fatalf("Retry-After %v, %v; %d refusals reported", wait, err, len(f.refused))
	}
	f.do(200, "POST /mcp", "alice", echo())
	f.do(429, "POST /mcp", "alice-2", echo()).json("code", "rate_limited")
	f.do(200, "POST /mcp", "bob", echo())
	f.do(200, "GET /health", "", "")

	f = limited(true)
	f.do(401, "POST /mcp", "", "", "X-Forwarded-For: 192.0.2.7, 192.0.2.1")
	if remote := <-f.refused; remote != "192.0.2.1" {
		t.Fatal(remote)
	}
	f.do(429, "POST /mcp", "", "", "X-Forwarded-For: 192.0.2.8, 192.0.2.1")
	f.do(401, "POST /mcp", "", "", "X-Forwarded-For: 2001:db8::1")
	f.do(429, "POST /mcp", "", "", "X-Forwarded-For: 2001:db8::2")
}

func TestOpenRequestsAreBoundedPerUser(t *testing.T) {
	f := start(t, nil)
	for range 256 {
		f.do(200, "GET /sse", "alice", "")
	}
	f.do(429, "POST /mcp", "alice", echo()).json("code", "too_many_requests")
	f.do(200, "POST /mcp", "bob", echo())
}

// trust makes the client trust one certificate, and returns its pin.
func (f *front) trust(certFile string) string {
	data, err := os.ReadFile(certFile)
	must(f.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(data)
	f.client.CloseIdleConnections()
	f.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	block, _ := pem.Decode(data)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(block.Bytes))
}

func TestTLS(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	selfMade := func(dir string) *front {
		return start(t, func(o *web.Options) { o.Config.TLS, o.StateDir = new(true), dir })
	}
	certFile, keyFile := filepath.Join(first, "http-cert.pem"), filepath.Join(first, "http-key.pem")
	f := selfMade(first)
	pin := f.trust(certFile)
	f.do(200, "POST /mcp", "alice", slow(""), acceptBoth, "Host: any.example").event("method", "notifications/progress")
	if info, err := os.Stat(keyFile); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatal(info, err)
	}
	if again := selfMade(first).web.Fingerprint(); f.web.Fingerprint() != pin || again != pin {
		t.Fatalf("pins %s and %s, want %s", f.web.Fingerprint(), again, pin)
	}

	// Given files are read again when they are renewed, but never half of a renewal.
	given := start(t, func(o *web.Options) { o.Config.CertFile, o.Config.KeyFile = certFile, keyFile })
	renewed := selfMade(second).web.Fingerprint()
	for _, step := range [][2]string{{certFile, pin}, {keyFile, renewed}} {
		file, want := step[0], step[1]
		must(t, os.Rename(filepath.Join(second, filepath.Base(file)), file))
		must(t, os.Chtimes(file, time.Time{}, time.Now().Add(time.Hour)))
		if got := given.web.Fingerprint(); got != want {
			t.Fatalf("after %s the pin is %s, want %s", file, got, want)
		}
	}
	given.trust(certFile)
	given.do(200, "GET /health", "", "")
}

func TestConfig(t *testing.T) {
	for text, want := range map[string]string{
		``:                                      "http://",
		`listen = "[::1]:1"`:                    "http://",
		`listen = ":2280"`:                      "https://",
		`listen = "fleet.example:2280"`:         "https://",
		"listen = ':2280'\nbehind_proxy = true": "http://",
		"listen = ':2280'\nbehind_proxy = true\ntls = true": "https://",
		"listen = ':2280'\ntls = false":                     "in the clear",
		`listen = "2280"`:                                   "write HOST:PORT",
		`listen = "localhost:99999"`:                        "write HOST:PORT",
		`cert_file = "a.pem"`:                               "go together",
		"cert_file = 'a'\nkey_file = 'b'\ntls = false":      "remove one",
		"cert_file = 'none'\nkey_file = 'b'":                "reading the TLS certificate none",
		`keepalive = "0s"`:                                  "at least",
		`user_rate = -1`:                                    "requests a second",
		`address_rate = nan`:                                "requests a second",
		`hosts = ["fleet.example:443"]`:                     "a name alone",
		`origins = ["https://ops.example/"]`:                "no path",
		`origins = ["*"]`:                                   "no path",
	} {
		config := web.DefaultConfig()
		must(t, tomlfile.Decode("gateway.toml", []byte(text), &config))
		server, err := web.New(web.Options{Config: config, StateDir: t.TempDir()})
		got := fmt.Sprint(err)
		if err == nil {
			got = server.URL(&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

// canned answers list_services with what its host argument names.
type canned map[string]any

func (c canned) Lists(string, *tool.Tool) bool { return true }

func (c canned) Call(_ context.Context, req *tool.Request) (tool.Output, error) {
	for host, answer := range c {
		if strings.Contains(string(req.Args), `"host":"`+host+`"`) {
			text, _ := answer.(string)
			err, _ := answer.(error)
			return tool.Output{JSON: []byte(text)}, err
		}
	}
	return tool.Output{}, tool.Invalid("missing_host", "name a host")
}

func TestSystemdStatus(t *testing.T) {
	const good = `{"hosts":"a","result":{"summary":{"system_state":"running"}}}`
	f := start(t, func(o *web.Options) {
		o.MCP = mcpserve.New(mcpserve.Options{Tools: []*tool.Tool{{Name: "list_services"}}})
		o.Backend = canned{
			"good":     `{"host":"good","summary":{"system_state":"running"}}`,
			"degraded": `{"host":"degraded","summary":{"system_state":"degraded"}}`,
			"silent":   `{"host":"silent"}`,
			"all":      `{"groups":[` + good + `]}`,
			"some":     `{"groups":[` + good + `],"errors":[{"hosts":"b","status":"unreachable","code":"x","message":"down"}]}`,
			"down":     tool.Errorf(tool.StatusUnreachable, "unreachable", "down"),
			"secret":   tool.Denied("not_granted", "no"),
		}
	})
	const page = "GET /systemd/system/status"
	f.do(200, page+"?host=good", "alice", "").json("status", "running", "hosts.0.host", "good")
	f.do(200, page+"?host=all", "alice", "").json("status", "running")
	f.do(503, page+"?host=degraded", "alice", "").json("status", "degraded")
	f.do(503, page+"?host=silent", "alice", "").json("status", "unknown")
	f.do(503, page+"?host=some", "alice", "").json("status", "unreachable", "hosts.1.host", "b")
	f.do(503, page+"?host=down", "alice", "").json("status", "unreachable")
	f.do(403, page+"?host=secret", "alice", "").json("code", "not_granted")
	f.do(400, page, "alice", "").json("code", "missing_host")
	for _, query := range []string{"?hots=good", "?host=good&env=prod", "?host=good&host=down", "?host=good&host=%"} {
		f.do(400, page+query, "alice", "").json("code", "invalid_query")
	}
}
