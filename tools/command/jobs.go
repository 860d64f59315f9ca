package command

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// JobPrefix starts the id of every background command. The rest is the id of
// the call that started it, so one call to many hosts gives one id.
const JobPrefix = "cmd-"

// CodeJobNotFound is the code for a job that the caller does not have under the account asked.
const CodeJobNotFound = "job_not_found"

// SuperviseArg is the hidden first argument on which the program must call [Supervise].
const SuperviseArg = "supervise-job"

// The states of a background command.
const (
	JobRunning   = "running"
	JobSucceeded = "succeeded"
	JobFailed    = "failed"
	JobTimedOut  = "timed_out"
	JobCancelled = "cancelled"
	JobLost      = "lost" // its supervisor died, as in a reboot
)

var listJobs = tool.Define(tool.Spec[ListJobsArgs, JobList]{
	Name:     "list_jobs",
	Title:    "List your jobs",
	Doc:      "Lists your background commands and rollouts. With job_id, gives that job's progress and a page of its output.",
	Effect:   tool.Read,
	Commands: []string{"get jobs [JOB_ID]"},
	Sort:     "-started_utc",
	Follows:  []string{"run_command", "execute_shell"},
	Timeout:  func(a ListJobsArgs) time.Duration { return tool.DefaultTimeout + time.Duration(a.Wait)*time.Second },
	Run:      readJobs,
})

var cancelJob = tool.Define(tool.Spec[CancelJobArgs, Job]{
	Name:       "cancel_job",
	Title:      "Cancel a job",
	Doc:        "Ends your background command with its processes, or stops your rollout. Nothing is undone.",
	Effect:     tool.Change,
	Idempotent: true,
	Follows:    []string{"run_command", "execute_shell"},
	Commands:   []string{"cancel job JOB_ID"},
	Run:        stopJob,
})

// JobID names a job. It is safe as a file name.
type JobID string

// UnmarshalText refuses what cannot be an id.
func (id *JobID) UnmarshalText(text []byte) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	if len(text) > 100 || strings.Trim(string(text), allowed) != "" {
		return errors.New("not a job's id: list_jobs shows yours")
	}
	*id = JobID(text)
	return nil
}

// ListJobsArgs are the arguments of list_jobs.
type ListJobsArgs struct {
	JobID  JobID  `json:"job_id,omitzero" complete:"list_jobs.job_id"`
	Wait   int    `json:"wait,omitzero" min:"0" max:"3600" doc:"seconds to wait for the job to end"`
	Cursor string `json:"cursor,omitzero" doc:"an earlier next_cursor"`
	tool.ListArgs
}

// Validate refuses arguments that are about one job when none is named.
func (a ListJobsArgs) Validate() error {
	if a.JobID == "" && (a.Wait > 0 || a.Cursor != "") {
		return tool.Invalid("invalid_job_id", "wait and cursor are about one job: give its job_id")
	}
	return nil
}

// CancelJobArgs are the arguments of cancel_job.
type CancelJobArgs struct {
	JobID JobID `json:"job_id" complete:"list_jobs.job_id"`
}

// JobList is the result of list_jobs.
type JobList struct {
	Jobs []Job `json:"jobs" merge:"rows"`
	tool.Page
	Note string `json:"note,omitzero"`
}

// Combine returns one list of jobs, and of lists that have met the query's where already.
func Combine(query *tool.Query, jobs []Job, lists []JobList) *JobList {
	unfiltered := *query
	unfiltered.Where = nil
	filter, rows := tool.RowsFor[Job](query, nil), tool.RowsFor[Job](&unfiltered, nil)
	jobs = slices.DeleteFunc(jobs, func(j Job) bool { return !filter.Match(&j) })
	unlisted := 0
	for _, list := range lists {
		jobs, unlisted = append(jobs, list.Jobs...), unlisted+list.Total-len(list.Jobs)
	}
	for _, job := range jobs {
		rows.Add(&job)
	}
	all := new(JobList)
	all.Jobs, all.Page = rows.Page()
	all.Total, all.Truncated = all.Total+unlisted, all.Truncated || unlisted > 0
	return all
}

// Job is a background command or a rollout.
type Job struct {
	JobID      JobID          `json:"job_id" merge:"key"`
	Host       string         `json:"host,omitzero" doc:"of a command, in a list of every host's"`
	Kind       string         `json:"kind" doc:"command, rollout, or a call that needs approval"`
	State      string         `json:"state" doc:"running, succeeded, failed or cancelled; timed_out or lost of a command; else pending_approval, rejected or expired"`
	ExitCode   *int           `json:"exit_code,omitzero"`
	Started    time.Time      `json:"started_utc" merge:"volatile" alias:"started"`
	Ended      time.Time      `json:"ended_utc,omitzero" merge:"volatile" alias:"ended"`
	Account    string         `json:"account,omitzero" table:"wide" doc:"that the command runs as"`
	Summary    string         `json:"summary" doc:"what the job does"`
	Note       string         `json:"note,omitzero" table:"wide"`
	Progress   jsontext.Value `json:"progress,omitzero" table:"-" doc:"of a rollout or a call, when job_id is given: counts, and the hosts by outcome"`
	Output     string         `json:"output,omitzero" redact:"done" merge:"text" table:"-" doc:"a page of stdout and stderr, when job_id is given"`
	Dropped    int64          `json:"dropped_bytes,omitzero" unit:"bytes" table:"wide" doc:"output before this page that was not kept"`
	NextCursor string         `json:"next_cursor,omitzero" table:"-" doc:"present while there is or may be more output"`
}
