//go:build hosts

package hosts

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/builtin"
	"fleetmcp/tools/docker"
	"fleetmcp/tools/tool"
)

func TestDockerChanges(t *testing.T) {
	t.Parallel()
	f := startDockerFleet(t, 1, testfleet.Grants{
		"db":       "tools = ['manage_container', 'prune_docker']\nrun_as = ['deploy']\ncontainers = ['db']\nprune = ['containers']",
		"unlisted": "tools = ['@all']\nrun_as = ['deploy']",
	})
	f.h.Run(t, `box app -u app -w /etc 'exec sleep 1000'; box db-old 'exec sleep 1000'`)
	t.Run("a rollout checks a container as the account that changed it", func(t *testing.T) {
		// The admin's first grant reads as an account that cannot reach the engine.
		id := testfleet.Run[builtin.Started](t, f.Admin, "start_rollout",
			`{"host":"all","tool":"manage_container","arguments":{"container":"app","action":"restart"},"settle":"0s"}`).JobID
		if job := harness.AwaitJob(t, f.Admin, id); job.State != "succeeded" {
			t.Errorf("%+v", job)
		}
	})
	t.Run("every action", f.testActions)
	t.Run("failed starts", f.testFailedStarts)
	t.Run("names", f.testNames)
	t.Run("exec", f.testExec)
	t.Run("exec ends its processes", f.testExecEnds)
	t.Run("fleetctl exec", f.testFleetctlExec)
	t.Run("prune", f.testPrune)
}

// dockerFailed returns the result of a call that ran and reports a failure.
func dockerFailed[R any](t *testing.T, f dockerFleet, name, members string, values ...any) (result R) {
	t.Helper()
	answer, err := f.Admin.Call(t.Context(), name, jsontext.Value(dockerArgs(members, values...)))
	if err != nil || !answer.IsError || answer.Decode(&result) != nil {
		t.Fatalf("%s: want a failure, got %s, %v", name, answer.JSON, err)
	}
	return result
}

const dockerAction = `"container":%q,"action":%q`

func (f dockerFleet) state(t *testing.T, name string) string {
	t.Helper()
	return f.h.Run(t, `echo $(docker container inspect -f {{.State.Status}} $1 || echo removed)`, name)
}

func (f dockerFleet) testActions(t *testing.T) {
	f.h.Run(t, `box cycle -v /srv 'exec sleep 1000'`)
	volumes, before := f.cli(t, "docker volume ls -q"), "running"
	testfleet.Fail(t, f.Admin, "manage_container", dockerArgs(dockerAction, "cycle", "remove"), "container_running")
	for step := range strings.FieldsSeq(`pause:paused pause:paused unpause:running start:running restart:running
		stop:exited stop:exited start:running kill:exited remove:removed`) {
		action, want, _ := strings.Cut(step, ":")
		const pid = `docker inspect -f {{.State.Pid}} cycle || true`
		oldPID := f.h.Run(t, pid)
		got := dockerCall[docker.ManageResult](t, f, "manage_container", dockerAction, "cycle", action)
		wantSame(t, step, []string{before, want, want}, []string{got.Before, got.State, f.state(t, "cycle")})
		if before = want; action == "restart" && f.h.Run(t, pid) == oldPID {
			t.Error("restart kept the process")
		}
	}
	wantSame(t, "volumes after remove", volumes, f.cli(t, "docker volume ls -q"))
}

func (f dockerFleet) testFailedStarts(t *testing.T) {
	for _, policy := range []string{"no", "always"} {
		f.h.Run(t, `docker create --name dies-$1 --restart $1 --network none box sh -c 'echo bad config >&2; exit 7'`, policy)
		got := dockerFailed[docker.ManageResult](t, f, "manage_container", dockerAction, "dies-"+policy, "start")
		if got.Problem == "" || !strings.HasPrefix(got.LastLines, "bad config\n") {
			t.Errorf("--restart %s: %+v", policy, got)
		}
	}
	f.h.Run(t, `docker create --rm --name vanishes --network none box sh -c 'exit 7'`)
	if got := dockerFailed[docker.ManageResult](t, f, "manage_container", dockerAction, "vanishes", "start"); got.Problem == "" {
		t.Errorf("--rm: %+v", got)
	}
	f.h.Run(t, `docker rm -f dies-always; docker create --name typo --network none box absent`)
	if err := testfleet.Fail(t, f.Admin, "manage_container", dockerArgs(dockerAction, "typo", "start"), "docker_error"); !strings.Contains(err.Message, "absent") {
		t.Errorf("%q does not name the program", err.Message)
	}
	testfleet.Fail(t, f.Admin, "exec_container", dockerArgs(`"container":"typo","argv":["id"]`), "container_not_running")
}

