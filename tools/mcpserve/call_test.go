package mcpserve_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"fleetmcp/tools/mcpserve/mcptest"
	"fleetmcp/tools/tool"
)

func TestHandshake(t *testing.T) {
	const capabilities = `{"completions":{},"logging":{},"prompts":{},"resources":{"subscribe":true},"tools":{}}`
	b := mcptest.New()
	for asked, agreed := range map[string]string{
		"2024-11-05": "2024-11-05", "2025-03-26": "2025-03-26", "2025-06-18": "2025-06-18", "2025-11-25": "2025-11-25", "2099-01-01": "2025-11-25",
	} {
		last(t, b, mcptest.Initialize(asked, "")).Want(t, "result.protocolVersion", agreed, "result.capabilities", capabilities, "result.serverInfo.name", "test")
	}
	stateless := `"_meta":{` + mcptest.Stateless + `}`
	last(t, b, mcptest.Request("1", "server/discover", stateless)).Want(t,
		"result.supportedVersions", `["2026-07-28","2025-11-25","2025-06-18","2025-03-26","2024-11-05"]`, "result.capabilities", capabilities)
	for _, removed := range []string{"initialize", "ping", "logging/setLevel", "resources/subscribe", "no/such"} {
		last(t, b, mcptest.Request("1", removed, stateless)).Want(t, "error.code", "-32601")
	}
	last(t, b, mcptest.Call("1", "echo", "", `"io.modelcontextprotocol/protocolVersion":"2099-01-01"`)).Want(t, "error.code", "-32022", "error.data.requested", "2099-01-01")
	last(t, b, mcptest.Call("1", "echo", "", `"io.modelcontextprotocol/protocolVersion":"2026-07-28"`)).Want(t, "error.code", "-32602")
	wantCount(t, "calls", b.Calls.Load(), 0)
}

func TestListIsTheUsersOwn(t *testing.T) {
	b, list := mcptest.New(), mcptest.Request("1", "tools/list", `"_meta":{`+mcptest.Stateless+`}`)
	last(t, b, list).Want(t, "result.cacheScope", "private", "result.tools.2.name", "change",
		"result.tools.2.annotations", `{"destructiveHint":true,"idempotentHint":false,"openWorldHint":false,"readOnlyHint":false}`)
	pipe(t, b.Server, "nobody", list)[0].Want(t, "result.tools", "[]")
}

func TestTextAndStructureAreEachComplete(t *testing.T) {
	b, args := mcptest.New(), `"text":"a\"\\\n<é"`
	reply := last(t, b, mcptest.Call("1", "echo", args, "")).Want(t, "result.structuredContent.content", "a\"\\\n<é", "result.isError", "", "result.resultType", "")
	reply.Want(t, "result.content.0.text", reply.At("result.structuredContent"))
	last(t, b, mcptest.Call("1", "echo", args, `"fleetmcp/text":false,`+mcptest.Stateless)).Want(t,
		"result.content", "[]", "result.structuredContent", reply.At("result.structuredContent"), "result.resultType", "complete")
}

func TestMetaReachesTheBackend(t *testing.T) {
	b := mcptest.New()
	for meta, want := range map[string]string{
		``: "30000 false", `"fleetmcp/budget":0`: "0 false", `"fleetmcp/budget":500,"fleetmcp/merge":false`: "500 true", `"fleetmcp/merge":true`: "30000 false",
	} {
		for _, line := range []string{mcptest.Call("1", "echo", "", meta), mcptest.Request("1", "resources/read", `"uri":"file:///a","_meta":{`+meta+`}`)} {
			last(t, b, line)
			if got := fmt.Sprint(b.Last.Load().Budget, b.Last.Load().Unmerged); got != want {
				t.Errorf("%s: got %s, want %s", line, got, want)
			}
		}
	}
}

