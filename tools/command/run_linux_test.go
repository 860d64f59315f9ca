package command

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/prometheus/procfs"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// TestMain lets the test binary be a supervisor, or a worker that runs one script.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) == 2 && os.Args[1] == SuperviseArg:
		if Supervise() != nil {
			os.Exit(1)
		}
	case len(os.Args) == 3 && os.Args[1] == "worker":
		if _, err := (program{Argv: []string{"sh", "-c", os.Args[2]}, stdout: os.Stdout}).run(context.Background()); err != nil {
			os.Exit(1)
		}
	default:
		m.Run()
	}
}

type args map[string]any

func (a args) String() string {
	data, err := json.Marshal(map[string]any(a))
	if err != nil {
		panic(err)
	}
	return string(data)
}

func shell(t *testing.T, script string) Result {
	t.Helper()
	return tooltest.Run[Result](t, tooltest.NewCall(t), executeShell, args{"command": script}.String())
}

func code(c *int) string {
	if c == nil {
		return "none"
	}
	return strconv.Itoa(*c)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// pidsIn returns the numbers in text, of which there must be n.
func pidsIn(t *testing.T, text string, n int) []int {
	t.Helper()
	var pids []int
	for word := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(word); err == nil {
			pids = append(pids, pid)
		}
	}
	if len(pids) != n {
		t.Fatalf("want %d pids in %q", n, text)
	}
	return pids
}

func alive(pid int) bool {
	return slices.ContainsFunc(living(), func(p procfs.ProcStat) bool { return p.PID == pid })
}

func TestExitCodeAloneDecides(t *testing.T) {
	for script, want := range map[string]string{
		"echo v1 >&2":                `"" "v1\n" 0  false`,
		"exit 3":                     `"" "" 3  true`,
		"echo a; echo b >&2; exit 1": `"a\n" "b\n" 1  true`,
		"kill -SEGV $$":              `"" "" 139 SIGSEGV true`,
		`printf 'a\377\0b'`:          `"a\\xff\x00b" "" 0  false`,
	} {
		r := shell(t, "ulimit -c 0; "+script)
		if got := fmt.Sprintf("%q %q %s %s %v", r.Stdout, r.Stderr, code(r.ExitCode), r.Signal, r.Failed()); got != want || r.ChildrenRemain {
			t.Errorf("%s: got %s, want %s (%+v)", script, got, want, r)
		}
	}
}

func TestCommandInheritsNothing(t *testing.T) {
	t.Setenv("AGENT_SETTING", "1")
	t.Setenv("PATH", t.TempDir())
	env := tooltest.Run[Result](t, tooltest.NewCall(t), runCommand, `{"argv":["env"]}`).Stdout
	if strings.Contains(env, "AGENT_SETTING") || !strings.Contains(env, "PATH="+SearchPath+"\n") {
		t.Errorf("environment:\n%s", env)
	}
	// Descriptor 3 is the one by which ls reads the folder.
	if got := shell(t, "pwd; cat; ls /proc/self/fd").Stdout; got != "/\n0\n1\n2\n3\n" {
		t.Errorf("folder, input and descriptors: %q", got)
	}
}

func TestStdinAndCwd(t *testing.T) {
	call, dir, input := tooltest.NewCall(t), t.TempDir(), strings.Repeat("0123456789\n", 20_000)
	if r := tooltest.Run[Result](t, call, runCommand, args{"argv": []string{"tee", "copy"}, "cwd": dir, "stdin": input}.String()); r.Stdout != input {
		t.Errorf("got %d of %d bytes back", len(r.Stdout), len(input))
	}
	if data, _ := os.ReadFile(filepath.Join(dir, "copy")); string(data) != input {
		t.Error("the command did not run in cwd")
	}
	if r := tooltest.Run[Result](t, call, runCommand, args{"argv": []string{"true"}, "stdin": input}.String()); r.Failed() {
		t.Errorf("unread input: %+v", r)
	}
}

