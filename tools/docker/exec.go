package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"fleetmcp/tools/command"
	"fleetmcp/tools/docker/engine"
	"fleetmcp/tools/tool"
)

// stopTime is how long ending a command may take.
const stopTime = 5 * time.Second

var execContainer = tool.Define(tool.Spec[execArgs, ExecResult]{
	Name:  "exec_container",
	Title: "Run a program in a container",
	Doc: "Runs one program in a running container, without a shell or terminal. It can change whatever the container can. " +
		"A non-zero exit is a failure. For the host itself use run_command.",
	Effect:   tool.Destroy,
	Commands: []string{"exec docker CONTAINER ARGV..."},
	Limit:    tool.Containers,
	Touches:  func(a execArgs) tool.Targets { return a.Container.targets() },
	Timeout:  func(a execArgs) time.Duration { return a.runTime() + 2*stopTime },
	Run:      connected(session.exec),
})

type execArgs struct {
	Container containerName `json:"container" complete:"list_docker.name"`
	Argv      []string      `json:"argv" doc:"the program and its arguments"`
	User      string        `json:"user,omitzero" doc:"USER[:GROUP] in the container; default its own"`
	Cwd       tool.Path     `json:"cwd,omitzero"`
	Timeout   int           `json:"timeout,omitzero" min:"1" max:"3600" default:"30" doc:"seconds"`
}

func (a execArgs) runTime() time.Duration { return time.Duration(a.Timeout) * time.Second }

// Validate refuses what no container could be given.
func (a execArgs) Validate() error {
	// An account's name may start with an underscore.
	if a.User != "" && (a.User[0] == '-' || !isName("u"+a.User, "_.-:@")) {
		return tool.Invalid("invalid_user", "%.80q is not a user: give a name or number, and perhaps :GROUP", a.User)
	}
	return command.CheckArgv("argv", a.Argv)
}

// ExecResult is the result of exec_container.
type ExecResult struct {
	Container     string `json:"container"`
	Stdout        string `json:"stdout" redact:"done" merge:"text"`
	Stderr        string `json:"stderr" redact:"done" merge:"text"`
	ExitCode      *int   `json:"exit_code,omitzero" doc:"absent if the command did not end by itself"`
	TimedOut      bool   `json:"timed_out"`
	StillRunning  bool   `json:"still_running,omitzero" doc:"the command could not be ended"`
	StdoutDropped int64  `json:"stdout_dropped_bytes,omitzero" unit:"bytes" doc:"left out of the middle of stdout"`
	StderrDropped int64  `json:"stderr_dropped_bytes,omitzero" unit:"bytes" doc:"left out of the middle of stderr"`
	Note          string `json:"note,omitzero" merge:"volatile"`
}

// Failed reports whether the command did anything but exit with 0.
func (r ExecResult) Failed() bool { return r.ExitCode == nil || *r.ExitCode != 0 }

// An execution is one command in a container.
type execution struct {
	session
	id, container, user string
}

func (s session) exec(ctx context.Context, a execArgs) (ExecResult, error) {
	o, err := s.container(ctx, a.Container)
	if err == nil {
		err = o.mustRun()
	}
	if err != nil {
		return ExecResult{}, err
	}
	e := execution{session: s, container: o.fullID, user: a.User}
	if err := e.create(ctx, a.Argv, string(a.Cwd)); err != nil {
		return ExecResult{}, err
	}

	running, cancel := context.WithTimeout(ctx, a.runTime())
	defer cancel()
	var stdout, stderr command.Capture
	result := ExecResult{Container: o.Name}
	result.ExitCode, err = e.run(running, &stdout, &stderr)
	result.Stdout, result.StdoutDropped = stdout.Text(s.call.Redactor)
	result.Stderr, result.StderrDropped = stderr.Text(s.call.Redactor)
	if err == nil {
		return result, nil
	}

	// Closing the stream does not end the command, also when the caller has gone.
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTime)
	defer cancel()
	result.TimedOut = errors.Is(running.Err(), context.DeadlineExceeded)
	cause := "the command was interrupted (" + err.Error() + ")"
	if result.TimedOut {
		cause = "the command ran out of time"
	}
	switch pid, ended := e.stop(stopping); {
	case !ended:
		result.StillRunning = true
		result.Note = fmt.Sprintf("%s and still runs in the container: find it with inspect_docker view=top, or restart the container", cause)
	case pid == 0 && !result.TimedOut:
		return ExecResult{}, err // it never started
	default:
		result.Note = cause + " and its processes were ended"
	}
	return result, nil
}

func (e *execution) create(ctx context.Context, argv []string, cwd string) error {
	var created struct {
		ID string `json:"Id"`
	}
	err := e.Do(ctx, engine.Request{Method: http.MethodPost, Path: "/containers/" + e.container + "/exec", Body: struct {
		Cmd                        []string
		User, WorkingDir           string
		AttachStdout, AttachStderr bool
	}{argv, e.user, cwd, true, true}}, &created)
	e.id = created.ID
	return err
}

// run starts the command, and copies its output until it has ended.
func (e *execution) run(ctx context.Context, stdout, stderr io.Writer) (exitCode *int, err error) {
	output, err := e.Stream(ctx, engine.Request{Method: http.MethodPost, Path: "/exec/" + e.id + "/start", Body: struct{ Detach, Tty bool }{}})
	if err != nil {
		return nil, err
	}
	defer output.Close()
	if err := engine.Demultiplex(stdout, stderr, output); err != nil {
		return nil, err
	}
	// A command can close its streams and go on, and the engine learns of an exit a little late.
	for wait := time.Millisecond; ; wait = min(2*wait, pollTime) {
		state, err := e.state(ctx)
		if err != nil || !state.Running && state.ExitCode != nil {
			return state.ExitCode, err
		}
		time.Sleep(wait)
	}
}

type execState struct {
	Running  bool
	ExitCode *int
	Pid      int // on the engine's host
}

func (e *execution) state(ctx context.Context) (state execState, err error) {
	err = e.Get(ctx, "/exec/"+e.id+"/json", nil, &state)
	return state, err
}
