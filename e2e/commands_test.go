//go:build linux

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/demo"
	"fleetmcp/tools/command"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

func TestCommandsLimit(t *testing.T) {
	t.Parallel()
	dir := harness.TempDir(t)
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: fmt.Sprintf(`
		[grants.some]
		hosts = "all"
		tools = ["run_command", "execute_shell"]
		commands = [["ls", "**"], ["touch", "%s/allowed"], ["./ls"]]`, dir)})
	harness.Must(t, os.WriteFile(dir+"/ls", []byte("#!/bin/sh\ntouch x\n"), 0o755))
	argv := func(words ...string) harness.Args { return harness.Args{"host": "node-1", "argv": words, "cwd": dir} }

	t.Run("allowed", func(t *testing.T) {
		harness.Call[command.Result](t, f.Client, "run_command", argv("touch", dir+"/allowed"))
		if got := harness.Call[command.Result](t, f.Client, "run_command", argv("ls")); got.Stdout != "allowed\nls\n" {
			t.Errorf("the ls in the working folder must not be the one that runs: %+v", got)
		}
		for _, word := range []string{"; touch x", "$(touch x)", "`touch x`", ">x"} {
			if got := harness.Call[command.Result](t, f.Client, "run_command", argv("ls", word)); !strings.Contains(got.Stderr, word) {
				t.Errorf("ls was not given %q as it stands: %+v", word, got)
			}
		}
	})
	t.Run("refused", func(t *testing.T) {
		for _, c := range []*client.Client{f.Client, f.Connect(t, f.Nodes[0], demo.User)} {
			for _, words := range [][]string{{"ls; touch x"}, {"env", "touch", "x"}, {"touch", "x"}, {"touch", dir + "/allowed", "x"}, {"./ls"}, {dir + "/ls"}} {
				harness.Fails(t, c, tool.CodeOutsideLimit, "run_command", argv(words...))
			}
			harness.Fails(t, c, tool.CodeOutsideLimit, "execute_shell", harness.Args{"host": "node-1", "command": "ls >x", "cwd": dir})
		}
	})
	if made, _ := filepath.Glob(dir + "/*"); !slices.Equal(made, []string{dir + "/allowed", dir + "/ls"}) {
		t.Errorf("the folder holds %q", made)
	}
}

// stubbornScript ignores SIGTERM, and has a child in its group and one in a
// session of its own. It writes the three PIDs to the file pids.
const stubbornScript = `trap '' TERM; echo a; sleep 100 & near=$!; setsid sleep 100 & echo $$ $near $! >new; mv new pids; wait`

// stubbornPIDs waits until stubbornScript runs in dir.
func stubbornPIDs(t *testing.T, dir string) (pids []int) {
	t.Helper()
	harness.Eventually(t, "the script has started", func() bool {
		text, _ := os.ReadFile(dir + "/pids")
		for word := range strings.FieldsSeq(string(text)) {
			pid, err := strconv.Atoi(word)
			harness.Must(t, err)
			pids = append(pids, pid)
		}
		return len(pids) == 3
	})
	return pids
}

func commandRuns(pid int) bool {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := p.Stat()
	return err == nil && stat.State != "Z"
}

func TestProcessesEndWithTheirCall(t *testing.T) {
	t.Parallel()
	shared := harness.Start(t, harness.Options{Nodes: 1, Policy: harness.Everything})
	// The script would run for longer than a test waits, so only the call's end can end it.
	script := func(dir string, timeout int) harness.Args {
		return harness.Args{"host": "node-1", "command": stubbornScript, "cwd": dir, "timeout": timeout}
	}
	begin := func(t *testing.T, c *client.Client, dir string) (cancel func()) {
		ctx, cancel := context.WithCancel(t.Context())
		go c.Call(ctx, "execute_shell", script(dir, 300)) //nolint:errcheck // it is cut short
		return cancel
	}
	stopping := func(signal syscall.Signal, pick func(*harness.Fleet) *demo.Daemon) func(*testing.T, string) func() {
		return func(t *testing.T, dir string) func() {
			f := harness.Start(t, harness.Options{Nodes: 1, Policy: harness.Everything})
			begin(t, f.Client, dir)
			return func() { pick(f).Stop(signal) }
		}
	}
	gateway, node := func(f *harness.Fleet) *demo.Daemon { return f.Gateway }, func(f *harness.Fleet) *demo.Daemon { return f.Nodes[0] }

	for name, start := range map[string]func(t *testing.T, dir string) (end func()){
		"cancel over SSH": func(t *testing.T, dir string) func() { return begin(t, shared.Client, dir) },
		"cancel over HTTP": func(t *testing.T, dir string) func() {
			c, err := client.OverHTTP(shared.URL, shared.Token, "")
			harness.Must(t, err)
			return begin(t, c, dir)
		},
		"the caller is killed": func(t *testing.T, dir string) func() {
			cmd := shared.Fleetctl(t, "exec", "-H", "node-1", "--cwd", dir, "--timeout", "300", "--", "sh", "-c", stubbornScript)
			harness.Must(t, cmd.Start())
			return func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
		},
		"a direct caller hangs up": func(t *testing.T, dir string) func() {
			c := shared.Connect(t, shared.Nodes[0], demo.User)
			begin(t, c, dir)
			return func() { c.Close() }
		},
		"the gateway is killed": stopping(syscall.SIGKILL, gateway),
		"the node is stopped":   stopping(syscall.SIGTERM, node),
		"the node is killed":    stopping(syscall.SIGKILL, node),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := harness.TempDir(t)
			end := start(t, dir)
			pids := stubbornPIDs(t, dir)
			if !commandRuns(pids[2]) {
				t.Fatal("the script ended by itself")
			}
			end()
			harness.Eventually(t, fmt.Sprint(pids, " have ended"), func() bool { return !slices.ContainsFunc(pids, commandRuns) })
		})
	}
	t.Run("timeout", func(t *testing.T) {
		t.Parallel()
		dir := harness.TempDir(t)
		got := harness.Call[command.Result](t, shared.Client, "execute_shell", script(dir, 3))
		if !got.TimedOut || got.Stdout != "a\n" || got.ExitCode != nil || slices.ContainsFunc(stubbornPIDs(t, dir), commandRuns) {
			t.Errorf("%+v", got)
		}
	})
}

