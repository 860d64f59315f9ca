package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/demo"
	"fleetmcp/fleet/merge"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/command"
)

const shellGrant = `
[grants.shell]
hosts = "all"
tools = ["execute_shell", "write_file", "@read"]
paths = ["/"]
commands = [["**"]]
max_hosts = 3
`

// A ledger is a file to which a step adds the name of the node that runs it.
type ledger struct {
	f    *harness.Fleet
	path string
}

func newLedger(t *testing.T, f *harness.Fleet) ledger {
	return ledger{f, filepath.Join(harness.TempDir(t), "ledger")}
}

// step goes on with the given script, in which $node is the node's name.
func (l ledger) step(then string) harness.Args {
	script := []byte("case $(cut -d' ' -f4 /proc/$PPID/stat) in ")
	for _, node := range l.f.Nodes {
		script = fmt.Appendf(script, "%d) node=%s;; ", node.PID(), node.Name)
	}
	return harness.Args{"command": fmt.Sprintf("%s esac; echo $node >> %s; %s", script, l.path, then)}
}

func (l ledger) entries() []string {
	text, _ := os.ReadFile(l.path)
	return strings.Fields(string(text))
}

func rollout(step harness.Args, more harness.Args) harness.Args {
	args := harness.Args{"host": "all", "tool": "execute_shell", "arguments": step}
	maps.Copy(args, more)
	return args
}

