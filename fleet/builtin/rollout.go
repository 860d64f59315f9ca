package builtin

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/fleet/merge"
	"fleetmcp/tools/tool"
)

// StartRollout makes a change in batches.
var StartRollout = tool.Define(tool.Spec[RolloutArgs, Started]{
	Name:  "start_rollout",
	Title: "Roll a change out in batches",
	Doc: "Runs a changing tool on a canary and then in batches, checks health after each, and stops at failures. " +
		"Use it for more than a few hosts. Returns a job_id at once, for list_jobs. Nothing is undone.",
	Effect:   tool.Destroy,
	Fleet:    true,
	Commands: []string{"start rollout TOOL"},
})

// RolloutArgs are the arguments of start_rollout.
type RolloutArgs struct {
	Host        string         `json:"host" doc:"a selector"`
	Tool        string         `json:"tool"`
	Arguments   ToolArguments  `json:"arguments" audit:"digest" doc:"the tool's, without host"`
	Canary      int            `json:"canary,omitzero" min:"1" default:"1" doc:"hosts that go first"`
	Batch       int            `json:"batch,omitzero" min:"1" doc:"default a fifth of the hosts, within max_hosts"`
	MaxFailures int            `json:"max_failures,omitzero" min:"0" doc:"failed hosts to put up with; default 0"`
	Settle      *tool.Duration `json:"settle,omitzero" doc:"wait before each check; default 5s"`
	Check       *Check         `json:"check,omitzero" audit:"digest" doc:"default: the touched unit or container is up and has not restarted"`
	DryRun      bool           `json:"dry_run,omitzero" doc:"only show the plan"`
}

// ToolArguments are another tool's arguments.
type ToolArguments map[string]jsontext.Value

// Check says what a healthy host answers.
type Check struct {
	Tool      string        `json:"tool" doc:"one that changes nothing"`
	Arguments ToolArguments `json:"arguments,omitzero"`
	Where     string        `json:"where,omitzero" doc:"must hold of the result, or of every row: status=200"`
}

// Started is the result of start_rollout, and of any call that waits for a second person.
type Started struct {
	JobID   string    `json:"job_id,omitzero"`
	State   string    `json:"state" doc:"running, pending_approval, or planned for dry_run"`
	Tool    string    `json:"tool"`
	Hosts   string    `json:"hosts"`
	Batches []string  `json:"batches,omitempty" doc:"in order; the first is the canary"`
	Settle  string    `json:"settle,omitzero"`
	Check   string    `json:"check,omitzero" doc:"what counts as healthy"`
	Expires time.Time `json:"expires_utc,omitzero" doc:"unless it is approved by then"`
	Note    string    `json:"note"`
}

// PendingApproval is the state of a job that has yet to be approved. Nothing of it has run.
const PendingApproval = "pending_approval"

// Progress is how far a job of the gateway's is: the field progress of list_jobs.
type Progress struct {
	// Counts has the hosts that are done with. The rest are in Active and Waiting.
	Counts  merge.Counts `json:"counts"`
	OK      string       `json:"ok,omitzero"`
	Active  string       `json:"active,omitzero"`
	Waiting string       `json:"waiting,omitzero"`
	Skipped string       `json:"skipped,omitzero"`
	// Errors with the code unhealthy are hosts that have the change.
	Errors []merge.Error `json:"errors,omitempty"`
}
