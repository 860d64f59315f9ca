// Package mcptest is a small backend, and a reader of messages, for the tests
// of MCP transports. Its tools do on demand what real ones do by accident:
// hang, panic, or change under a subscriber.
package mcptest

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/tool"
)

// Stateless is the members of _meta that make a request one of the stateless
// revision, from a client that can ask its user.
const Stateless = `"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{}}`

// Backend runs these tools for anyone but the user "nobody":
//
//	echo       returns text, repeated, and the caller's name
//	wait       reports progress, and returns only when it is cancelled
//	change     needs confirmation, and counts in Changes
//	crash      panics
//	read_file  returns File as its content
type Backend struct {
	Server *mcpserve.Server
	// Calls counts all calls, Waiting those of wait that have not returned.
	Calls, Waiting, Changes atomic.Int64
	File                    atomic.Value
	// Hosts is the digest of a confirmation.
	Hosts atomic.Value
	// Last is the latest request.
	Last atomic.Pointer[tool.Request]
}

type echoArgs struct {
	Text   string `json:"text,omitzero"`
	Repeat int    `json:"repeat,omitzero" default:"1" min:"1"`
	Path   string `json:"path,omitzero"`
}

type echoed struct {
	Content   string `json:"content"`
	User      string `json:"user"`
	Truncated bool   `json:"truncated,omitzero"`
	Reads     int64  `json:"reads,omitzero" merge:"volatile"`
}

// New returns a backend with its server, which also has the tools that are given.
func New(more ...*tool.Tool) *Backend {
	b := &Backend{}
	b.File.Store("first")
	b.Hosts.Store("web-1")
	define := func(name string, effect tool.Effect, run func(context.Context, *tool.Call, echoArgs) echoed) *tool.Tool {
		return tool.Define(tool.Spec[echoArgs, echoed]{
			Name: name, Title: name, Doc: name, Effect: effect,
			Timeout: func(echoArgs) time.Duration { return time.Hour },
			Run: func(ctx context.Context, call *tool.Call, args echoArgs) (echoed, error) {
				return run(ctx, call, args), ctx.Err()
			},
		})
	}
	b.Server = mcpserve.New(mcpserve.Options{Name: "test", Version: "1", Backend: b, Tools: append([]*tool.Tool{
		define("echo", tool.Read, func(_ context.Context, call *tool.Call, args echoArgs) echoed {
			return echoed{Content: strings.Repeat(args.Text, args.Repeat), User: call.Caller}
		}),
		define("wait", tool.Read, func(ctx context.Context, call *tool.Call, _ echoArgs) echoed {
			b.Waiting.Add(1)
			defer b.Waiting.Add(-1)
			for _, done := range []float64{1, 2, 1} {
				call.Progress(tool.Progress{Done: done, Total: 3})
			}
			<-ctx.Done()
			return echoed{}
		}),
		define("change", tool.Destroy, func(context.Context, *tool.Call, echoArgs) echoed {
			b.Changes.Add(1)
			return echoed{Content: "changed"}
		}),
		define("crash", tool.Read, nil),
		define("read_file", tool.Read, func(_ context.Context, _ *tool.Call, args echoArgs) echoed {
			return echoed{Content: b.File.Load().(string), Truncated: args.Path == "/long", Reads: b.Calls.Load()}
		}),
	}, more...)})
	return b
}

// Lists implements [tool.Backend].
func (b *Backend) Lists(user string, _ *tool.Tool) bool { return user != "nobody" }

// Call implements [tool.Backend].
func (b *Backend) Call(ctx context.Context, req *tool.Request) (tool.Output, error) {
	b.Calls.Add(1)
	b.Last.Store(req)
	in, err := req.Tool.Decode(req.Args)
	switch hosts := b.Hosts.Load().(string); {
	case err != nil:
		return tool.Output{}, err
	case req.User == "nobody":
		return tool.Output{}, tool.Denied("not_granted", "no grant allows %s", req.Tool.Name)
	case req.Tool.Name == "crash":
		panic("crash")
	case req.Tool.Name == "change" && req.Confirmed != hosts:
		return tool.Output{}, &tool.Confirmation{Question: "change " + hosts + "?", Digest: hosts}
	}
	return in.Run(ctx, &tool.Call{Caller: req.User, Events: func(e tool.Event) {
		if req.Progress != nil {
			req.Progress(*e.Progress)
		}
	}})
}

// Message is JSON that a server sent.
type Message []byte

// At returns the value at a path such as "result.content.0.text": a string as
// it reads, anything else as JSON, and "" for nothing.
func (m Message) At(path string) string {
	value := jsontext.Value(m)
	for step := range strings.SplitSeq(path, ".") {
		var object map[string]jsontext.Value
		var list []jsontext.Value
		switch {
		case json.Unmarshal(value, &object) == nil:
			value = object[step]
		case json.Unmarshal(value, &list) == nil && len(step) == 1 && int(step[0]-'0') < len(list):
			value = list[step[0]-'0']
		default:
			return ""
		}
	}
	var text string
	if value.Kind() == '"' && json.Unmarshal(value, &text) == nil {
		return text
	}
	return string(value)
}

// Want checks pairs of a path and its value.
func (m Message) Want(t testing.TB, pairs ...string) Message {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := m.At(pairs[i]); got != pairs[i+1] {
			t.Fatalf("%s is %.200q, want %.200q, in %.1000s", pairs[i], got, pairs[i+1], []byte(m))
		}
	}
	return m
}

// Request writes a request. params are the members of its parameters.
func Request(id, method, params string) string {
	return `{"jsonrpc":"2.0","id":` + id + `,"method":"` + method + `","params":{` + params + `}}`
}

// Call writes a tools/call.
func Call(id, name, args, meta string) string {
	return Request(id, "tools/call", `"name":"`+name+`","arguments":{`+args+`},"_meta":{`+meta+`}`)
}

// Initialize writes a handshake. capabilities are the members of the client's.
func Initialize(revision, capabilities string) string {
	return Request("0", "initialize", `"protocolVersion":"`+revision+`","capabilities":{`+capabilities+`},"clientInfo":{"name":"test","version":"1"}`)
}

// Cancel writes the notification that cancels a request.
func Cancel(id string) string {
	return `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":` + id + `}}`
}

// Await waits for a counter to reach a value.
func Await(t testing.TB, counter *atomic.Int64, want int64) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); counter.Load() != want; time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the count is %d, want %d", counter.Load(), want)
		}
	}
}
