package command

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// background starts a job, which is cancelled when the test ends.
func background(t *testing.T, call *tool.Call, a args) string {
	t.Helper()
	call.ID, a["background"] = rand.Text(), true
	r := tooltest.Run[Result](t, call, executeShell, a.String())
	if r.JobID != JobPrefix+call.ID || r.Failed() {
		t.Fatalf("%+v", r)
	}
	owner := *call
	t.Cleanup(func() { _, _ = stopJob(context.Background(), &owner, CancelJobArgs{JobID(r.JobID)}) })
	return r.JobID
}

func job(t *testing.T, call *tool.Call, a args) Job {
	t.Helper()
	return tooltest.Run[JobList](t, call, listJobs, a.String()).Jobs[0]
}

// printed waits until the running job has printed n lines.
func printed(t *testing.T, call *tool.Call, id string, n int) (j Job) {
	t.Helper()
	eventually(t, "the job prints", func() bool {
		j = job(t, call, args{"job_id": id})
		return strings.Count(j.Output, "\n") >= n
	})
	return j
}

func TestJobRecordsHowItEnded(t *testing.T) {
	t.Parallel()
	call := tooltest.NewCall(t)
	for script, want := range map[string]string{
		"cat; echo err >&2; ls /proc/self/fd": "succeeded 0 in\nerr\n0\n1\n2\n3\n",
		"echo a; exit 3":                      "failed 3 a\n",
		"printf a; exec sleep 60":             "timed_out none a",
	} {
		a := args{"command": script, "stdin": "in\n"}
		if strings.Contains(script, "sleep") {
			a["timeout"] = 1
		}
		j := job(t, call, args{"job_id": background(t, call, a), "wait": 30})
		if got := j.State + " " + code(j.ExitCode) + " " + j.Output; got != want || j.Ended.IsZero() || j.NextCursor != "" {
			t.Errorf("%s: got %q, want %q (%+v)", script, got, want, j)
		}
	}
	if list := tooltest.Run[JobList](t, call, listJobs, `{"where":"state!=succeeded"}`); list.Total != 2 {
		t.Errorf("%+v", list)
	}
}

func TestCancelJobEndsEveryProcess(t *testing.T) {
	t.Parallel()
	call := tooltest.NewCall(t)
	id := background(t, call, args{"command": stubborn, "cwd": t.TempDir()})
	pids := pidsIn(t, printed(t, call, id, 4).Output, 4)
	for range 2 {
		if j := tooltest.Run[Job](t, call, cancelJob, args{"job_id": id}.String()); j.State != JobCancelled || slices.ContainsFunc(pids, alive) {
			t.Errorf("%+v", j)
		}
	}
}

func TestJobsBelongToTheirCaller(t *testing.T) {
	alice := tooltest.NewCall(t)
	id := background(t, alice, args{"command": "exec sleep 60"})
	bob := *alice
	bob.Caller = "bob"
	if list := tooltest.Run[JobList](t, &bob, listJobs, `{}`); list.Total != 0 {
		t.Errorf("%+v", list)
	}
	tooltest.Fail(t, &bob, listJobs, args{"job_id": id}.String(), CodeJobNotFound)
	tooltest.Fail(t, &bob, cancelJob, args{"job_id": id}.String(), CodeJobNotFound)
	tooltest.Fail(t, &bob, cancelJob, args{"job_id": "x/../" + id}.String(), "invalid_job_id")
	tooltest.Fail(t, alice, listJobs, args{"job_id": id, "cursor": "-1"}.String(), "invalid_cursor")
	tooltest.Fail(t, alice, executeShell, `{"command":"true","background":true}`, "job_exists")
	if j := job(t, alice, args{"job_id": id}); j.State != JobRunning {
		t.Errorf("%+v", j)
	}
}

