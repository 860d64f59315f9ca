package web_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"fleetmcp/gateway/web"
	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/mcpserve/mcptest"
)

func echo() string { return mcptest.Call("1", "echo", `"text":"hi"`, "") }

func slow(meta string) string { return mcptest.Call("1", "wait", "", `"progressToken":1`+meta) }

func TestBarePostGetsPlainJSON(t *testing.T) {
	f := start(t, nil)
	f.do(200, "POST /mcp", "alice", echo(), "Accept: */*").json("result.structuredContent.user", "alice")
	f.do(200, "POST /mcp/", "bob", "\ufeff{\r\n\"jsonrpc\":\"2.0\",\r\n\"id\":1,\"method\":\"tools/list\"}\r\n", "Content-Type: Application/JSON; charset=utf-8").json("result.tools.0.name", "echo")
	f.do(200, "POST /mcp", "alice", mcptest.Request("1", "resources/read", `"uri":"file:///a"`)).json("result.contents.0.text", "first")
	f.do(200, "POST /mcp", "alice", mcptest.Call("1", "echo", `"repeat":0`, "")).json("error.code", "-32602", "error.data.code", "invalid_repeat")
	f.do(200, "POST /mcp", "alice", "["+echo()+","+mcptest.Request("2", "no/such", "")+"]").json("0.id", "1", "1.error.code", "-32601")
	f.do(200, "POST /mcp", "alice", mcptest.Call("1", "change", "", "")).json("result.structuredContent.code", "confirmation_required")
	f.do(202, "POST /mcp", "alice", mcptest.Cancel("1"), acceptBoth)
	f.do(200, "POST /mcp", "alice", echo(), "Accept: text/event-stream").event("id", "1")
}

func TestBadPostsAreRefused(t *testing.T) {
	f := start(t, nil)
	f.do(400, "POST /mcp", "alice", "").json("error.code", "-32700")
	f.do(400, "POST /mcp", "alice", "["+echo()+"]", "MCP-Protocol-Version: 2025-06-18").json("error.code", "-32600")
	f.do(400, "POST /mcp", "alice", echo(), "MCP-Protocol-Version: 1999-01-01").json("error.code", "-32022", "id", "1")
	f.do(400, "POST /mcp", "alice", mcptest.Request("1", "resources/subscribe", `"uri":"file:///a"`)).json("error.code", "-32600")
	f.do(415, "POST /mcp", "alice", echo(), "Content-Type: text/plain").json("code", "invalid_content_type")
	f.do(405, "GET /mcp", "alice", "").json("code", "no_session")
	f.do(404, "POST /mcp", "alice", echo(), sessionHeader+": none").json("code", "session_not_found")
	f.do(400, "POST /mcp", "alice", `{"jsonrpc":"2.0","id":1,"method":"initialize"}`).wantHeader(sessionHeader, "")

	for _, known := range []bool{true, false} {
		req := f.request("POST /mcp", "alice", strings.Repeat(" ", mcpserve.MaxMessage+1), "Expect: 100-continue")
		if !known {
			req.ContentLength, req.Body = -1, io.NopCloser(req.Body)
		}
		res, err := f.client.Do(req)
		must(t, err)
		if res.Body.Close(); res.StatusCode != 413 {
			t.Fatalf("status %d for a body past the limit", res.StatusCode)
		}
	}
	if calls := f.Calls.Load(); calls != 0 {
		t.Fatalf("%d calls", calls)
	}
}

func TestStatelessHeadersMustAgreeWithTheBody(t *testing.T) {
	f, call := start(t, nil), mcptest.Call("1", "echo", "", mcptest.Stateless)
	r := f.do(200, "POST /mcp", "alice", call, stateless("tools/call", "=?base64?ZWNobw==?=")...)
	r.json("result.resultType", "complete")
	r.wantHeader(sessionHeader, "")
	for _, headers := range [][]string{nil, stateless("tools/call", "change"), stateless("tools/list", "echo"), stateless("tools/call", "echo")[:3]} {
		f.do(400, "POST /mcp", "alice", call, headers...).json("error.code", "-32020", "id", "1")
	}
	f.do(400, "POST /mcp", "alice", echo(), stateless("tools/call", "echo")...).json("error.code", "-32602")
	f.do(404, "POST /mcp", "alice", mcptest.Request("1", "ping", `"_meta":{`+mcptest.Stateless+`}`), stateless("ping", "")...).json("error.code", "-32601")
}

func TestSessionCarriesQuestionsAndCancellation(t *testing.T) {
	f := start(t, nil)
	session := f.session("alice")
	call := f.do(200, "POST /mcp", "alice", mcptest.Call("1", "change", "", ""), acceptBoth, session)
	yes := `{"jsonrpc":"2.0","id":"` + call.event("method", "elicitation/create").At("id") + `","result":{"action":"accept","content":{"confirm":true}}}`
	f.do(404, "POST /mcp", "bob", yes, session)
	f.do(202, "POST /mcp", "bob", yes, f.session("bob"))
	if f.Changes.Load() != 0 {
		t.Fatal("another user confirmed the call")
	}
	f.do(202, "POST /mcp", "alice", yes, session)
	call.event("id", "1", "result.structuredContent.content", "changed")

	call = f.do(200, "POST /mcp", "alice", slow(""), acceptBoth, session)
	call.event("method", "notifications/progress")
	f.do(202, "POST /mcp", "alice", mcptest.Cancel("1"), session)
	if rest := call.rest(); strings.Contains(rest, "result") {
		t.Fatalf("a cancelled request got %s", rest)
	}
	f.do(204, "DELETE /mcp", "alice", "", session)
	f.do(404, "POST /mcp", "alice", echo(), session)
}

