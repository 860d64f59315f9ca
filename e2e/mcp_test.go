package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
	"fleetmcp/tools/mcpserve/mcptest"
)

// mcpPolicy allows everything, and execute_shell only once it is confirmed.
const mcpPolicy = harness.Everything + `
[grants.careful]
hosts = "all"
tools = ["execute_shell"]
commands = [["**"]]
approval = "confirm"
`

// bearer adds a token to each request.
type bearer string

func (token bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}

// workerAccount is the account that a fleet's calls run as.
func workerAccount(t *testing.T) string {
	me, err := user.Current()
	harness.Must(t, err)
	if me.Uid == "0" {
		return "nobody"
	}
	return me.Username
}

// sharedFile returns a new file that workers can read.
func sharedFile(t *testing.T, content string) string {
	path := filepath.Join(harness.TempDir(t), "file")
	harness.Must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// sleeper is a command that runs until it is killed.
type sleeper struct{ pidFile string }

func newSleeper(t *testing.T) sleeper { return sleeper{filepath.Join(harness.TempDir(t), "pid")} }

func (s sleeper) args() harness.Args {
	return harness.Args{"host": "node-1", "argv": []string{"sh", "-c", `echo $$ >"$0"; exec sleep 300`, s.pidFile}, "timeout": 300}
}

func (s sleeper) call(t *testing.T) string {
	args, err := json.Marshal(s.args())
	harness.Must(t, err)
	return mcptest.Request("1", "tools/call", `"name":"run_command","arguments":`+string(args))
}

// diesOf waits until the command runs, and checks that cause ends it.
func (s sleeper) diesOf(t *testing.T, cause func()) {
	t.Helper()
	var pid []byte
	harness.Eventually(t, "the command runs", func() bool { pid, _ = os.ReadFile(s.pidFile); return len(pid) > 0 })
	alive := func() bool { _, err := os.Stat("/proc/" + strings.TrimSpace(string(pid))); return err == nil }
	if !alive() {
		t.Fatal("the command ended by itself")
	}
	cause()
	harness.Eventually(t, "the command is killed", func() bool { return !alive() })
}

// sdkClient is the Go SDK's client, which counts what it is told and accepts each form.
type sdkClient struct {
	*mcp.ClientSession
	t *testing.T
	// host is the argument that names one host.
	host                     string
	questions, updates, logs atomic.Int64
}

func connectSDK(t *testing.T, transport mcp.Transport, revision string) *sdkClient {
	c := &sdkClient{t: t}
	var err error
	c.ClientSession, err = mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			c.questions.Add(1)
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"confirm": true}}, nil
		},
		ResourceUpdatedHandler: func(context.Context, *mcp.ResourceUpdatedNotificationRequest) { c.updates.Add(1) },
		LoggingMessageHandler:  func(context.Context, *mcp.LoggingMessageRequest) { c.logs.Add(1) },
	}).Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	harness.Must(t, err)
	if agreed := c.InitializeResult().ProtocolVersion; agreed != revision {
		t.Fatalf("the revision is %s, want %s", agreed, revision)
	}
	return c
}

func (c *sdkClient) try(ctx context.Context, name string, args harness.Args) (mcptest.Message, error) {
	if args["host"] = c.host; c.host == "" {
		delete(args, "host")
	}
	result, err := c.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: args})
	if err != nil {
		return nil, err
	}
	return json.Marshal(result)
}

func (c *sdkClient) call(name string, args harness.Args) mcptest.Message {
	c.t.Helper()
	result, err := c.try(c.t.Context(), name, args)
	harness.Must(c.t, err)
	return result
}