func TestRollouts(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 6, Policy: shellGrant})
	run := func(t *testing.T, args harness.Args) harness.Job {
		t.Helper()
		return harness.AwaitJob(t, f.Client, harness.Call[builtin.Started](t, f.Client, "start_rollout", args).JobID)
	}

	t.Run("a healthy one completes in order", func(t *testing.T) {
		l := newLedger(t, f)
		job := run(t, rollout(l.step("echo hello"), harness.Args{"batch": 1}))
		if want := strings.Fields("node-1 node-2 node-3 node-4 node-5 node-6"); job.State != "succeeded" || !slices.Equal(l.entries(), want) || !strings.Contains(job.Output, "hello") {
			t.Errorf("%v ran: %+v", l.entries(), job)
		}
	})
	t.Run("past max_failures the rest are skipped", func(t *testing.T) {
		l := newLedger(t, f)
		job := run(t, rollout(l.step("[ $node = node-2 ]"), harness.Args{"batch": 2, "max_failures": 1}))
		if job.State != "failed" || job.Progress.Counts != (merge.Counts{Selected: 6, OK: 1, Failed: 2, Skipped: 3}) || job.Progress.Skipped != "node-[4-6]" || len(l.entries()) != 3 {
			t.Errorf("%v ran: %+v", l.entries(), job)
		}
	})
	t.Run("a check stops it", func(t *testing.T) {
		l := newLedger(t, f)
		check := harness.Args{"tool": "read_file", "arguments": harness.Args{"path": l.path}, "where": "content!~node-2"}
		job := run(t, rollout(l.step(""), harness.Args{"batch": 1, "settle": "0s", "check": check}))
		if job.Progress.OK != "node-1" || job.Progress.Errors[0].Code != "unhealthy" || len(l.entries()) != 2 {
			t.Errorf("%v ran: %+v", l.entries(), job)
		}
	})
	t.Run("a healthy host keeps an edit that would undo itself", func(t *testing.T) {
		path := filepath.Join(harness.TempDir(t), "conf")
		job := run(t, harness.Args{"host": "node-1", "tool": "write_file", "arguments": harness.Args{"path": path, "content": "new", "revert_after": "1m"}})
		confirmed := slices.ContainsFunc(harness.Audit(t, f.Nodes[0]), func(l audit.Line) bool { return l.Tool == "confirm_change" && l.Status == "ok" })
		if job.State != "succeeded" || !confirmed {
			t.Errorf("confirmed is %v: %+v", confirmed, job)
		}
	})
	t.Run("what is refused or only planned runs nothing", func(t *testing.T) {
		l := newLedger(t, f)
		direct := l.step("")
		direct["host"] = "all"
		harness.Fails(t, f.Client, "too_many_hosts", "execute_shell", direct)
		for code, more := range map[string]harness.Args{
			"too_many_hosts":    {"canary": 4},
			"invalid_arguments": {"arguments": direct},
			"not_granted":       {"tool": "run_command", "arguments": harness.Args{"argv": []string{"true"}}},
			"invalid_tool":      {"tool": "get_system", "arguments": harness.Args{}},
			"invalid_check":     {"check": harness.Args{"tool": "execute_shell", "arguments": l.step("")}},
			"unknown_host":      {"host": "node-1,nod-2"},
		} {
			harness.Fails(t, f.Client, code, "start_rollout", rollout(l.step(""), more))
		}
		harness.Fails(t, f.Client, "invalid_arguments", "start_rollout", rollout(harness.Args{"command": "true", "background": " true"}, nil))
		harness.Fails(t, f.Client, "invalid_settle", "start_rollout", harness.Args{
			"host": "all", "tool": "write_file", "arguments": harness.Args{"path": l.path, "content": "x", "revert_after": 5}, "settle": "1m",
		})
		for want, check := range map[string]harness.Args{
			"whatever it finds": {"tool": "list_processes", "arguments": harness.Args{"where": "name=nginx"}},
			`no member "were"`:  {"tool": "get_system", "were": "x=1"},
		} {
			if failure := harness.Fails(t, f.Client, "invalid_check", "start_rollout", rollout(l.step(""), harness.Args{"check": check})); !strings.Contains(failure.Message, want) {
				t.Errorf("%v: %s", check, failure.Message)
			}
		}
		for want, check := range map[string]harness.Args{
			"active_state=active":  {"tool": "get_service", "arguments": harness.Args{"unit": "nginx"}},
			"status.state=running": {"tool": "inspect_docker", "arguments": harness.Args{"name": "web"}},
		} {
			if plan := harness.Call[builtin.Started](t, f.Client, "start_rollout", rollout(l.step(""), harness.Args{"check": check, "dry_run": true})); !strings.HasSuffix(plan.Check, want) {
				t.Errorf("%v: %s", check, plan.Check)
			}
		}
		plan := harness.Call[builtin.Started](t, f.Client, "start_rollout", rollout(l.step(""), harness.Args{"batch": 3, "dry_run": true}))
		if !slices.Equal(plan.Batches, []string{"node-1", "node-[2-4]", "node-[5-6]"}) || plan.JobID != "" || len(l.entries()) > 0 {
			t.Errorf("%v ran: %+v", l.entries(), plan)
		}
	})
	t.Run("cancel starts no more", func(t *testing.T) {
		l := newLedger(t, f)
		id := harness.Call[builtin.Started](t, f.Client, "start_rollout", rollout(l.step(""), harness.Args{"settle": "1h"})).JobID
		harness.Eventually(t, "the canary has run", func() bool { return len(l.entries()) == 1 })
		harness.Succeeds(t, f.Fleetctl(t, "cancel", "job", id))
		if job := harness.AwaitJob(t, f.Client, id); job.State != "cancelled" || job.Progress.Counts.Skipped != 5 || len(l.entries()) != 1 {
			t.Errorf("%v ran: %+v", l.entries(), job)
		}
	})
	t.Run("fleetctl follows it", func(t *testing.T) {
		out := harness.Run(t, f.Fleetctl(t, "tool", "execute_shell", "-H", "all", "--batch", "3", "--command", "echo hello"))
		if out.Code != 0 || !strings.Contains(out.Stderr, "batch 3 of 3: node-[5-6]") || strings.Count(out.Stdout, "hello") != 3 {
			t.Errorf("%+v", out)
		}
		harness.Refuses(t, f.Fleetctl(t, "tool", "execute_shell", "-H", "all", "--batch", "3", "--command", "exit 3"), "exit code 3")
	})
	t.Run("grants are checked at each step, and an unreachable host is a failure", func(t *testing.T) {
		l := newLedger(t, f)
		f.Nodes[1].Stop(syscall.SIGKILL)
		awaitState(t, f.Client, "node-2", builtin.Down)
		id := harness.Call[builtin.Started](t, f.Client, "start_rollout",
			rollout(l.step("until [ -e "+l.path+".go ]; do sleep 0.05; done"), harness.Args{"batch": 1, "max_failures": 1})).JobID
		harness.Eventually(t, "the canary runs", func() bool { return len(l.entries()) == 1 })
		harness.Edit(t, f.Gateway, "policy.toml", func(text string) string { return strings.Replace(text, `"all"`, `"role=web"`, 1) })
		harness.Call[builtin.Reloaded](t, f.Client, "reload_config", nil)
		harness.Must(t, os.WriteFile(l.path+".go", nil, 0o644))
		if job := harness.AwaitJob(t, f.Client, id); job.Progress.Counts != (merge.Counts{Selected: 6, OK: 1, Unreachable: 1, Denied: 1, Skipped: 3}) {
			t.Errorf("%v ran: %+v", l.entries(), job)
		}
	})
}