func TestClosingARequestCancelsItsCall(t *testing.T) {
	f := start(t, nil)
	for body, headers := range map[string][]string{slow(""): {acceptBoth, f.session("alice")}, slow("," + mcptest.Stateless): stateless("tools/call", "wait")} {
		call := f.do(200, "POST /mcp", "alice", body, headers...)
		mcptest.Await(t, &f.Waiting, 1)
		must(t, call.close())
		mcptest.Await(t, &f.Waiting, 0)
	}
}

func TestSubscriptionArrivesOnTheSessionsStream(t *testing.T) {
	f := start(t, nil)
	session := f.session("alice")
	f.do(200, "POST /mcp", "alice", mcptest.Request("1", "resources/subscribe", `"uri":"file:///a"`), session).json("result", "{}")
	replaced := f.do(200, "GET /mcp", "alice", "", acceptBoth, session)
	stream := f.do(200, "GET /mcp", "alice", "", acceptBoth, session)
	replaced.rest()
	f.File.Store("second")
	stream.event("method", "notifications/resources/updated", "params.uri", "file:///a")
}

func TestLegacyStream(t *testing.T) {
	f := start(t, nil)
	stream := f.do(200, "GET /sse", "alice", "")
	post := "POST " + stream.line("data: ")
	f.do(202, post, "alice", strings.ReplaceAll(mcptest.Initialize("2024-11-05", ""), ",", ",\r\n"))
	stream.event("result.protocolVersion", "2024-11-05")
	f.do(202, post, "alice", "{")
	stream.event("error.code", "-32700")
	f.do(202, post, "alice", slow(""))
	stream.event("method", "notifications/progress")
	must(t, stream.close())
	mcptest.Await(t, &f.Waiting, 0)
	f.do(404, post, "alice", echo())
}

func TestNoUserReachesAnothersSession(t *testing.T) {
	f := start(t, nil)
	session, endpoint := f.session("alice"), f.do(200, "GET /sse", "alice", "").line("data: ")
	for _, route := range []string{"POST /mcp", "GET /mcp", "DELETE /mcp", "POST " + endpoint} {
		f.do(404, route, "bob", echo(), session).json("code", "session_not_found")
		f.do(401, route, "", echo(), session)
	}
	if calls := f.Calls.Load(); calls != 0 {
		t.Fatalf("%d calls", calls)
	}
	// Nor does the id of one kind of session open the other.
	_, legacyID, _ := strings.Cut(endpoint, "=")
	f.do(404, "POST /mcp", "alice", echo(), sessionHeader+": "+legacyID)
	f.do(404, "POST /message?sessionId="+strings.TrimPrefix(session, sessionHeader+": "), "alice", echo())
	f.do(200, "POST /mcp", "alice", echo(), session)
}

// streams opens one event stream of each kind.
func (f *front) streams(token, session string) []*response {
	listen := mcptest.Request("1", "subscriptions/listen", `"notifications":{"resourceSubscriptions":["file:///a"]},"_meta":{`+mcptest.Stateless+`}`)
	return []*response{
		f.do(200, "GET /sse", token, ""),
		f.do(200, "GET /mcp", token, "", acceptBoth, session),
		f.do(200, "POST /mcp", token, slow(""), acceptBoth),
		f.do(200, "POST /mcp", token, listen, stateless("subscriptions/listen", "")...),
	}
}

func TestSilentStreamsGetComments(t *testing.T) {
	f := start(t, func(o *web.Options) { o.Config.Keepalive.Duration = 10 * time.Millisecond })
	for _, stream := range f.streams("alice", f.session("alice")) {
		for range 3 {
			stream.line(": keepalive")
		}
	}
}

func TestTokenTakesItsStreamsAndSessionsWithIt(t *testing.T) {
	for name, lose := range map[string]func(*front){
		"revoked":    func(f *front) { f.tokens.Delete("alice"); f.web.Recheck() },
		"expired":    func(f *front) { f.tokens.Delete("alice") },
		"reassigned": func(f *front) { f.tokens.Store("alice", "bob"); f.web.Recheck() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := start(t, nil)
			session, other := f.session("alice"), f.session("alice-2")
			streams, kept := f.streams("alice", session), f.do(200, "GET /sse", "alice-2", "")
			lose(f)
			for _, stream := range streams {
				stream.rest()
			}
			mcptest.Await(t, &f.Waiting, 0)
			f.do(404, "POST /mcp", "alice-2", echo(), session)
			f.do(200, "POST /mcp", "alice-2", echo(), other)
			f.do(202, "POST "+kept.line("data: "), "alice-2", echo())
			kept.event("result.structuredContent.user", "alice")
		})
	}
}
