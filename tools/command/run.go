package command

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

const (
	defaultTimeout    = 30 * time.Second
	maxTimeout        = time.Hour
	defaultJobTimeout = 24 * time.Hour

	// stopTime is what a call gets past its command's timeout, to end the
	// processes and still return what they printed.
	stopTime = 5 * time.Second
)

var runCommand = tool.Define(tool.Spec[RunArgs, Result]{
	Name:  "run_command",
	Title: "Run a program",
	Doc: "Runs one program without a shell; prefer a typed tool where one fits. It can change whatever the account can. " +
		"A non-zero exit is a failure. Long output keeps its start and end.",
	Effect:   tool.Destroy,
	Commands: []string{"exec ARGV..."},
	Limit:    tool.Commands,
	Touches:  func(a RunArgs) tool.Targets { return Targets(a.Argv) },
	Timeout:  RunArgs.callTimeout,
	Run: func(ctx context.Context, call *tool.Call, a RunArgs) (Result, error) {
		return Run(ctx, call, a.Argv, a.Options)
	},
})

var executeShell = tool.Define(tool.Spec[ShellArgs, Result]{
	Name:  "execute_shell",
	Title: "Run a shell script",
	Doc: "Runs a script with /bin/sh, with the full power of the account. " +
		"Prefer a typed tool, or run_command, unless you need pipes or expansion.",
	Effect:   tool.Destroy,
	Commands: []string{"shell COMMAND"},
	Limit:    tool.Commands,
	Touches:  func(ShellArgs) tool.Targets { return tool.Targets{AnyCommand: true} },
	Timeout:  ShellArgs.callTimeout,
	Run: func(ctx context.Context, call *tool.Call, a ShellArgs) (Result, error) {
		return Run(ctx, call, a.Argv(), a.Options)
	},
})

// RunArgs are the arguments of run_command.
type RunArgs struct {
	Argv []string `json:"argv" doc:"the program and its arguments"`
	Options
}

// Validate refuses what no program could be given.
func (a RunArgs) Validate() error {
	return cmp.Or(CheckArgv("argv", a.Argv), a.check())
}

// ShellArgs are the arguments of execute_shell.
type ShellArgs struct {
	Command string `json:"command" doc:"the script"`
	Options
}

// Argv returns the command line that runs the script.
func (a ShellArgs) Argv() []string { return []string{"/bin/sh", "-c", "--", a.Command} }

// Validate refuses what no shell could be given.
func (a ShellArgs) Validate() error {
	return cmp.Or(CheckArgv("command", []string{a.Command}), a.check())
}

// Options are the arguments that both tools share.
type Options struct {
	Cwd        tool.Path `json:"cwd,omitzero" doc:"default /"`
	Stdin      string    `json:"stdin,omitzero" audit:"digest"`
	Timeout    int       `json:"timeout,omitzero" min:"1" max:"604800" doc:"seconds; default 30, a day in the background"`
	Background bool      `json:"background,omitzero" doc:"return a job_id at once, for list_jobs"`
}

// RunTime is how long the command may run.
func (o Options) RunTime() time.Duration {
	if o.Background {
		return cmp.Or(time.Duration(o.Timeout)*time.Second, defaultJobTimeout)
	}
	return cmp.Or(time.Duration(o.Timeout)*time.Second, defaultTimeout)
}

func (o Options) callTimeout() time.Duration {
	if o.Background {
		return tool.DefaultTimeout
	}
	return o.RunTime() + stopTime
}

func (o Options) check() error {
	if !o.Background && o.RunTime() > maxTimeout {
		return tool.Invalid("invalid_timeout", "a timeout over %.0f seconds needs background", maxTimeout.Seconds())
	}
	return refusePlaceholder("stdin", o.Stdin)
}

// CheckArgv refuses a command line that cannot be run, as a bad value of the named argument.
func CheckArgv(name string, argv []string) error {
	switch {
	case len(argv) == 0 || strings.TrimSpace(argv[0]) == "":
		return tool.Invalid("invalid_"+name, "%s is empty: say what to run", name)
	case slices.ContainsFunc(argv, func(word string) bool { return strings.Contains(word, "\x00") }):
		return tool.Invalid("invalid_"+name, "%s cannot hold a NUL byte", name)
	}
	return refusePlaceholder(name, argv...)
}