func TestRolloutOutlivesItsGateway(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 4, Policy: shellGrant})
	random, c := rand.New(rand.NewPCG(1, 2)), f.Client
	for range 4 {
		l := newLedger(t, f)
		id := harness.Call[builtin.Started](t, c, "start_rollout", rollout(l.step("sleep 0.05"), harness.Args{"batch": 2})).JobID
		for range 3 {
			time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
			f.Gateway.Stop(syscall.SIGKILL)
			harness.Must(t, f.Gateway.Start(t.Context()))
		}
		c = f.Connect(t, f.Gateway, demo.User)
		job := harness.AwaitJob(t, c, id)
		if ran := slices.Sorted(slices.Values(l.entries())); job.State != "succeeded" || !slices.Equal(ran, strings.Fields("node-1 node-2 node-3 node-4")) {
			t.Fatalf("%v ran: %+v", ran, job)
		}
	}
}

func TestStepThatTheHostHasForgottenIsUnknown(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2, Policy: shellGrant})
	l := newLedger(t, f)
	id := harness.Call[builtin.Started](t, f.Client, "start_rollout", rollout(l.step("sleep 20"), nil)).JobID
	harness.Eventually(t, "the canary runs", func() bool { return len(l.entries()) == 1 })
	f.Nodes[0].Stop(syscall.SIGKILL)
	harness.Must(t, f.Nodes[0].Start(t.Context()))
	if job := harness.AwaitJob(t, f.Client, id); job.Progress.Counts != (merge.Counts{Selected: 2, Unknown: 1, Skipped: 1}) || len(l.entries()) != 1 {
		t.Errorf("%v ran: %+v", l.entries(), job)
	}
}