func TestEveryRevisionOnEveryTransport(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: mcpPolicy})
	web := &http.Client{Transport: bearer(f.Token)}
	program := func(cmd *exec.Cmd) mcp.Transport { return &mcp.CommandTransport{Command: cmd} }
	transports := map[string]func() mcp.Transport{
		"http": func() mcp.Transport { return &mcp.StreamableClientTransport{Endpoint: f.URL, HTTPClient: web} },
		"sse": func() mcp.Transport {
			return &mcp.SSEClientTransport{Endpoint: strings.TrimSuffix(f.URL, "mcp") + "sse", HTTPClient: web}
		},
		"gateway ssh":   func() mcp.Transport { return program(f.SSH(t, "-s", "gateway", "mcp")) },
		"gateway stdio": func() mcp.Transport { return program(f.Gateway.Command(t.Context(), "stdio")) },
		"node ssh":      func() mcp.Transport { return program(f.SSH(t, "-s", "node-1", "mcp")) },
		"node stdio": func() mcp.Transport {
			return program(f.Nodes[0].Command(t.Context(), "stdio", "--user", workerAccount(t), "--tools", "@all"))
		},
	}
	// Each mostly waits, so more run at once than t.Parallel would allow.
	var running sync.WaitGroup
	defer running.Wait()
	for name, open := range transports {
		for _, revision := range []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"} {
			running.Go(func() {
				t.Run(name+" "+revision, func(t *testing.T) {
					c := connectSDK(t, open(), revision)
					defer c.Close()
					if !strings.HasPrefix(name, "node") {
						c.host = "node-1"
					}
					c.checkTools(revision)
					c.checkResources()
					if name != "node stdio" { // which has no policy
						c.call("execute_shell", harness.Args{"command": "echo confirmed"}).Want(t, "structuredContent.stdout", "confirmed\n")
						mcptest.Await(t, &c.questions, 1)
					}
					ctx, cancel := context.WithCancel(t.Context())
					s := newSleeper(t)
					go func() { _, _ = c.try(ctx, "run_command", s.args()) }()
					s.diesOf(t, cancel)
					c.call("get_system", harness.Args{"sections": "kernel"}).Want(t, "structuredContent.kernel.name", "Linux")
				})
			})
		}
	}
}

func (c *sdkClient) checkTools(revision string) {
	t := c.t
	list, err := c.ListTools(t.Context(), nil)
	harness.Must(t, err)
	if !slices.ContainsFunc(list.Tools, func(listed *mcp.Tool) bool { return listed.Name == "read_file" && listed.Annotations.ReadOnlyHint }) {
		t.Fatalf("read_file is not among %d tools", len(list.Tools))
	}
	read := c.call("read_file", harness.Args{"path": sharedFile(t, "one\n")}).Want(t, "structuredContent.content", "one\n")
	mcptest.Message(read.At("content.0.text")).Want(t, "content", "one\n")

	wrong, err := c.try(t.Context(), "list_services", harness.Args{"scope": "global"})
	if rejected, ok := errors.AsType[*jsonrpc.Error](err); ok && revision < "2025-11-25" && rejected.Code == jsonrpc.CodeInvalidParams {
		mcptest.Message(rejected.Data).Want(t, "code", "invalid_scope")
	} else if err != nil || revision < "2025-11-25" {
		t.Fatalf("a wrong argument gave %s, %v", wrong, err)
	} else {
		wrong.Want(t, "isError", "true", "structuredContent.code", "invalid_scope")
	}

	if revision < "2026-07-28" {
		harness.Must(t, c.SetLoggingLevel(t.Context(), &mcp.SetLoggingLevelParams{Level: "error"})) //nolint:staticcheck // these revisions have it
		c.call("read_file", harness.Args{"path": "/no/such/file"}).Want(t, "structuredContent.code", "not_found")
		mcptest.Await(t, &c.logs, 1)
	}
}

func (c *sdkClient) checkResources() {
	t, path := c.t, sharedFile(c.t, "first\n")
	uri := "file://" + path
	if c.host != "" {
		uri += "?host=" + c.host
	}
	read, err := c.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: uri})
	harness.Must(t, err)
	if got := read.Contents[0].Text; got != "first\n" {
		t.Fatalf("%s is %q", uri, got)
	}
	prompt, err := c.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: "triage_host", Arguments: map[string]string{"symptom": "slow logins"}})
	harness.Must(t, err)
	if text := prompt.Messages[0].Content.(*mcp.TextContent).Text; !strings.Contains(text, "slow logins") {
		t.Fatalf("the prompt is %q", text)
	}

	// In the newest revision the SDK does not wait for the subscription to start, so the file goes on changing.
	harness.Must(t, c.Subscribe(t.Context(), &mcp.SubscribeParams{URI: uri}))
	edits := 0
	harness.Eventually(t, "the change is announced", func() bool {
		edits++
		harness.Must(t, os.WriteFile(path, fmt.Appendln(nil, edits), 0o644))
		return c.updates.Load() > 0
	})
	harness.Must(t, c.Unsubscribe(t.Context(), &mcp.UnsubscribeParams{URI: uri}))
}

