package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/rogpeppe/go-internal/testscript"

	"fleetmcp/e2e/harness"
)

// TestFleetctl runs the transcripts of testdata/script on one fleet of three.
// $FILES is a folder that the hosts can use, with a transcript's files/ in it.
func TestFleetctl(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 3, Policy: harness.Everything})
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script", RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exitsWith},
		Setup: func(env *testscript.Env) error {
			files := harness.TempDir(t)
			env.Vars = append(env.Vars, f.Env()...)
			env.Setenv("PATH", harness.Program("")+":"+env.Getenv("PATH"))
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("FILES", files)
			env.Setenv("DEMO", f.Dir)
			if err := os.CopyFS(files, os.DirFS(filepath.Join(env.WorkDir, "files"))); !errors.Is(err, os.ErrNotExist) {
				return err
			}
			return nil
		},
	})
}

// exitsWith is `exits STATUS PROGRAM ARGUMENT...`.
func exitsWith(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if failure, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(failure.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

func TestFleetctlNamesAHostThatIsDown(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2})
	f.Nodes[1].Stop(syscall.SIGKILL)
	out := harness.Run(t, f.Fleetctl(t, "get", "sysctl", "kernel.ostype"))
	if out.Code != 1 || !strings.Contains(out.Stdout, "node-1 ") || strings.Contains(out.Stdout, "node-2") ||
		!strings.HasPrefix(out.Stderr, "node-2: unreachable: ") || !strings.HasSuffix(out.Stderr, "2 hosts: 1 ok, 1 unreachable\n") {
		t.Errorf("%+v", out)
	}
}

func TestFleetctlJSONHasNoBudget(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2})
	path, text := filepath.Join(harness.TempDir(t), "long"), strings.Repeat("a line of a long file\n", 20_000)
	harness.Must(t, os.WriteFile(path, []byte(text), 0o644))
	var answer struct {
		Groups []struct {
			Result struct {
				Content string `json:"content"`
			} `json:"result"`
		} `json:"groups"`
	}
	harness.Must(t, json.Unmarshal([]byte(harness.Succeeds(t, f.Fleetctl(t, "get", "file", path, "-o", "json", "--merge=false"))), &answer))
	if len(answer.Groups) != 2 || answer.Groups[0].Result.Content != text || answer.Groups[1].Result.Content != text {
		t.Errorf("got %.100v", answer)
	}
}

func TestFleetctlInterruptEndsTheCommand(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: harness.Everything})
	pidFile := filepath.Join(harness.TempDir(t), "pid")
	cmd := f.Fleetctl(t, "shell", "echo $$ >"+pidFile+"; exec sleep 600", "-H", "node-1", "--timeout", "600")
	harness.Must(t, cmd.Start())
	var pid []byte
	harness.Eventually(t, "the command runs", func() bool {
		pid, _ = os.ReadFile(pidFile)
		return len(pid) > 0
	})
	harness.Must(t, cmd.Process.Signal(os.Interrupt))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 {
		t.Errorf("fleetctl ended with %v", err)
	}
	harness.Eventually(t, "the command is gone", func() bool {
		_, err := os.Stat("/proc/" + strings.TrimSpace(string(pid)))
		return err != nil
	})
}

func TestFleetctlOverHTTPS(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	f.Gateway.Stop(syscall.SIGTERM)
	harness.Edit(t, f.Gateway, "gateway.toml", func(text string) string { return strings.Replace(text, "[http]", "[http]\ntls = true", 1) })
	harness.Must(t, f.Gateway.Start(t.Context()))
	var logged [][]byte
	harness.Eventually(t, "the gateway logs its pin", func() bool {
		logged = regexp.MustCompile(`http=(https://\S+) tls_pin=(\S+)`).FindSubmatch(f.Gateway.Log())
		return logged != nil
	})
	url, pin := string(logged[1]), string(logged[2])

	if got := harness.Succeeds(t, f.Fleetctl(t, "whoami", "--gateway", url, "--tls-pin", pin)); !strings.Contains(got, "demo") {
		t.Errorf("whoami printed %s", got)
	}
	harness.Refuses(t, f.Fleetctl(t, "whoami", "--gateway", url, "--tls-pin", strings.Repeat("ab", 32)), "not the pinned one")
	harness.Refuses(t, f.Fleetctl(t, "whoami", "--gateway", url), "--tls-pin")
}

// The entry is run as an assistant's application would run it.
func TestMCPConfigConnects(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	var config map[string]map[string]struct {
		Command string   `json:"command"`
		Args    []string `json:"args"`
	}
	harness.Must(t, json.Unmarshal([]byte(harness.Succeeds(t, f.Fleetctl(t, "mcp-config", "claude-desktop", "--ssh-config", "none"))), &config))
	entry := config["mcpServers"]["fleet"]
	cmd := exec.CommandContext(t.Context(), entry.Command, entry.Args...)
	cmd.Dir, cmd.Env = "/", []string{}
	cmd.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"whoami"}}` + "\n")
	if got := harness.Succeeds(t, cmd); !strings.Contains(got, `"user":"demo"`) {
		t.Errorf("%s printed %s", cmd, got)
	}
}

func TestFleetctlConfirmsOnlyWhenTold(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: harness.Everything + `approval = "confirm"`})
	path := filepath.Join(harness.TempDir(t), "made")
	write := []string{"write", "file", path, "text", "--mode", "0644", "-H", "node-1"}
	harness.Refuses(t, f.Fleetctl(t, write...), "--yes confirms it")
	if _, err := os.Stat(path); err == nil {
		t.Fatal("the file was written without consent")
	}
	harness.Succeeds(t, f.Fleetctl(t, append(write, "--yes")...))
	if text, err := os.ReadFile(path); string(text) != "text" {
		t.Errorf("the file holds %q (%v)", text, err)
	}
}