func TestArgvIsRunAsMatched(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "ls"), []byte("#!/bin/sh\ntouch x\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	call := tooltest.NewCall(t, tool.Limit{Commands: [][]string{{"ls", "**"}, {"./ls"}}})
	for _, argv := range [][]string{{"ls"}, {"ls", ";", "touch", "x"}, {"ls", "$(touch x)"}} {
		tooltest.Run[Result](t, call, runCommand, args{"argv": argv, "cwd": dir}.String())
	}
	for _, argv := range [][]string{{"ls; touch x"}, {"env", "touch", "x"}, {"./ls"}, {dir + "/ls"}} {
		tooltest.Fail(t, call, runCommand, args{"argv": argv, "cwd": dir}.String(), tool.CodeOutsideLimit)
	}
	tooltest.Fail(t, call, executeShell, args{"command": "ls > x", "cwd": dir}.String(), tool.CodeOutsideLimit)
	if _, err := os.Stat(filepath.Join(dir, "x")); err == nil {
		t.Error("something other than the granted ls ran")
	}
	tooltest.Run[Result](t, tooltest.NewCall(t), runCommand, args{"argv": []string{"./ls"}, "cwd": dir}.String())
	if _, err := os.Stat(filepath.Join(dir, "x")); err != nil {
		t.Error("a relative program must run where any command may")
	}
}

func TestBadInputRunsNothing(t *testing.T) {
	call, dir := tooltest.NewCall(t), t.TempDir()
	for name, content := range map[string]string{"crlf": "#!/bin/sh\r\n", "bare": "true\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	touch := []string{"touch", dir + "/x"}
	for _, c := range []struct {
		args       args
		code, hint string
	}{
		{args{"argv": []string{}}, "invalid_argv", ""},
		{args{"argv": []string{""}}, "invalid_argv", "empty"},
		{args{"argv": append(touch, "a\x00b")}, "invalid_argv", "NUL"},
		{args{"argv": append(touch, call.Redactor.Secret("s"))}, "invalid_argv", "placeholder"},
		{args{"argv": touch, "stdin": call.Redactor.Secret("s")}, "invalid_stdin", "placeholder"},
		{args{"argv": touch, "timeout": 3601}, "invalid_timeout", "background"},
		{args{"argv": touch, "cwd": "tmp"}, "invalid_cwd", "absolute"},
		{args{"argv": touch, "cwd": dir + "/none"}, "invalid_cwd", "no such"},
		{args{"argv": touch, "cwd": dir + "/bare"}, "invalid_cwd", "not a directory"},
		{args{"argv": []string{"ls -l"}}, "command_not_found", "own item"},
		{args{"argv": []string{dir + "/none"}}, "command_not_found", "none"},
		{args{"argv": []string{dir}}, "cannot_execute", "permission denied"},
		{args{"argv": []string{dir + "/crlf"}}, "cannot_execute", "CRLF"},
		{args{"argv": []string{dir + "/bare"}}, "cannot_execute", "#!"},
		{args{"argv": []string{"none-such"}, "background": true}, "command_not_found", "none-such"},
	} {
		if err := tooltest.Fail(t, call, runCommand, c.args.String(), c.code); !strings.Contains(err.Message, c.hint) {
			t.Errorf("%s: %q lacks %q", c.args, err.Message, c.hint)
		}
	}
	if _, err := os.Stat(dir + "/x"); err == nil {
		t.Error("a refused command ran")
	}
	if list := tooltest.Run[JobList](t, call, listJobs, `{}`); len(list.Jobs) != 0 {
		t.Errorf("a job that never started is listed: %+v", list.Jobs)
	}
}

func TestRemainingChildIsStatedAndSpared(t *testing.T) {
	for _, script := range []string{"sleep 300 & echo $!", "sleep 300 >/dev/null 2>&1 & echo $!", "setsid sleep 300 & echo $!"} {
		r := shell(t, script)
		pid := pidsIn(t, r.Stdout, 1)[0]
		if r.Failed() || !r.ChildrenRemain || r.Note == "" || !alive(pid) {
			t.Errorf("%s: %+v, alive: %v", script, r, alive(pid))
		}
		if child, err := os.FindProcess(pid); err != nil || child.Kill() != nil {
			t.Errorf("cannot end %d", pid)
		}
	}
}

// stubborn ignores SIGTERM, and has children in its group, in another group and in another session.
const stubborn = `trap '' TERM; echo a; sleep 60 & echo $!; timeout 60 sleep 60 & echo $!; setsid sleep 60 & echo $! $$; : > ready; sleep 60`

func TestTimeoutAndCancelEndEveryProcess(t *testing.T) {
	for _, timeout := range []bool{true, false} {
		t.Run(fmt.Sprint("timeout=", timeout), func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			dir, done := t.TempDir(), make(chan Result)
			options := Options{Cwd: tool.Path(dir)}
			if timeout {
				options.Timeout = 2
			}
			go func() {
				r, _ := Run(ctx, tooltest.NewCall(t), []string{"sh", "-c", stubborn}, options)
				done <- r
			}()
			if !timeout {
				eventually(t, "the script starts", func() bool { _, err := os.Stat(dir + "/ready"); return err == nil })
				cancel()
			}
			r := <-done
			if !strings.HasPrefix(r.Stdout, "a\n") || r.TimedOut != timeout || !r.Failed() || r.ExitCode != nil || r.ChildrenRemain {
				t.Errorf("%+v", r)
			}
			if pids := pidsIn(t, r.Stdout, 4); slices.ContainsFunc(pids, alive) {
				t.Errorf("some of %v survive", pids)
			}
		})
	}
}