// piped sends lines as echo would, and returns the replies by id.
func piped(t *testing.T, cmd *exec.Cmd, lines ...string) map[string]mcptest.Message {
	t.Helper()
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	replies := map[string]mcptest.Message{}
	for line := range strings.Lines(harness.Succeeds(t, cmd)) {
		replies[mcptest.Message(line).At("id")] = mcptest.Message(line)
	}
	return replies
}

func TestMCPOverOpenSSH(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 3, Policy: mcpPolicy})
	path := fmt.Sprintf(`"path":%q`, sharedFile(t, "same everywhere\n"))
	const content, slow = "result.structuredContent.content", `"argv":["sh","-c","sleep 0.3; echo late"]`

	t.Run("piped to the gateway", func(t *testing.T) {
		replies := piped(t, f.SSH(t, "-s", "gateway", "mcp"),
			mcptest.Initialize("2025-06-18", ""), `{"jsonrpc":"2.0","method":"notifications/initialized"}`,
			mcptest.Call("1", "read_file", `"host":"node-2",`+path, "")+" ", `{"jsonrpc":`,
			mcptest.Call("2", "read_file", `"host":"all",`+path, ""), mcptest.Call("3", "run_command", `"host":"node-1",`+slow, ""))
		replies["1"].Want(t, content, "same everywhere\n", "result.structuredContent.host", "node-2")
		mcptest.Message(replies["2"].At("result.structuredContent")).Want(t,
			"counts.ok", "3", "groups.0.hosts", "node-[1-3]", "groups.0.result.content", "same everywhere\n")
		replies["3"].Want(t, "result.structuredContent.stdout", "late\n")
		replies["null"].Want(t, "error.code", "-32700")
		if len(replies) != 5 {
			t.Errorf("replies: %s", replies)
		}
	})
	t.Run("piped to a node with no handshake", func(t *testing.T) {
		replies := piped(t, f.SSH(t, "-s", "node-1", "mcp"), mcptest.Call("1", "read_file", path, ""), mcptest.Call("2", "run_command", slow, ""))
		replies["1"].Want(t, content, "same everywhere\n", "result.structuredContent.host", "node-1")
		replies["2"].Want(t, "result.structuredContent.stdout", "late\n")
	})
	t.Run("a killed client ends its command", func(t *testing.T) {
		for _, to := range []string{"gateway", "node-1"} {
			s, ssh := newSleeper(t), f.SSH(t, "-s", to, "mcp")
			ssh.Stdin = strings.NewReader(s.call(t) + "\n")
			harness.Must(t, ssh.Start())
			s.diesOf(t, func() { _, _ = ssh.Process.Kill(), ssh.Wait() })
		}
	})
	t.Run("progress counts hosts", func(t *testing.T) {
		// One host answers, and the others only once that has been reported.
		dir := harness.TempDir(t)
		script := `mkdir "$0/first" 2>/dev/null || until test -e "$0/reported"; do sleep 0.05; done`
		var reports []client.Progress
		result, _ := harness.Try(t, f.Client, "run_command", harness.Args{"host": "all", "argv": []string{"sh", "-c", script, dir}},
			client.OnProgress(func(p client.Progress) {
				if p.Done >= 1 {
					reports = append(reports, p)
					harness.Must(t, os.WriteFile(filepath.Join(dir, "reported"), nil, 0o644))
				}
			}))
		mcptest.Message(result.JSON).Want(t, "counts.ok", "3")
		if reports[0] != (client.Progress{Done: 1, Total: 3}) {
			t.Errorf("reports: %v", reports)
		}
	})
}