func (f dockerFleet) testNames(t *testing.T) {
	db := f.As(t, "db")
	testfleet.Fail(t, db, "manage_container", dockerArgs(dockerAction, "db", "stop"), "container_not_found")
	id := f.h.Run(t, `box db 'exec sleep 1000'`)
	testfleet.Fail(t, db, "manage_container", dockerArgs(dockerAction, "db-old", "stop"), tool.CodeOutsideLimit)
	testfleet.Fail(t, f.As(t, "unlisted"), "manage_container", dockerArgs(dockerAction, "db", "stop"), tool.CodeOutsideLimit)

	// A container that is named like the start of db's id is not db.
	f.h.Run(t, `box $1 'exec sleep 1000'`, id[:12])
	testfleet.Fail(t, db, "manage_container", dockerArgs(dockerAction, id[:12], "stop"), tool.CodeOutsideLimit)
	dockerCall[any](t, f, "manage_container", dockerAction, id[:12], "stop")
	wantSame(t, "states", "exited running", f.state(t, id[:12])+" "+f.state(t, "db"))
	testfleet.Run[any](t, db, "manage_container", dockerArgs(dockerAction, id, "stop"))
	wantSame(t, "states", "exited running", f.state(t, "db")+" "+f.state(t, "db-old"))

	pruned := testfleet.Run[docker.PruneResult](t, db, "prune_docker", dockerArgs(`"kind":"containers"`))
	wantSame(t, "pruned under a list of containers", []string{"db"}, dockerPruned(pruned))
	testfleet.Fail(t, db, "prune_docker", dockerArgs(`"kind":"volumes"`), tool.CodeOutsideLimit)
}

const dockerShell = `"container":"app","argv":["sh","-c",%q]%s`

func (f dockerFleet) testExec(t *testing.T) {
	got := dockerCall[docker.ExecResult](t, f, "exec_container", dockerShell, "pwd; id -u >&2", `,"cwd":"/srv"`)
	wantSame(t, "streams", docker.ExecResult{Container: "app", Stdout: "/srv\n", Stderr: "1234\n", ExitCode: new(0)}, got)
	wantSame(t, "a silent exit", docker.ExecResult{Container: "app", ExitCode: new(3)}, dockerFailed[docker.ExecResult](t, f, "exec_container", dockerShell, "exit 3", ""))

	got = dockerCall[docker.ExecResult](t, f, "exec_container", dockerShell, "seq 1000000", "")
	if !strings.HasPrefix(got.Stdout, "1\n2\n") || !strings.HasSuffix(got.Stdout, "\n1000000\n") || got.StdoutDropped == 0 {
		t.Errorf("of much output %d bytes came, and %d were dropped", len(got.Stdout), got.StdoutDropped)
	}
	got = dockerCall[docker.ExecResult](t, f, "exec_container", dockerShell, "sleep 300 & echo started", "")
	wantSame(t, "with a child left", "started\n", got.Stdout)

	for _, members := range []string{`"argv":["absent"]`, `"argv":["id"],"user":"absent"`, `"argv":["id"],"cwd":"/absent"`} {
		if got := fmt.Sprint(dockerFailed[any](t, f, "exec_container", `"container":"app",%s`, members)); !strings.Contains(got, "absent") {
			t.Errorf("%s: %s does not name the cause", members, got)
		}
	}
}

func (f dockerFleet) testExecEnds(t *testing.T) {
	const stubborn, running = `trap '' TERM; echo a; setsid sleep 611 & sleep 611`, `pgrep -f 'slee[p] 611'`
	// Root can signal the processes itself, and deploy cannot.
	for _, account := range []string{"deploy", "root"} {
		args := fmt.Sprintf(`{"run_as":%q,`+dockerShell+`}`, account, stubborn, `,"timeout":3`)
		answer, err := f.Admin.Call(t.Context(), "exec_container", jsontext.Value(args))
		var got docker.ExecResult
		if err != nil || answer.Decode(&got) != nil || !answer.IsError || !got.TimedOut || got.StillRunning || got.Stdout != "a\n" {
			t.Errorf("as %s: %s, %v", account, answer.JSON, err)
		}
		f.h.Run(t, "! "+running)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		_, _ = f.Admin.Call(ctx, "exec_container", jsontext.Value(dockerArgs(dockerShell, stubborn, `,"timeout":600`)))
	}()
	f.h.Await(t, `[ $(pgrep -xf 'sleep 611' | wc -l) = 2 ]`)
	cancel()
	f.h.Await(t, "! "+running)

	f.h.Run(t, `box bare 'rm /bin/sh; exec sleep 1000'`)
	f.h.Await(t, `docker top bare | grep -v 'rm ' | grep sleep`)
	got := dockerFailed[docker.ExecResult](t, f, "exec_container", `"container":"bare","argv":["sleep","612"],"timeout":1`)
	if !got.StillRunning || !strings.Contains(got.Note, "still runs") {
		t.Errorf("without a shell to end it: %+v", got)
	}
	f.h.Run(t, `pgrep -xf 'sleep 612'`)
}

func (f dockerFleet) testFleetctlExec(t *testing.T) {
	run := func(flags string, argv ...string) (string, error) {
		out, err := f.Fleetctl("admin", append(strings.Fields("exec docker app -H host-1 --run-as deploy "+flags+" --"), argv...)...).Output()
		return string(out) + ".", err
	}
	for _, flags := range []string{"", "--user root"} {
		for _, argv := range [][]string{{"ls", "-l"}, {"id", "-u"}, {"printf", `[%s]\n`, "--user", "x", "-H", "--", "a b", "", "$(id)", "--help"}} {
			got, err := run(flags, argv...)
			if err != nil {
				t.Errorf("%s %q: %v", flags, argv, err)
			}
			wantSame(t, fmt.Sprint(flags, argv), f.h.Run(t, `docker exec `+flags+` app "$@"; echo .`, argv...), got)
		}
	}
	_, err := run("", "sh", "-c", "exit 42")
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 42 {
		t.Errorf("exit 42 gave %v", err)
	}
}