func TestInvalidArgumentsByRevision(t *testing.T) {
	b, wrong := mcptest.New(), mcptest.Call("1", "echo", `"repeat":0`, "")
	asError := []string{"error.code", "-32602", "error.data.code", "invalid_repeat"}
	asResult := []string{"result.isError", "true", "result.structuredContent.code", "invalid_repeat", "result.structuredContent.status", "invalid"}
	last(t, b, wrong).Want(t, asError...)
	for revision, want := range map[string][]string{"2024-11-05": asError, "2025-03-26": asError, "2025-06-18": asError, "2025-11-25": asResult} {
		last(t, b, mcptest.Initialize(revision, ""), wrong).Want(t, want...)
	}
	last(t, b, mcptest.Call("1", "echo", `"repeat":0`, mcptest.Stateless)).Want(t, asResult...)
	last(t, b, mcptest.Call("1", "ecko", "", mcptest.Stateless)).Want(t, "error.data.code", "unknown_tool", "error.message", `there is no tool "ecko"; did you mean "echo"?`)
	pipe(t, b.Server, "nobody", mcptest.Call("1", "echo", "", ""))[0].Want(t, "result.isError", "true",
		"result.structuredContent", `{"status":"denied","code":"not_granted","message":"no grant allows echo"}`)
}

func TestBatchesWhereTheRevisionHasThem(t *testing.T) {
	b := mcptest.New()
	batch := "[" + mcptest.Call("1", "echo", `"text":"a"`, "") + "," + mcptest.Cancel("9") + ",7," + mcptest.Initialize("2025-03-26", "") + "]"
	want := []string{"0.result.structuredContent.content", "a", "1.error.code", "-32600", "2.error.code", "-32600", "3", ""}
	last(t, b, batch).Want(t, want...)
	last(t, b, mcptest.Initialize("2025-03-26", ""), batch).Want(t, want...)
	last(t, b, mcptest.Initialize("2025-06-18", ""), batch).Want(t, "error.code", "-32600")
	last(t, b, "["+mcptest.Call("1", "echo", "", mcptest.Stateless)+"]").Want(t, "error.code", "-32600")
	wantCount(t, "calls", b.Calls.Load(), 2)
}

func TestProgressOnlyGrowsAndOnlyWhenAsked(t *testing.T) {
	bubble(t, func(t *testing.T, b *mcptest.Backend) {
		p := connect(t, b, "alice").send(mcptest.Call("1", "wait", "", "")).send(mcptest.Call("2", "wait", "", `"progressToken":"t"`))
		p.want("method", "notifications/progress", "params", `{"progressToken":"t","progress":2,"total":3}`)
		p.want("params.progress", "2.0009765625") // a silent call keeps its client waiting
		p.want("params.progress", "2.001953125")
		p.send(mcptest.Cancel("2"))
		p.send(mcptest.Call("3", "wait", "", `"progressToken":3`)).send(mcptest.Cancel("3")).wantSilence()
	})
}

func TestLogMessagesFollowTheLevel(t *testing.T) {
	b := mcptest.New()
	good, wrong := mcptest.Call("1", "echo", "", ""), mcptest.Call("1", "echo", `"repeat":0`, "")
	level := func(name string) string { return mcptest.Request("0", "logging/setLevel", `"level":"`+name+`"`) }
	pipe(t, b.Server, "alice", level("info"), good)[1].Want(t, "params.level", "info", "params.data.tool", "echo")
	pipe(t, b.Server, "alice", level("error"), wrong)[1].Want(t, "params.level", "error", "params.data.code", "invalid_repeat")
	last(t, b, level("error"), good)
	last(t, b, level("debug"), mcptest.Call("1", "echo", "", mcptest.Stateless))
	pipe(t, b.Server, "alice", mcptest.Call("1", "echo", "", mcptest.Stateless+`,"io.modelcontextprotocol/logLevel":"debug"`))[0].Want(t, "method", "notifications/message")
}

const yes = `{"action":"accept","content":{"confirm":true}}`

