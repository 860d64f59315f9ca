package process

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

const secret = "c0rrect-h0rse-battery"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A child is a shell that repeats each line that it is given.
type child struct {
	*exec.Cmd
	pid     int
	answers func() bool
}

// start runs a child under the given name, once it has run the script.
func start(t *testing.T, name, script string, args ...string) child {
	t.Helper()
	dir := t.TempDir()
	check(t, os.Symlink("/bin/sh", filepath.Join(dir, name)))
	cmd := exec.Command(filepath.Join(dir, name), append([]string{"-c", script + "\nwhile read l; do echo $l; done"}, args...)...)
	cmd.Dir, cmd.Env = dir, []string{"PLAIN=1", "DB_PASSWORD=" + secret}
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	lines := bufio.NewScanner(out)
	c := child{cmd, cmd.Process.Pid, func() bool { fmt.Fprintln(in, "here"); return lines.Scan() }}
	if !c.answers() {
		t.Fatal("the child did not start")
	}
	return c
}

func listed(t *testing.T, args string, values ...any) []Process {
	t.Helper()
	return tooltest.Run[List](t, tooltest.NewCall(t), listProcesses, fmt.Sprintf(args, values...)).Processes
}

func TestListShowsAChild(t *testing.T) {
	began := time.Now()
	c := start(t, "a) Z (\n\xff", "", "zero", "--password", secret, strings.Repeat("x", 1000))
	p := listed(t, `{"pid":%d}`, c.pid)[0]
	if p.Name != "a) Z (\n\\xff" || p.PPID != os.Getpid() || p.Threads != 1 || p.RSS == 0 || p.StartedAt.Before(began.Add(-5*time.Second)) || p.StartedAt.After(time.Now()) {
		t.Errorf("%+v", p)
	}
	if !strings.Contains(p.Command, "--password "+redact.PlaceholderPrefix) || !strings.HasSuffix(p.Command, "x…") {
		t.Errorf("command %q", p.Command)
	}
	for filter, want := range map[string]int{
		`"name":"a)*"`: 1, `"name":"a"`: 0, fmt.Sprintf(`"user":%q`, p.User): 1, fmt.Sprintf(`"user":%d`, os.Geteuid()): 1, `"user":"no-one"`: 0,
		`"where":"command~--password"`: 1, `"where":"command~h0rse"`: 0,
	} {
		if got := listed(t, `{"pid":%d,%s}`, c.pid, filter); len(got) != want {
			t.Errorf("%s: %+v", filter, got)
		}
	}
	if got := listed(t, `{"where":"ppid=%d"}`, os.Getpid()); len(got) != 1 || got[0].PID != c.pid {
		t.Errorf("among all processes: %+v", got)
	}
	tooltest.Fail(t, tooltest.NewCall(t), listProcesses, `{"name":"a["}`, "invalid_name")
}