func TestSecondPersonApproval(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2, Policy: shellGrant + `approval = "second-person"
[users.alice]
keys = [{{key "alice"}}]
grants = ["shell"]
approves = ["shell"]
[users.bob]
keys = [{{key "bob"}}]
grants = ["shell"]
approves = ["shell"]`})
	alice, bob, l := f.Connect(t, f.Gateway, "alice"), f.Connect(t, f.Gateway, "bob"), newLedger(t, f)
	park := func(host string) string {
		args := l.step("echo the output")
		args["host"] = host
		started := harness.Call[builtin.Started](t, alice, "execute_shell", args)
		if started.State != builtin.PendingApproval {
			t.Fatalf("%+v", started)
		}
		return started.JobID
	}
	as := func(user string, args ...string) harness.Output {
		return harness.Run(t, f.Fleetctl(t, append(args, "-i", f.Key(t, user))...))
	}
	refused := func(user, id, code string) {
		t.Helper()
		if out := as(user, "approve", id); out.Code == 0 || !strings.Contains(out.Stderr, code) {
			t.Fatalf("%s approves %s: %+v", user, id, out)
		}
	}

	id := park("all")
	harness.Fails(t, f.Connect(t, f.Nodes[0], "alice"), "approval_required", "execute_shell", l.step(""))
	refused("alice", id, "own_call")
	refused(demo.User, id, "job_not_found")
	harness.Fails(t, bob, "job_not_found", "list_jobs", harness.Args{"job_id": id})
	harness.Fails(t, bob, "job_not_found", "cancel_job", harness.Args{"job_id": id})
	if jobs := harness.Call[command.JobList](t, bob, "list_jobs", nil).Jobs; len(jobs) > 0 || len(l.entries()) > 0 {
		t.Fatalf("bob sees %+v, and %v ran", jobs, l.entries())
	}

	// It waits across a restart, with the hosts that it was asked for.
	f.Gateway.Stop(syscall.SIGKILL)
	harness.Must(t, f.Gateway.Start(t.Context()))
	alice = f.Connect(t, f.Gateway, "alice")
	if seen := as("bob", "approvals").Stdout; !strings.Contains(seen, id+": alice asks to run execute_shell on node-[1-2]") || !strings.Contains(seen, "echo the output") {
		t.Fatalf("bob sees: %s", seen)
	}
	as("bob", "approve", id)
	if job := harness.AwaitJob(t, alice, id); job.State != "succeeded" || !strings.Contains(job.Output, "the output") {
		t.Fatalf("%+v", job)
	}
	refused("bob", id, "not_pending")

	rejected, withdrawn := park("node-1"), park("node-1")
	as("bob", "reject", rejected)
	harness.Call[command.Job](t, alice, "cancel_job", harness.Args{"job_id": withdrawn})
	harness.Edit(t, f.Gateway, "gateway.toml", func(text string) string { return "approval_ttl = '1ms'\n" + text })
	harness.Call[builtin.Reloaded](t, f.Connect(t, f.Gateway, demo.User), "reload_config", nil)
	expired := harness.Call[builtin.Started](t, alice, "start_rollout", rollout(l.step(""), nil)).JobID
	for id, state := range map[string]string{rejected: "rejected", withdrawn: "cancelled", expired: "expired"} {
		if job := harness.AwaitJob(t, alice, id); job.State != state {
			t.Errorf("%s is %s", state, job.State)
		}
		refused("bob", id, "not_pending")
	}
	if len(l.entries()) != 2 {
		t.Errorf("%v ran", l.entries())
	}
	var recorded []string
	for _, line := range harness.Audit(t, f.Gateway) {
		recorded = append(recorded, strings.Join(strings.Fields(line.User+" "+line.Tool+" "+line.Code), " "))
	}
	for _, want := range []string{"alice approve own_call", "demo approve job_not_found", "bob approve", "bob approve not_pending", "bob reject", "alice withdraw", "expire"} {
		if !slices.Contains(recorded, want) {
			t.Errorf("the audit log lacks %q", want)
		}
	}
}

func TestBackgroundCommandOutlivesTheDaemonsAndIsItsCallers(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2, Policy: shellGrant + "[users.bob]\nkeys = [{{key \"bob\"}}]\ngrants = ['shell']"})
	gate := filepath.Join(harness.TempDir(t), "gate")
	id := harness.Call[command.Result](t, f.Client, "execute_shell", harness.Args{
		"host": "node-2", "background": true, "timeout": 60, "command": "until [ -e " + gate + " ]; do sleep 0.05; done; echo through",
	}).JobID
	for _, d := range []*demo.Daemon{f.Gateway, f.Nodes[1]} {
		d.Stop(syscall.SIGKILL)
		harness.Must(t, d.Start(t.Context()))
	}
	c, bob := f.Connect(t, f.Gateway, demo.User), f.Connect(t, f.Gateway, "bob")
	awaitState(t, c, "node-2", builtin.Up)
	harness.Fails(t, bob, "job_not_found", "list_jobs", harness.Args{"job_id": id})
	harness.Fails(t, bob, "job_not_found", "cancel_job", harness.Args{"job_id": id, "host": "node-2"})
	if jobs := harness.Call[command.JobList](t, c, "list_jobs", nil).Jobs; len(jobs) != 1 || jobs[0].Host != "node-2" || jobs[0].State != "running" {
		t.Fatalf("%+v", jobs)
	}
	harness.Must(t, os.WriteFile(gate, nil, 0o644))
	if job := harness.AwaitJob(t, c, id); job.State != "succeeded" || job.Output != "through\n" {
		t.Errorf("%+v", job)
	}
}