func TestJobWithoutItsSupervisorIsLost(t *testing.T) {
	call := tooltest.NewCall(t)
	id := background(t, call, args{"command": "sleep 60 & echo $PPID $$ $!; wait"})
	pids := pidsIn(t, printed(t, call, id, 1).Output, 3)
	if err := syscall.Kill(pids[0], syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	if j := job(t, call, args{"job_id": id, "wait": 30}); j.State != JobLost || j.ExitCode != nil || j.Output == "" {
		t.Errorf("%+v", j)
	}
	eventually(t, "the command dies", func() bool { return !slices.ContainsFunc(pids, alive) })
}

func TestRunningJobShowsNoHalfOfASecret(t *testing.T) {
	call := tooltest.NewCall(t)
	id := background(t, call, args{"command": `printf 'one\npostgres://app:SEC%s' RET; API_TOKEN=hunter2 exec sleep 60`})
	j := printed(t, call, id, 1)
	if j.Output != "one\n" || j.NextCursor != "4" || strings.Contains(j.Summary, "hunter2") {
		t.Errorf("%+v", j)
	}
	if stored, _ := os.ReadFile(storeOf(call).dir(JobID(id)).file("job.json")); strings.Contains(string(stored), "hunter2") {
		t.Errorf("stored: %s", stored)
	}
}

// pages reads all of a stream that an ended job wrote.
func pages(t *testing.T, call *tool.Call, stream string) (text string, dropped int64) {
	t.Helper()
	dir, control, err := createJob(storeOf(call), Job{JobID: JobID(rand.Text()), State: JobSucceeded})
	if err != nil {
		t.Fatal(err)
	}
	defer control.Close()
	output := &jobOutput{dir: dir}
	if _, err := output.Write([]byte(stream)); err != nil {
		t.Fatal(err)
	}
	defer output.file.Close()
	if entries, _ := os.ReadDir(string(dir)); len(entries) > 3+latestSegments {
		t.Errorf("%d files on disk", len(entries))
	}
	var all strings.Builder
	for cursor := "0"; cursor != ""; {
		j, err := readJob(t.Context(), call, ListJobsArgs{JobID: JobID(filepath.Base(string(dir))), Cursor: cursor})
		if err != nil || j.NextCursor == cursor || len(j.Output) > pageSize+100 {
			t.Fatalf("at %s: next %q, %d bytes, %v", cursor, j.NextCursor, len(j.Output), err)
		}
		all.WriteString(j.Output)
		cursor, dropped = j.NextCursor, dropped+j.Dropped
	}
	return all.String(), dropped
}

func TestJobOutputIsBoundedAndPaged(t *testing.T) {
	t.Parallel()
	call := tooltest.NewCall(t)
	for _, size := range []int{0, pageSize, segmentSize, 5 * segmentSize, 9*segmentSize + 5} {
		var b strings.Builder
		for b.Len() < size {
			fmt.Fprintf(&b, "line at %d of a job's output\n", b.Len())
		}
		stream := b.String()[:size]
		got, dropped := pages(t, call, stream)
		head, tail, cut := strings.Cut(got, droppedLine(dropped))
		if cut != (size > 5*segmentSize) || !strings.HasPrefix(stream, head) || !strings.HasSuffix(stream, tail) || len(head)+int(dropped)+len(tail) != size {
			t.Errorf("%d bytes: head %d, dropped %d, tail %d", size, len(head), dropped, len(tail))
		}
	}
	if got, _ := pages(t, call, strings.Repeat(privateKey()+strings.Repeat("a line between the keys\n", 1000), 250)); strings.Contains(got, "SECRET") {
		t.Error("a page shows part of a key")
	}
}

func TestJobsAreLimitedAndExpire(t *testing.T) {
	t.Parallel()
	call := tooltest.NewCall(t)
	store := storeOf(call)
	create := func(i int, state string) {
		_, control, err := createJob(store, Job{JobID: JobID(strconv.Itoa(i)), State: state, Started: time.Unix(int64(i), 0)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { control.Close() })
	}
	for i := range maxKeptJobs {
		create(i, JobSucceeded)
	}
	for i := range maxRunningJobs {
		create(100+i, JobRunning)
	}
	tooltest.Fail(t, call, executeShell, `{"command":"true","background":true}`, "too_many_jobs")
	tooltest.Fail(t, call, listJobs, `{"job_id":"0"}`, CodeJobNotFound)

	old := time.Now().Add(-jobLifetime - time.Minute)
	for _, id := range []JobID{"50", "100"} {
		if err := os.Chtimes(string(store.dir(id)), old, old); err != nil {
			t.Fatal(err)
		}
	}
	tooltest.Fail(t, call, listJobs, `{"job_id":"50"}`, CodeJobNotFound)
	if entries, _ := os.ReadDir(string(store)); len(entries) != maxKeptJobs-1 || job(t, call, args{"job_id": "100"}).State != JobRunning {
		t.Errorf("%d jobs on disk", len(entries))
	}
}