func TestConfirmationInASession(t *testing.T) {
	answer := func(member string) func(*peer, string) {
		return func(p *peer, id string) { p.send(`{"jsonrpc":"2.0","id":"` + id + `",` + member + `}`) }
	}
	unanswered := func(p *peer, id string) { p.want("method", "notifications/cancelled", "params.requestId", id) }
	for name, c := range map[string]struct {
		react func(*peer, string)
		code  string
	}{
		"accepted":        {answer(`"result":` + yes), ""},
		"declined":        {answer(`"result":{"action":"decline","content":{"confirm":true}}`), "not_confirmed"},
		"box not ticked":  {answer(`"result":{"action":"accept","content":{}}`), "not_confirmed"},
		"client's error":  {answer(`"error":{"code":-32601,"message":"no"}`), "not_confirmed"},
		"never answered":  {unanswered, "not_confirmed"},
		"input ends":      {func(p *peer, id string) { p.input.Close(); unanswered(p, id) }, "not_confirmed"},
		"another's reply": {func(p *peer, id string) { answer(`"result":`+yes)(p, id+"x"); unanswered(p, id) }, "not_confirmed"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, b *mcptest.Backend) {
				p := connect(t, b, "alice")
				p.send(mcptest.Initialize("2025-06-18", `"elicitation":{}`)).want()
				question := p.send(mcptest.Call("1", "change", "", "")).want("method", "elicitation/create", "params.message", "change web-1?")
				wantCount(t, "changes", b.Changes.Load(), 0)
				c.react(p, question.At("id"))
				p.want("id", "1", "result.structuredContent.code", c.code)
				if ran := b.Changes.Load() == 1; ran != (c.code == "") {
					t.Fatalf("ran: %v", ran)
				}
			})
		})
	}
}

func TestClientThatCannotAskIsRefused(t *testing.T) {
	b, change := mcptest.New(), mcptest.Call("1", "change", "", "")
	refused := []string{"result.isError", "true", "result.structuredContent.code", "confirmation_required"}
	last(t, b, change).Want(t, refused...)
	last(t, b, mcptest.Initialize("2025-11-25", `"elicitation":{"url":{}}`), change).Want(t, refused...)
	last(t, b, mcptest.Call("1", "change", "", strings.Replace(mcptest.Stateless, `"elicitation":{}`, "", 1))).Want(t,
		"error.code", "-32021", "error.data.code", "confirmation_required", "error.data.requiredCapabilities", `{"elicitation":{"form":{}}}`)
	wantCount(t, "changes", b.Changes.Load(), 0)
}

func TestStatelessConfirmationIsBoundAndUsedOnce(t *testing.T) {
	bubble(t, func(t *testing.T, b *mcptest.Backend) {
		const args = `"text":"a","repeat":2`
		ask := func() string {
			return last(t, b, mcptest.Call("1", "change", args, mcptest.Stateless)).Want(t,
				"result.resultType", "input_required", "result.inputRequests.confirm.params.message", "change web-1?").At("result.requestState")
		}
		repeat := func(b *mcptest.Backend, user, name, args, state, answer string) mcptest.Message {
			return pipe(t, b.Server, user, mcptest.Request("2", "tools/call", fmt.Sprintf(
				`"name":%q,"arguments":{%s},"requestState":%q,"inputResponses":{"confirm":%s},"_meta":{%s}`, name, args, state, answer, mcptest.Stateless)))[0]
		}
		invalid := []string{"error.code", "-32602", "error.data.code", "invalid_confirmation", "error.data.status", string(tool.StatusDenied)}

		state := ask()
		repeat(b, "bob", "change", args, state, yes).Want(t, invalid...)
		repeat(b, "alice", "echo", args, state, yes).Want(t, invalid...)
		repeat(b, "alice", "change", `"text":"b","repeat":2`, state, yes).Want(t, invalid...)
		repeat(b, "alice", "change", args, "x"+state[1:], yes).Want(t, invalid...)
		repeat(mcptest.New(), "alice", "change", args, state, yes).Want(t, invalid...)
		repeat(b, "alice", "change", args, "", yes).Want(t, "result.resultType", "input_required")
		wantCount(t, "changes", b.Changes.Load(), 0)

		repeat(b, "alice", "change", `"repeat": 2, "text":"\u0061"`, state, yes).Want(t, "result.structuredContent.content", "changed")
		repeat(b, "alice", "change", args, state, yes).Want(t, invalid...)

		state = ask()
		repeat(b, "alice", "change", args, state, `{"action":"decline"}`).Want(t, "result.structuredContent.code", "not_confirmed")
		repeat(b, "alice", "change", args, state, yes).Want(t, invalid...)

		state = ask()
		time.Sleep(11 * time.Minute)
		repeat(b, "alice", "change", args, state, yes).Want(t, invalid...)

		state = ask()
		b.Hosts.Store("web-[1-2]")
		repeat(b, "alice", "change", args, state, yes).Want(t, "result.inputRequests.confirm.params.message", "change web-[1-2]?")
		wantCount(t, "changes", b.Changes.Load(), 1)
	})
}
