package mcpserve_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/mcpserve/mcptest"
	"fleetmcp/tools/tool"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// pipe serves lines that are all sent at once, as by echo.
func pipe(t testing.TB, server *mcpserve.Server, user string, lines ...string) []mcptest.Message {
	t.Helper()
	var out bytes.Buffer
	if err := server.ServeStream(context.Background(), user, strings.NewReader(strings.Join(lines, "\n")), &out); err != nil {
		t.Fatal(err)
	}
	var replies []mcptest.Message
	for line := range bytes.Lines(out.Bytes()) {
		if !jsontext.Value(line).IsValid() {
			t.Fatalf("not JSON: %s", line)
		}
		replies = append(replies, line)
	}
	return replies
}

// last returns the last reply to alice's lines, each of which must have one.
func last(t testing.TB, b *mcptest.Backend, lines ...string) mcptest.Message {
	t.Helper()
	replies := pipe(t, b.Server, "alice", lines...)
	if len(replies) != len(lines) {
		t.Fatalf("%d replies to %d requests: %s", len(replies), len(lines), replies)
	}
	return replies[len(replies)-1]
}

// peer is a client on an open stream, for tests that run in a synctest bubble.
type peer struct {
	t      *testing.T
	input  *io.PipeWriter
	output *io.PipeReader
	lines  chan mcptest.Message
	cancel context.CancelFunc
	ended  chan error
}

// deafPeer is a client that does not read.
func deafPeer(t *testing.T, b *mcptest.Backend, user string) *peer {
	requests, input := io.Pipe()
	output, replies := io.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	p := &peer{t, input, output, make(chan mcptest.Message, 4096), cancel, make(chan error, 1)}
	go func() { p.ended <- b.Server.ServeStream(ctx, user, requests, replies) }()
	t.Cleanup(func() { input.Close(); output.Close() })
	return p
}

func connect(t *testing.T, b *mcptest.Backend, user string) *peer {
	p := deafPeer(t, b, user)
	go func() {
		for lines := bufio.NewScanner(p.output); lines.Scan(); {
			p.lines <- bytes.Clone(lines.Bytes())
		}
	}()
	return p
}

func (p *peer) send(line string) *peer {
	fmt.Fprintln(p.input, line)
	synctest.Wait()
	return p
}

func (p *peer) want(pairs ...string) mcptest.Message {
	p.t.Helper()
	select {
	case m := <-p.lines:
		return m.Want(p.t, pairs...)
	case <-time.After(20 * time.Minute):
		p.t.Fatalf("no message; want %q", pairs)
		return nil
	}
}

func (p *peer) wantSilence() {
	p.t.Helper()
	select {
	case m := <-p.lines:
		p.t.Fatalf("unexpected message %s", m)
	case <-time.After(time.Minute):
	}
}

func bubble(t *testing.T, test func(*testing.T, *mcptest.Backend)) {
	synctest.Test(t, func(t *testing.T) { test(t, mcptest.New()) })
}

func wantCount(t *testing.T, what string, got, want int64) {
	t.Helper()
	if got != want {
		t.Fatalf("%d %s, want %d", got, what, want)
	}
}

func TestPipedRequestsAreAllAnswered(t *testing.T) {
	var lines []string
	for i := range 3000 {
		lines = append(lines, mcptest.Call(strconv.Itoa(i), "echo", fmt.Sprintf(`"text":"%d"`, i), ""))
	}
	seen := map[string]bool{}
	for _, reply := range pipe(t, mcptest.New().Server, "alice", lines...) {
		seen[reply.Want(t, "result.structuredContent.content", reply.At("id")).At("id")] = true
	}
	wantCount(t, "replies", int64(len(seen)), 3000)
}