func TestNameThatTheKernelCutIsFound(t *testing.T) {
	c := start(t, "a-rather-long-program-name", "")
	for name, want := range map[string]int{"a-rather-long-program-name": 1, "a-rather-long-p": 1, "a-rather-long-program-other": 0} {
		if got := listed(t, `{"pid":%d,"name":%q}`, c.pid, name); len(got) != want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestIntervalMeasuresOnlyThePresent(t *testing.T) {
	c := start(t, "was-busy", "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done")
	if ever, now := listed(t, `{"pid":%d}`, c.pid)[0], listed(t, `{"pid":%d,"interval_ms":200}`, c.pid)[0]; ever.CPUPercent == 0 || now.CPUPercent > 5 {
		t.Errorf("over its life %v%%, and now %v%%", ever.CPUPercent, now.CPUPercent)
	}
}

func TestGetShowsEachView(t *testing.T) {
	c := start(t, "subject", "ulimit -S -n 77; exec 7>'odd\n\xff'", "zero", "--password="+secret)
	get := func(more string) Details {
		return tooltest.Run[Details](t, tooltest.NewCall(t), getProcess, fmt.Sprintf(`{"pid":%d%s}`, c.pid, more))
	}
	d := get("")
	if d.Unknown != nil || d.Environ != nil || d.Status.Name != "subject" || string(d.Status.Cwd) != c.Dir || d.Status.PeakRSS == nil {
		t.Errorf("%+v %+v", d, d.Status)
	}
	if len(d.Cmdline) != 5 || !strings.HasPrefix(d.Cmdline[4], "--password="+redact.PlaceholderPrefix) {
		t.Errorf("%q", d.Cmdline)
	}
	if !slices.ContainsFunc(d.Limits, func(l Limit) bool { return l.Name == "open_files" && l.Soft == "77" }) {
		t.Errorf("%v", d.Limits)
	}
	if !slices.Contains(d.OpenFiles.Files, OpenFile{7, tool.Path(c.Dir + "/odd\n\xff")}) {
		t.Errorf("%+v", d.OpenFiles)
	}
	if d := get(`,"views":["environ"]`); d.Status != nil || d.Environ["PLAIN"] != "1" || !redact.HasPlaceholder(d.Environ["DB_PASSWORD"]) {
		t.Errorf("%+v", d)
	}
}

func TestManyOpenFilesAreCutAndCounted(t *testing.T) {
	for range maxOpenFiles + 1 {
		f, err := os.Open(os.DevNull)
		check(t, err)
		defer f.Close()
	}
	got := tooltest.Run[Details](t, tooltest.NewCall(t), getProcess, fmt.Sprintf(`{"pid":%d,"views":"open_files"}`, os.Getpid())).OpenFiles
	if !got.Truncated || got.Total <= maxOpenFiles || len(got.Files) != maxOpenFiles {
		t.Errorf("%d of %d, truncated %v", len(got.Files), got.Total, got.Truncated)
	}
}

func TestThreadIsNoProcess(t *testing.T) {
	threads, err := os.ReadDir("/proc/self/task")
	check(t, err)
	thread := slices.DeleteFunc(threads, func(e os.DirEntry) bool { return e.Name() == strconv.Itoa(os.Getpid()) })[0].Name()
	tooltest.Fail(t, tooltest.NewCall(t), getProcess, `{"pid":`+thread+`}`, "process_not_found")
	if got := listed(t, `{"pid":%s}`, thread); len(got) != 0 {
		t.Errorf("%+v", got)
	}
}

func TestSignalSaysWhetherTheProcessEnded(t *testing.T) {
	c, call := start(t, "stubborn", "trap '' TERM HUP"), tooltest.NewCall(t)
	send := func(signal string) Signalled {
		return tooltest.Run[Signalled](t, call, signalProcess, fmt.Sprintf(`{"pid":%d,"signal":%s}`, c.pid, signal))
	}
	if got := send(`"sighup"`); got.Signal != "HUP" || got.Ended != nil {
		t.Errorf("%+v", got)
	}
	if got := send("null"); got.Signal != "TERM" || *got.Ended || !c.answers() {
		t.Errorf("%+v", got)
	}
	if got := send("9"); got.Signal != "KILL" || got.Name != "stubborn" || !*got.Ended {
		t.Errorf("%+v", got)
	}
	pid := fmt.Sprintf(`{"pid":%d}`, c.pid)
	if d := tooltest.Run[Details](t, call, getProcess, pid); d.Status.State != "zombie" {
		t.Errorf("%+v", d.Status)
	}
	_ = c.Wait() // it was killed
	tooltest.Fail(t, call, getProcess, pid, "process_not_found")
}

func TestHandleOfAnEndedProcessSignalsNothing(t *testing.T) {
	c := start(t, "brief", "")
	h, err := hold(t.Context(), tooltest.NewCall(t), c.pid)
	check(t, err)
	defer h.close()
	_, _ = c.Process.Kill(), c.Wait()
	if err := h.send(0); !isGone(err) {
		t.Errorf("got %v", err)
	}
}

func TestRefusedSignalIsNotSent(t *testing.T) {
	c := start(t, "spared", "")
	kill := fmt.Sprintf(`{"pid":%d,"signal":"KILL"}`, c.pid)

	agent := tooltest.NewCall(t)
	agent.Settings.AgentPID = c.pid
	tooltest.Fail(t, agent, signalProcess, kill, "protected_process")
	tooltest.Fail(t, tooltest.NewCall(t), signalProcess, fmt.Sprintf(`{"pid":%d,"signal":"CONT"}`, os.Getpid()), "protected_process")

	limited := tooltest.NewCall(t, tool.Limit{Units: []string{"other.service"}, Containers: []string{"other"}})
	limited.Privileged, limited.Settings.DockerSocket = true, filepath.Join(t.TempDir(), "none")
	tooltest.Fail(t, limited, signalProcess, kill, tool.CodeOutsideLimit)
	tooltest.Fail(t, limited, getProcess, fmt.Sprintf(`{"pid":%d}`, c.pid), tool.CodeOutsideLimit)

	for _, signal := range []string{"0", "10", "--help", "KILL; x", ""} {
		tooltest.Fail(t, tooltest.NewCall(t), signalProcess, fmt.Sprintf(`{"pid":%d,"signal":%q}`, c.pid, signal), "invalid_signal")
	}
	for _, group := range []string{`{"pid":0}`, `{"pid":-1}`} { // kill(2) takes these for many processes
		if _, err := signalProcess.Decode([]byte(group)); err == nil {
			t.Errorf("%s is accepted", group)
		}
	}
	if !c.answers() {
		t.Error("the process was signalled")
	}
}
