package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/tools/mcpserve/mcptest"
)

func TestOnlyAFreshConfirmationRunsACall(t *testing.T) {
	t.Parallel()
	policy := mcpPolicy
	bobToken, _ := withTokenUser(&policy, "bob", `"careful"`)
	f := harness.Start(t, harness.Options{Nodes: 2, Policy: policy})
	demo, bob := webAs(t, f, f.Token), webAs(t, f, bobToken)
	log := filepath.Join(harness.TempDir(t), "runs")
	argsOn := func(host string) string { return fmt.Sprintf(`"host":%q,"command":"echo ran >>%s"`, host, log) }
	wantRuns := func(n int) {
		t.Helper()
		if text, _ := os.ReadFile(log); strings.Count(string(text), "ran") != n {
			t.Fatalf("the log is %q, want %d runs", text, n)
		}
	}
	const yes, no = `{"action":"accept","content":{"confirm":true}}`, `{"action":"decline"}`
	args := argsOn("node-1")
	call := mcptest.Call("1", "execute_shell", args, "")

	// Clients that cannot ask.
	const code = "result.structuredContent.code"
	demo.post(call).Want(t, code, "confirmation_required")
	demo.post(call, demo.session(""), acceptEvents).Want(t, code, "confirmation_required")
	piped(t, f.SSH(t, "-s", "node-1", "mcp"), call)["1"].Want(t, code, "confirmation_required")
	piped(t, f.SSH(t, "-s", "gateway", "mcp"), mcptest.Initialize("2025-11-25", `"elicitation":{}`), call)["1"].Want(t, code, "not_confirmed")
	headers := statelessHeaders("tools/call", "execute_shell")
	mute := strings.Replace(mcptest.Stateless, `"elicitation":{}`, "", 1)
	demo.do(http.StatusBadRequest, "POST /mcp", mcptest.Call("1", "execute_shell", args, mute), headers...).whole().Want(t, "error.data.code", "confirmation_required")
	wantRuns(0)

	// In a session, the answer is a response to the server's own request.
	session := demo.session(`"elicitation":{}`)
	ask := func() (webReply, func(answer string) string) {
		stream := demo.do(http.StatusOK, "POST /mcp", call, session, acceptEvents)
		question := stream.event().Want(t, "method", "elicitation/create")
		if text := question.At("params.message"); !strings.Contains(text, "node-1") || !strings.Contains(text, "echo ran >>") {
			t.Fatalf("the question is %q", text)
		}
		return stream, func(answer string) string {
			return fmt.Sprintf(`{"jsonrpc":"2.0","id":%q,"result":%s}`, question.At("id"), answer)
		}
	}
	stream, first := ask()
	demo.do(http.StatusAccepted, "POST /mcp", first(yes), session)
	stream.event().Want(t, "result.structuredContent.exit_code", "0")
	stream, second := ask()
	demo.do(http.StatusAccepted, "POST /mcp", first(yes), session)
	bob.do(http.StatusNotFound, "POST /mcp", second(yes), session)
	bob.do(http.StatusAccepted, "POST /mcp", second(yes), bob.session(`"elicitation":{}`))
	demo.do(http.StatusAccepted, "POST /mcp", second(no), session)
	stream.event().Want(t, code, "not_confirmed")
	wantRuns(1)

	// With no session, the client repeats the call with signed state.
	repeat := func(u webUser, args, state string) mcptest.Message {
		return u.do(0, "POST /mcp", mcptest.Request("1", "tools/call", fmt.Sprintf(
			`"name":"execute_shell","arguments":{%s},"requestState":%q,"inputResponses":{"confirm":%s},"_meta":{%s}`, args, state, yes, mcptest.Stateless)), headers...).whole()
	}
	state := repeat(demo, args, "").Want(t, "result.resultType", "input_required").At("result.requestState")
	invalid := []string{"error.data.code", "invalid_confirmation"}
	repeat(bob, args, state).Want(t, invalid...)
	repeat(demo, argsOn("all"), state).Want(t, invalid...)
	repeat(demo, args, "x"+state[1:]).Want(t, invalid...)
	wantRuns(1)
	repeat(demo, args, state).Want(t, "result.structuredContent.exit_code", "0")
	repeat(demo, args, state).Want(t, invalid...)
	wantRuns(2)

	// The same words can come to mean other hosts.
	_, hostless, _ := strings.Cut(args, ",")
	setDefaultHost(t, f, "node-1")
	state = repeat(demo, hostless, "").At("result.requestState")
	harness.Edit(t, f.Gateway, "gateway.toml", func(text string) string { return strings.Replace(text, `"node-1"`, `"all"`, 1) })
	harness.Call[any](t, f.Client, "reload_config", nil)
	repeat(demo, hostless, state).Want(t, "result.resultType", "input_required")
	wantRuns(2)
}