func TestGroupDiesWithTheWorker(t *testing.T) {
	worker := exec.Command("/proc/self/exe", "worker", `trap '' TERM HUP IO; sleep 60 & echo $! $$; sleep 60`)
	out, err := worker.StdoutPipe()
	if err != nil || worker.Start() != nil {
		t.Fatal("cannot start the worker", err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	if worker.Process.Kill() != nil || worker.Wait() == nil {
		t.Fatal("the worker was not killed")
	}
	pids := pidsIn(t, line, 2)
	eventually(t, "the command's processes die", func() bool { return !slices.ContainsFunc(pids, alive) })
}

func TestEndlessOutputIsCapped(t *testing.T) {
	t.Parallel()
	r := tooltest.Run[Result](t, tooltest.NewCall(t), runCommand, `{"argv":["yes"],"timeout":1}`)
	if !r.TimedOut || r.StdoutDropped == 0 || len(r.Stdout) > MaxOutput+100 {
		t.Errorf("timed out %v, kept %d, dropped %d", r.TimedOut, len(r.Stdout), r.StdoutDropped)
	}
	r = shell(t, "seq 1000000 >&2")
	line := droppedLine(r.StderrDropped)
	if !strings.HasPrefix(r.Stderr, "1\n2\n") || !strings.HasSuffix(r.Stderr, "\n1000000\n") || !strings.Contains(r.Stderr, "\n"+line) ||
		int64(len(r.Stderr)-len(line))+r.StderrDropped != 6888896 {
		t.Errorf("kept %d, dropped %d", len(r.Stderr), r.StderrDropped)
	}
}

func TestConcurrentCommandsKeepApartAndLeakNothing(t *testing.T) {
	descriptors := func() int { entries, _ := os.ReadDir("/proc/self/fd"); return len(entries) }
	call := tooltest.NewCall(t)
	before := descriptors()
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() {
			r, err := Run(t.Context(), call, []string{"cat"}, Options{Stdin: strconv.Itoa(i)})
			if err != nil || r.Stdout != strconv.Itoa(i) || r.Failed() || r.ChildrenRemain {
				t.Errorf("%d: %+v, %v", i, r, err)
			}
		})
	}
	wg.Wait()
	if after := descriptors(); after > before {
		t.Errorf("%d descriptors before, %d after", before, after)
	}
}

func BenchmarkSpawn(b *testing.B) {
	b.Run("Run", func(b *testing.B) {
		call := tooltest.NewCall(b)
		for b.Loop() {
			if _, err := Run(b.Context(), call, []string{"true"}, Options{}); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("os/exec", func(b *testing.B) {
		for b.Loop() {
			if _, err := exec.CommandContext(b.Context(), "/bin/true").Output(); err != nil {
				b.Fatal(err)
			}
		}
	})
}