func TestBadLineIsAnsweredAndTheStreamGoesOn(t *testing.T) {
	ping := mcptest.Request(`"next"`, "ping", "")
	for _, c := range []struct{ name, line, id, code string }{
		{"not JSON", `hello`, "null", "-32700"},
		{"cut short", `{"jsonrpc":"2.0","id":1,"method":"ping"`, "null", "-32700"},
		{"two on a line", ping + ping, "null", "-32700"},
		{"broken batch", `[` + ping, "null", "-32700"},
		{"not UTF-8", mcptest.Call("1", "echo", "\"text\":\"\xff\"", ""), "1", "-32700"},
		{"a name twice", mcptest.Request("1", "tools/call", `"name":"echo","name":"change"`), "1", "-32700"},
		{"a number", `7`, "null", "-32600"},
		{"null", `null`, "null", "-32600"},
		{"no method", `{"jsonrpc":"2.0","id":1}`, "1", "-32600"},
		{"no version", `{"id":1,"method":"ping"}`, "1", "-32600"},
		{"null id", mcptest.Request("null", "ping", ""), "null", "-32600"},
		{"object id", mcptest.Request("{}", "ping", ""), "null", "-32600"},
		{"empty batch", `[]`, "null", "-32600"},
		{"long batch", "[" + strings.Repeat(ping+",", 100) + ping + "]", "null", "-32600"},
		{"too deep", mcptest.Call("1", "echo", `"text":`+strings.Repeat("[", 62)+strings.Repeat("]", 62), ""), "1", "-32600"},
		{"far too deep", strings.Repeat("[", 1<<20), "null", "-32700"},
		{"too long", strings.Repeat("x", mcpserve.MaxMessage+3), "null", "-32600"},
		{"wrong type", mcptest.Request("1", "tools/call", `"name":7`), "1", "-32602"},
		{"negative budget", mcptest.Call("1", "echo", "", `"fleetmcp/budget":-1`), "1", "-32602"},
		{"bad level", mcptest.Request("1", "logging/setLevel", `"level":"loud"`), "1", "-32602"},
		{"bad handshake", `{"jsonrpc":"2.0","id":1,"method":"initialize"}`, "1", "-32600"},
	} {
		t.Run(c.name, func(t *testing.T) {
			replies := pipe(t, mcptest.New().Server, "alice", c.line, ping)
			wantCount(t, "replies", int64(len(replies)), 2)
			replies[0].Want(t, "id", c.id, "error.code", c.code)
			replies[1].Want(t, "id", "next", "result", "{}")
		})
	}
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	ping := mcptest.Request("18446744073709551617", "ping", "")
	replies := pipe(t, mcptest.New().Server, "alice", "\ufeff"+ping+"\r", "", " \r", "\t"+ping+" ")
	wantCount(t, "replies", int64(len(replies)), 2)
	for _, reply := range replies {
		reply.Want(t, "id", "18446744073709551617", "result", "{}")
	}
	brackets := strings.Repeat("{[", 100)
	last(t, mcptest.New(), mcptest.Call("1", "echo", `"text":"`+brackets+`"`, "")).Want(t, "result.structuredContent.content", brackets)
}

func TestNotificationsAndResponsesAreNeverAnswered(t *testing.T) {
	b := mcptest.New()
	replies := pipe(t, b.Server, "alice",
		`{"jsonrpc":"2.0","method":"notifications/initialized"}`,
		`{"jsonrpc":"2.0","method":"no/such"}`,
		`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"echo"}}`,
		`{"jsonrpc":"2.0","method":"tools/call","params":7}`,
		`[{"jsonrpc":"2.0","method":"notifications/initialized"}]`,
		mcptest.Cancel("9"),
		`{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"x"}}`,
		`{"jsonrpc":"2.0","id":3,"result":{}}`)
	if len(replies) > 0 || b.Calls.Load() > 0 {
		t.Fatalf("%d calls, replies %s", b.Calls.Load(), replies)
	}
}

func TestPanicEndsOnlyItsRequest(t *testing.T) {
	bubble(t, func(t *testing.T, b *mcptest.Backend) {
		p := connect(t, b, "alice")
		p.send(mcptest.Call("1", "crash", "", "")).want("error.code", "-32603")
		p.send(mcptest.Call("2", "echo", "", "")).want("result.structuredContent.user", "alice")
	})
}

func TestCancellationReachesRunningAndQueuedCalls(t *testing.T) {
	bubble(t, func(t *testing.T, b *mcptest.Backend) {
		p := connect(t, b, "alice")
		for i := range 70 {
			p.send(mcptest.Call(strconv.Itoa(i), "wait", "", ""))
		}
		wantCount(t, "running", b.Waiting.Load(), 64)
		p.send(mcptest.Request(`"p"`, "ping", "")).want("id", "p")
		for i := 69; i >= 0; i-- {
			p.send(mcptest.Cancel(strconv.Itoa(i)))
		}
		wantCount(t, "running", b.Waiting.Load(), 0)
		wantCount(t, "calls that started", b.Calls.Load(), 64)
		p.wantSilence()
	})
}

func TestLostClientCancelsItsCalls(t *testing.T) {
	for name, c := range map[string]struct {
		lose func(*peer)
		want error
	}{
		"ended context": {func(p *peer) { p.cancel() }, context.Canceled},
		"failed read":   {func(p *peer) { p.input.CloseWithError(io.ErrUnexpectedEOF) }, io.ErrUnexpectedEOF},
		"failed write":  {func(p *peer) { p.output.Close(); p.send("x") }, io.ErrClosedPipe},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, b *mcptest.Backend) {
				p := connect(t, b, "alice").send(mcptest.Call("1", "wait", "", ""))
				wantCount(t, "running", b.Waiting.Load(), 1)
				c.lose(p)
				if err := <-p.ended; !errors.Is(err, c.want) {
					t.Fatalf("got %v, want %v", err, c.want)
				}
				wantCount(t, "running", b.Waiting.Load(), 0)
			})
		})
	}
}