// refusePlaceholder keeps a command from writing a placeholder over the secret that it stands for.
func refusePlaceholder(name string, texts ...string) error {
	if slices.ContainsFunc(texts, redact.HasPlaceholder) {
		return tool.Invalid("invalid_"+name, "%s holds a redaction placeholder, which is not the secret: leave that part out, or use edit_file", name)
	}
	return nil
}

// Targets returns what running argv touches. A program named by a relative
// path is whichever one the caller's cwd holds, so it counts as any command.
func Targets(argv []string) tool.Targets {
	relative := len(argv) > 0 && strings.Contains(argv[0], "/") && argv[0][0] != '/'
	return tool.Targets{Commands: [][]string{argv}, AnyCommand: relative}
}

// Result is how a command ended, or the job that it became.
type Result struct {
	Stdout         string `json:"stdout" redact:"done" merge:"text"`
	Stderr         string `json:"stderr" redact:"done" merge:"text"`
	ExitCode       *int   `json:"exit_code,omitzero" doc:"128 + its number after a signal; absent if the command was stopped or is a job"`
	Signal         string `json:"signal,omitzero" doc:"the signal that ended the command"`
	TimedOut       bool   `json:"timed_out"`
	StdoutDropped  int64  `json:"stdout_dropped_bytes,omitzero" unit:"bytes" doc:"left out of the middle of stdout"`
	StderrDropped  int64  `json:"stderr_dropped_bytes,omitzero" unit:"bytes" doc:"left out of the middle of stderr"`
	ChildrenRemain bool   `json:"children_remain,omitzero" doc:"processes that the command started still run"`
	JobID          string `json:"job_id,omitzero" doc:"of a background command"`
	Note           string `json:"note,omitzero"`
}

// Failed reports whether the command did anything but exit with 0 or become a job.
func (r Result) Failed() bool {
	return r.JobID == "" && (r.ExitCode == nil || *r.ExitCode != 0)
}

// SetOutput fills in both streams, redacted.
func (r *Result) SetOutput(redactor *redact.Redactor, stdout, stderr *Capture) {
	r.Stdout, r.StdoutDropped = stdout.Text(redactor)
	r.Stderr, r.StderrDropped = stderr.Text(redactor)
}

// SetEnding says why the command was stopped, if it was, and whether it left processes behind.
func (r *Result) SetEnding(stopped error, childrenRemain bool) {
	end := ending{stopped: stopped, childrenRemain: childrenRemain}
	r.TimedOut, r.ChildrenRemain, r.Note = end.timedOut(), childrenRemain, end.note()
}

// Run runs argv as run_command does. The caller has checked it against the
// call's limits, by [Targets]. An error means that nothing ran.
func Run(ctx context.Context, call *tool.Call, argv []string, o Options) (Result, error) {
	if o.Background {
		return startJob(ctx, call, argv, o)
	}
	ctx, cancel := context.WithTimeout(ctx, o.RunTime())
	defer cancel()
	var stdout, stderr Capture
	end, err := program{Argv: argv, Dir: string(o.Cwd), Stdin: o.Stdin, stdout: &stdout, stderr: &stderr}.run(ctx)
	if err != nil {
		return Result{}, err
	}
	result := Result{ExitCode: end.code, Signal: end.signal}
	result.SetEnding(end.stopped, end.childrenRemain)
	result.SetOutput(call.Redactor, &stdout, &stderr)
	return result, nil
}

// An ending is how a program's run came to an end.
type ending struct {
	code           *int   // nil if it was stopped
	signal         string // that it died of by itself
	stopped        error  // why it was stopped
	childrenRemain bool
}

func (e ending) timedOut() bool { return errors.Is(e.stopped, context.DeadlineExceeded) }

func (e ending) note() string {
	switch {
	case e.stopped != nil && e.childrenRemain:
		return "the command was stopped, but some of its processes could not be ended: look with list_processes"
	case e.timedOut():
		return "the command ran out of time and its processes were ended: raise timeout, or use background"
	case e.stopped != nil:
		return "the command was cancelled and its processes were ended"
	case e.childrenRemain:
		return "a child process remains, and its output is no longer read: use background for work that must go on"
	}
	return ""
}
