package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/tool"
)

// rolloutFlags turn a changing command into a rollout. They are start_rollout's own arguments.
type rolloutFlags struct{ args arguments }

// rolloutArguments are named here, since a tool's flag of the same name serves the rollout too.
func rolloutArguments() []string {
	return []string{"batch", "canary", "max_failures", "settle", "check", "dry_run"}
}

func (r *rolloutFlags) add(cmd *cobra.Command) {
	r.args = arguments{}
	for _, name := range rolloutArguments() {
		if f := builtin.StartRollout.Describe().Args.Find(name); cmd.Flags().Lookup(name) == nil {
			usage := "with --batch: " + meaning(f)
			if name == "batch" {
				usage = "roll out: a canary first, then this many hosts at a time, with a health check after each batch"
			}
			if flag := cmd.Flags().VarPF(argumentFlag{f, r.args}, name, "", usage); f.Type == tool.Boolean {
				flag.NoOptDefVal = "true"
			}
		}
	}
}

// wrap returns the arguments of start_rollout for a call, or nil if it is no rollout.
func (r *rolloutFlags) wrap(call request) (arguments, error) {
	if r.args["batch"] == nil {
		for name := range r.args {
			return nil, wrongCall("--%s is for a rollout: add --batch", flagName(name))
		}
		return nil, nil
	}
	for _, name := range append(rolloutArguments(), hostArgument) {
		if value := call.args[name]; value != nil {
			r.args[name] = value
			delete(call.args, name)
		}
	}
	r.args["tool"], r.args["arguments"] = call.tool.Name, call.args
	return r.args, nil
}

// rollOut starts a rollout, and follows it to its end.
func (a *app) rollOut(ctx context.Context, rolled *tool.Description, args arguments) error {
	r := request{tool: builtin.StartRollout.Describe(), args: args}
	reply, err := a.call(ctx, r)
	if err != nil {
		return a.failure(err)
	}
	var started builtin.Started
	if err := json.Unmarshal(reply.json, &started); err != nil || started.State != "running" {
		return a.show(r, reply)
	}
	a.Err.Say(console.Dim, "%s: healthy after %s means that %s", started.JobID, started.Settle, started.Check)
	if err = a.follow(ctx, rolled, started.JobID); err != nil && !errors.Is(err, exitFailure) {
		a.Err.Say(console.Yellow, "the rollout goes on: see `fleetctl get jobs %s`, or stop it with `fleetctl cancel job %[1]s`", started.JobID)
	}
	return err
}

func (a *app) follow(ctx context.Context, rolled *tool.Description, id string) error {
	var job struct {
		State      string           `json:"state"`
		Note       string           `json:"note"`
		Output     string           `json:"output"`
		NextCursor string           `json:"next_cursor"`
		Progress   builtin.Progress `json:"progress"`
	}
	var whole jsontext.Value
	for cursor, partial := "0", ""; cursor != ""; cursor = job.NextCursor {
		reply, err := a.callNamed(ctx, "list_jobs", arguments{"job_id": id, "wait": 1, "cursor": cursor})
		if err != nil {
			return err
		}
		var list struct {
			Jobs [1]jsontext.Value `json:"jobs"`
		}
		job.Output, job.NextCursor, job.Progress = "", "", builtin.Progress{}
		if err := json.Unmarshal(reply.json, &list); err != nil {
			return err
		}
		if whole = list.Jobs[0]; json.Unmarshal(whole, &job) != nil {
			return fmt.Errorf("cannot understand the job %s", id)
		}
		partial = a.showSteps(rolled, partial+job.Output)
	}

	var err error
	if p := a.printer(); a.format.ForPrograms() {
		err = p.Value(whole, nil)
	} else {
		p.Failures(&merge.Answer{Counts: job.Progress.Counts, Errors: job.Progress.Errors})
		_, err = fmt.Fprintln(a.Out, console.Line(job.State+": "+job.Note))
	}
	if job.State != "succeeded" {
		return errors.Join(err, exitFailure)
	}
	return err
}

// showSteps prints the whole lines of a rollout's output, and returns what is left. The answer of a batch is a line of JSON.
func (a *app) showSteps(rolled *tool.Description, output string) (rest string) {
	for line := range strings.Lines(output) {
		var answer merge.Answer
		switch {
		case !strings.HasSuffix(line, "\n"):
			return line
		case json.Unmarshal([]byte(line), &answer) != nil:
			a.Err.Say(console.Plain, "%s", strings.TrimSpace(line))
		case !a.format.ForPrograms():
			_ = a.printer().Answer([]byte(line), &answer, rolled.Result) // the last line fails too if stdout is gone
		}
	}
	return ""
}

// parked reports whether an answer says that its call waits for a second person.
func (r *answer) parked() bool {
	var started builtin.Started
	return r.fleet == nil && bytes.Contains(r.json, []byte(builtin.PendingApproval)) && // which spares decoding a large result again
		json.Unmarshal(r.json, &started) == nil && started.State == builtin.PendingApproval && started.Tool != ""
}
