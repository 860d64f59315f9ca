package client_test

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/fleet/client"
)

// These tests play the server themselves, for the faults that a real one does
// not have. The tests in e2e use this client against the real one.

type peer struct {
	net.Conn
	lines *bufio.Reader
}

type request struct {
	ID     int            `json:"id"`
	Method string         `json:"method"`
	Params jsontext.Value `json:"params"`
}

func connect(t *testing.T) (*client.Client, peer) {
	t.Helper()
	near, far := net.Pipe()
	c := client.OverStream(near)
	t.Cleanup(func() { c.Close() })
	return c, peer{far, bufio.NewReader(far)}
}

func (p peer) next() (req request) {
	line, _ := p.lines.ReadBytes('\n')
	_ = json.Unmarshal(line, &req)
	return req
}

// echo answers a request with its own parameters.
func (p peer) echo(req request) {
	fmt.Fprintf(p, `{"jsonrpc":"2.0","id":%d,"result":{"structuredContent":%s}}`+"\n", req.ID, req.Params)
}

func TestRepliesOutOfOrderReachTheirCallers(t *testing.T) {
	c, server := connect(t)
	const calls = 20
	var callers sync.WaitGroup
	for i := range calls {
		callers.Go(func() {
			name := strings.Repeat("x", 1+i*10_000)
			result, err := c.Call(t.Context(), name, nil)
			if err != nil || string(result.JSON) != `{"name":"`+name+`"}` {
				t.Errorf("call %d: %d bytes, %v", i, len(result.JSON), err)
			}
		})
	}
	var held []request
	for range calls {
		held = append(held, server.next())
	}
	for i := range calls {
		server.echo(held[calls-1-i])
	}
	callers.Wait()
}

func TestOptionsAndProgress(t *testing.T) {
	c, server := connect(t)
	go func() {
		req := server.next()
		fmt.Fprintln(server, `{"method":"notifications/progress","params":{"progressToken":1,"progress":2,"total":3}}`)
		server.echo(req)
	}()
	var seen client.Progress
	result, err := c.Call(t.Context(), "t", nil, client.Budget(0), client.Merge(false), client.WithoutText(),
		client.OnProgress(func(p client.Progress) { seen = p }))
	want := `{"name":"t","_meta":{"fleetmcp/budget":0,"fleetmcp/merge":false,"fleetmcp/text":false,"progressToken":1}}`
	if err != nil || string(result.JSON) != want || seen.Done != 2 || seen.Total != 3 {
		t.Errorf("got %s, %+v, %v", result.JSON, seen, err)
	}
}

func TestCancellationReachesTheServer(t *testing.T) {
	c, server := connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	told := make(chan request)
	go func() {
		server.next()
		cancel()
		told <- server.next()
	}()
	if _, err := c.Call(ctx, "t", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("err = %v", err)
	}
	if got := <-told; got.Method != "notifications/cancelled" || string(got.Params) != `{"requestId":1}` {
		t.Errorf("the server got %+v", got)
	}
}

func TestABrokenServerFailsTheCall(t *testing.T) {
	for sent, want := range map[string]string{
		"":                      "was lost",
		`{"id":1,"result":{"st`: "was lost",
		"Welcome to Debian\n":   `other than MCP: "Welcome to Debian"`,
		`{"id":null,"error":{"code":-32600,"message":"too large"}}` + "\n": "too large",
	} {
		c, server := connect(t)
		go func() {
			server.next()
			_, _ = io.WriteString(server, sent)
			server.Close()
		}()
		if _, err := c.Call(t.Context(), "t", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after %q: %v", sent, err)
		}
	}
}

func TestHTTPSNeedsTheRightPinAndToken(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer good" || r.URL.Path != "/mcp" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, ": hello\r\n\r\nevent: message\r\ndata: {\"id\":1,\"result\":{\"structuredContent\":{}}}\r\n\r\n")
	}))
	defer server.Close()
	pin := fmt.Sprintf("sha256:%x", sha256.Sum256(server.Certificate().Raw))
	for _, c := range []struct{ token, pin, want string }{
		{"good", pin, "<nil>"},
		{"bad", pin, "did not accept the token"},
		{"good", "", "unknown authority"},
		{"good", strings.Repeat("00", 32), "not the pinned one"},
		{"good", "abcd", "not the SHA-256 fingerprint"},
	} {
		web, err := client.OverHTTP(server.URL+"/mcp", c.token, c.pin)
		if err == nil {
			_, err = web.Call(t.Context(), "t", nil)
			web.Close()
		}
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestPlainHTTPIsForLoopbackOnly(t *testing.T) {
	for address, allowed := range map[string]bool{"http://127.0.0.1:1/mcp": true, "http://[::1]:1": true, "http://gateway.invalid/mcp": false} {
		if _, err := client.OverHTTP(address, "token", ""); (err == nil) != allowed { // nothing is dialled yet
			t.Errorf("%s: %v", address, err)
		}
	}
}