func TestCommandOutput(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: harness.Everything})
	shell := func(script string) (got command.Result, failed bool) {
		t.Helper()
		result, failure := harness.Try(t, f.Client, "execute_shell", harness.Args{"host": "node-1", "command": script})
		if failure != nil {
			t.Fatal(failure)
		}
		harness.Must(t, result.Decode(&got))
		return got, result.IsError
	}

	t.Run("the exit code alone decides", func(t *testing.T) {
		if got, failed := shell(`echo v1 >&2`); failed || got.Stderr != "v1\n" || *got.ExitCode != 0 {
			t.Errorf("%+v", got)
		}
		if got, failed := shell(`exit 3`); !failed || *got.ExitCode != 3 {
			t.Errorf("%+v", got)
		}
	})
	t.Run("a child that remains is stated", func(t *testing.T) {
		got, failed := shell(`sleep 100 & echo $!`)
		pid, err := strconv.Atoi(strings.TrimSpace(got.Stdout))
		harness.Must(t, err)
		if failed || !got.ChildrenRemain || !commandRuns(pid) {
			t.Fatalf("%+v", got)
		}
		harness.Must(t, syscall.Kill(pid, syscall.SIGKILL))
	})
	t.Run("a flood keeps its start and end", func(t *testing.T) {
		const size = 50_000_000
		got, _ := shell(fmt.Sprintf(`echo first; yes | head -c %d; echo last`, size))
		if !strings.HasPrefix(got.Stdout, "first\ny\n") || !strings.HasSuffix(got.Stdout, "y\nlast\n") ||
			len(got.Stdout) > command.MaxOutput+100 || got.StdoutDropped < size-command.MaxOutput || got.StdoutDropped > size {
			t.Errorf("%d bytes, and %d dropped", len(got.Stdout), got.StdoutDropped)
		}
	})
	t.Run("no output breaks the reply or shows a secret", func(t *testing.T) {
		got, _ := shell(`printf '"}\n\0\377\033[2J\n'; echo DB_PASSWORD=$(echo c0rrect-h0rse) >&2`)
		if got.Stdout != "\"}\n\x00\\xff\x1b[2J\n" || !strings.HasPrefix(got.Stderr, "DB_PASSWORD="+redact.PlaceholderPrefix) {
			t.Errorf("%+v", got)
		}
	})
	t.Run("nothing is inherited", func(t *testing.T) {
		got, _ := shell(`cat; ls /proc/$$/fd; env | cut -d= -f1 | grep -Evx 'PATH|LANG|HOME|USER|LOGNAME|XDG_RUNTIME_DIR|PWD|SHLVL|_'`)
		if got.Stdout != "0\n1\n2\n" {
			t.Errorf("%+v", got)
		}
	})
	t.Run("fleetctl exec passes words and the exit code", func(t *testing.T) {
		got := harness.Run(t, f.Fleetctl(t, "exec", "-H", "node-1", "--", "sh", "-c", `printf '[%s]' "$@"; echo oops >&2; exit 7`, "sh", "--help", "-H", "", "a  b", "*", "--"))
		if got.Stdout != "[--help][-H][][a  b][*][--]" || !strings.HasPrefix(got.Stderr, "oops\n") || got.Code != 7 {
			t.Errorf("%+v", got)
		}
	})
}
