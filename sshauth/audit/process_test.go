package audit

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"fleetmcp/tools/tool"
)

// jobVariable makes the test binary a process that writes a log.
const jobVariable = "AUDIT_TEST_JOB"

func runJob(job, dir string) {
	log := New(Options{Dir: dir})
	must(0, log.Commit(&Entry{Event: Start, CallID: "first"}))
	switch job {
	case "hold":
		log.Record(&Entry{Event: Call, CallID: "first"})
		fmt.Println("written")
		_, _ = io.Copy(io.Discard, os.Stdin)
	case "fill":
		// A limit on the size of files acts as a full disk does, partial write included, and needs no root.
		var usual syscall.Rlimit
		must(0, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
		must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 250, Max: usual.Max}))
		log.Record(&Entry{Event: Call, CallID: "lost", Message: strings.Repeat("x", 200)})
		log.Record(&Entry{Event: Call, CallID: "lost too"})
		fmt.Println(tool.AsError(log.Commit(&Entry{Event: Start, CallID: "refused"})).Code)
		must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
		must(0, log.Commit(&Entry{Event: Start, CallID: "later"}))
	}
	must(0, log.Close())
}

func job(t *testing.T, name, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), dir)
	cmd.Env = append(os.Environ(), jobVariable+"="+name)
	return cmd
}

func TestAFullDiskStopsChangesAndLeavesNoHalfLine(t *testing.T) {
	dir := t.TempDir()
	if out := string(must(job(t, "fill", dir).Output())); out != "audit_failed\n" {
		t.Fatalf("a change on a full disk: %q", out)
	}
	wantIntact(t, dir)
	lines := readAll(dir)
	if len(lines) != 3 || !strings.HasPrefix(lines[1].Message, "2 entries could not be written") || lines[2].CallID != "later" {
		t.Fatalf("got %s", must(os.ReadFile(filepath.Join(dir, "audit.log"))))
	}
}

func TestProcessesWriteAChainEach(t *testing.T) {
	const processes = 3
	dir := t.TempDir()
	var cmds []*exec.Cmd
	var outputs []io.Reader
	for range processes {
		cmd := job(t, "hold", dir)
		defer must(cmd.StdinPipe()).Close()
		outputs = append(outputs, must(cmd.StdoutPipe()))
		must(0, cmd.Start())
		cmds = append(cmds, cmd)
	}
	for _, out := range outputs {
		must(bufio.NewReader(out).ReadString('\n'))
	}
	for _, cmd := range cmds {
		must(0, cmd.Process.Kill())
		_ = cmd.Wait()
	}
	write(t, Options{Dir: dir}, 1) // takes a dead process's chain over
	wantIntact(t, dir)
	if chains, lines := len(must(Verify(dir, ""))), len(readAll(dir)); chains != processes || lines != 2*processes+1 {
		t.Errorf("%d chains and %d lines", chains, lines)
	}
}

func TestFilesBelongToTheFoldersOwner(t *testing.T) {
	dir, uid := t.TempDir(), os.Geteuid()
	if uid == 0 {
		uid = 65534
		must(0, os.Chown(dir, uid, uid))
	}
	dir = filepath.Join(dir, "audit")
	write(t, Options{Dir: dir, FileSize: 300}, 5)
	for _, entry := range must(os.ReadDir(dir)) {
		if info := must(entry.Info()); int(info.Sys().(*syscall.Stat_t).Uid) != uid || info.Mode() != 0o600 {
			t.Errorf("%s has mode %v and %+v", entry.Name(), info.Mode(), info.Sys())
		}
	}
}

func TestALinkLeadsNoWriterOutOfTheFolder(t *testing.T) {
	for _, name := range []string{"audit.log", "audit.head", "audit.lock"} {
		dir, outside := t.TempDir(), filepath.Join(t.TempDir(), "outside")
		must(0, os.Symlink(outside, filepath.Join(dir, name)))
		log := New(Options{Dir: dir})
		err := log.Commit(&Entry{Event: Start})
		if _, missing := os.Stat(outside); err == nil || missing == nil {
			t.Errorf("%s: Commit gave %v, and the target %v", name, err, missing)
		}
		must(0, log.Close())
	}
}