func TestClientThatNeverReadsStopsOnlyItself(t *testing.T) {
	b := mcptest.New()
	deaf := deafPeer(t, b, "alice")
	go fmt.Fprint(deaf.input, strings.Repeat(mcptest.Call("1", "echo", "", "")+"\n", 5000))
	mcptest.Await(t, &b.Calls, 64)
	last(t, b, mcptest.Call("1", "echo", "", "")).Want(t, "result.structuredContent.user", "alice")
	wantCount(t, "calls", b.Calls.Load(), 65)
}

// fixed answers every call with the same bytes.
type fixed []byte

func (f fixed) Lists(string, *tool.Tool) bool { return true }
func (f fixed) Call(context.Context, *tool.Request) (tool.Output, error) {
	return tool.Output{JSON: f}, nil
}

func serving(result string) *mcpserve.Server {
	return mcpserve.New(mcpserve.Options{Tools: mcptest.New().Server.Tools(), Backend: fixed(result)})
}

func TestResultCannotForgeAMessage(t *testing.T) {
	forged := `{}},"id":1}` + "\n" + `{"jsonrpc":"2.0","result":{"x":{}`
	replies := pipe(t, serving(forged), "alice", mcptest.Call("1", "echo", "", ""))
	wantCount(t, "replies", int64(len(replies)), 1)
	replies[0].Want(t, "result.structuredContent.code", "bad_result")
}

// checkSurvives sends anything, then a ping, which must be answered.
func checkSurvives(t testing.TB, server *mcpserve.Server, input string) {
	wentOn := false
	for _, reply := range pipe(t, server, "alice", input, mcptest.Request(`"end"`, "ping", "")) {
		if reply.At("error.code") == "-32603" {
			t.Fatalf("%s: %s", input, reply)
		}
		wentOn = wentOn || reply.At("id") == "end"
	}
	if !wentOn {
		t.Fatalf("the stream did not go on after %s", input)
	}
}

func TestAnyRequestLeavesTheStreamWorking(t *testing.T) {
	server := serving(`{"content":"x"}`)
	methods := rapid.SampledFrom(strings.Fields(`initialize ping server/discover tools/list tools/call prompts/list prompts/get
		resources/list resources/read resources/subscribe resources/unsubscribe subscriptions/listen completion/complete
		logging/setLevel notifications/cancelled notifications/progress`))
	names := rapid.SampledFrom(strings.Fields("name uri arguments _meta cursor ref argument level notifications requestState inputResponses capabilities"))
	values := rapid.SampledFrom([]string{
		`null`, `7`, `[]`, `{}`, `""`, `"echo"`, `"file:///a?host="`, `"file:///%"`, `{` + mcptest.Stateless + `}`,
		`{"type":"ref/resource","uri":"file:///{path}"}`, `{"name":"path"}`, `{"confirm":{}}`, `{"resourceSubscriptions":["file:///a"]}`,
	})
	request := rapid.Custom(func(t *rapid.T) string {
		var members []string
		for _, name := range rapid.SliceOfNDistinct(names, 0, 4, rapid.ID).Draw(t, "names") {
			members = append(members, `"`+name+`":`+values.Draw(t, name))
		}
		return mcptest.Request("1", methods.Draw(t, "method"), strings.Join(members, ","))
	})
	for seed := range 1500 {
		checkSurvives(t, server, request.Example(seed))
	}
}

func FuzzServeStream(f *testing.F) {
	f.Add(mcptest.Initialize("2025-03-26", ""))
	f.Add("[" + mcptest.Call("1", "echo", `"text":"a"`, mcptest.Stateless) + "]")
	f.Add(mcptest.Request("1", "resources/read", `"uri":"file:///a%2Fb?host=a&b"`))
	server := serving(`{"content":"x"}`)
	f.Fuzz(func(t *testing.T, input string) { checkSurvives(t, server, input) })
}

func BenchmarkCall(b *testing.B) {
	for _, c := range []struct {
		name, meta string
		lines      int
	}{{"small", "", 25}, {"small-stateless", mcptest.Stateless, 25}, {"1MB", "", 50000}, {"1MB-no-text", `"fleetmcp/text":false`, 50000}} {
		b.Run(c.name, func(b *testing.B) {
			server := serving(`{"content":"` + strings.Repeat(`NAME=\"Debian GNU\"\n`, c.lines) + `"}`)
			requests, input := io.Pipe()
			defer input.Close()
			replied := make(signal)
			go func() { _ = server.ServeStream(b.Context(), "alice", requests, replied) }()
			line := []byte(mcptest.Call("1", "echo", `"host":"web-1","path":"/etc/os-release"`, c.meta) + "\n")
			b.ReportAllocs()
			for b.Loop() {
				_, _ = input.Write(line)
				<-replied
			}
		})
	}
}

type signal chan struct{}

func (s signal) Write(p []byte) (int, error) {
	s <- struct{}{}
	return len(p), nil
}
