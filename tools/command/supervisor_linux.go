package command

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
)

// An order is what a supervisor is told, on its stdin so that the command's
// input and secrets are never stored. It answers on its stdout with null once
// the command runs, or with the *tool.Error that kept it from starting.
type order struct {
	Dir     jobDir
	Job     Job
	Program program
	Seconds int
}

// controlFD is where a supervisor finds its job's FIFO. Having it from birth,
// the job never looks lost while it starts.
const controlFD = 3

func startJob(ctx context.Context, call *tool.Call, argv []string, o Options) (Result, error) {
	job := Job{
		JobID: JobID(JobPrefix + call.ID), Kind: "command", State: JobRunning, Started: tool.Now(),
		Account: call.Account, Summary: summarise(call.Redactor.Argv(argv)),
	}
	dir, control, err := createJob(storeOf(call), job)
	if err != nil {
		return Result{}, err
	}
	defer control.Close()
	note, err := launch(ctx, call, control, order{
		Dir: dir, Job: job, Seconds: int(o.RunTime().Seconds()),
		Program: program{Argv: argv, Dir: string(o.Cwd), Stdin: o.Stdin},
	})
	if err != nil {
		_ = os.RemoveAll(string(dir)) // else it is listed as lost, and expires
		return Result{}, err
	}
	return Result{JobID: string(job.JobID), Note: note}, nil
}

// summarise writes a redacted command line for people to read.
func summarise(argv []string) string {
	const longest = 200
	words := make([]string, len(argv))
	for i, word := range argv {
		if words[i] = word; word == "" || strings.ContainsAny(word, " \t\r\n\"'") {
			words[i] = strconv.Quote(word)
		}
	}
	return tool.Abridge(strings.Join(words, " "), longest)
}

// createJob records the job, and returns its folder and the reading end of its FIFO.
func createJob(store jobStore, job Job) (jobDir, *os.File, error) {
	if store == "" {
		return "", nil, tool.Failed("unsupported", "background commands need a state folder, and this agent has none: run the command in the foreground")
	}
	if err := os.MkdirAll(string(store), 0o700); err != nil {
		return "", nil, err
	}
	lock, err := os.Open(string(store))
	if err != nil {
		return "", nil, err
	}
	defer lock.Close()
	if err := cmp.Or(unix.Flock(int(lock.Fd()), unix.LOCK_EX), store.makeRoom()); err != nil {
		return "", nil, err
	}
	dir := store.dir(job.JobID)
	if err := os.Mkdir(string(dir), 0o700); errors.Is(err, fs.ErrExist) {
		return "", nil, tool.Failed("job_exists", "this call has already started %s here: see list_jobs", job.JobID)
	} else if err != nil {
		return "", nil, err
	}
	var control *os.File
	if err = unix.Mkfifo(dir.file("control"), 0o600); err == nil {
		control, err = os.OpenFile(dir.file("control"), os.O_RDWR, 0)
	}
	if err == nil {
		err = dir.save(job)
	}
	if err != nil {
		control.Close()
		return "", nil, errors.Join(err, os.RemoveAll(string(dir)))
	}
	return dir, control, nil
}

// launch starts a supervisor, and returns once the command runs.
func launch(ctx context.Context, call *tool.Call, control *os.File, o order) (note string, err error) {
	sealInherited()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{os.Args[0], SuperviseArg}, Dir: "/", Env: environment(),
		ExtraFiles: []*os.File{control}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	orders, err := cmd.StdinPipe()
	if err != nil {
		return "", err
	}
	defer orders.Close()
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", fmt.Errorf("starting the job's supervisor: %w", err)
	}
	defer func() { go cmd.Wait() }() //nolint:errcheck // only to reap it: the record says how the job ended
	abandon := context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })

	// The command must not start before the move, or it would stay behind.
	if !leaveService(ctx, call, cmd.Process.Pid) {
		note = "systemd gave the job no scope of its own, so stopping the node's service ends it"
	}
	var refusal *tool.Error
	if err = json.MarshalWrite(orders, o, jsontext.AllowInvalidUTF8(true)); err == nil {
		orders.Close()
		err = json.UnmarshalRead(answers, &refusal)
	}
	switch {
	case !abandon():
		return "", ctx.Err()
	case err != nil:
		return "", fmt.Errorf("the job's supervisor did not answer: %w", err)
	case refusal != nil:
		return "", refusal
	}
	return note, nil
}

// leaveService has the node move the process into a scope of its own, where it
// does that, and reports false if the move did not happen.
func leaveService(ctx context.Context, call *tool.Call, pid int) bool {
	if !call.Settings.Scopes {
		return true
	}
	call.Detach(pid)
	for deadline := time.Now().Add(stopTime); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)); bytes.Contains(groups, []byte(scopeName(pid))) {
			return true
		}
	}
	return false
}

// Supervise is the whole life of a job's supervisor: it runs one command,
// keeps its output and records its end. If it dies, so does the command.
func Supervise() error {
	var o order
	if err := json.UnmarshalRead(os.Stdin, &o); err != nil {
		return fmt.Errorf("%s is for the agent's own use: %w", SuperviseArg, err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, time.Duration(o.Seconds)*time.Second)
	defer cancel()
	go func() {
		_, _ = unix.Read(controlFD, make([]byte, 1))
		cancel()
	}()

	// A worker that has died meanwhile must not take the job with it by SIGPIPE.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	answer := func(refusal *tool.Error) {
		_ = json.MarshalWrite(os.Stdout, refusal, jsontext.AllowInvalidUTF8(true))
		os.Stdout.Close()
	}
	output := &jobOutput{dir: o.Dir}
	o.Program.stdout, o.Program.started = output, func() { answer(nil) }
	end, err := o.Program.run(ctx)
	if err != nil {
		answer(tool.AsError(err))
		return err
	}
	return o.Dir.save(conclude(o.Job, end, output))
}

func conclude(job Job, end ending, output *jobOutput) Job {
	job.Ended, job.ExitCode = tool.Now(), end.code
	switch {
	case end.timedOut():
		job.State = JobTimedOut
	case end.stopped != nil:
		job.State = JobCancelled
	case end.code != nil && *end.code == 0:
		job.State = JobSucceeded
	default:
		job.State = JobFailed
	}
	var notes []string
	if end.signal != "" {
		notes = append(notes, "the command died of "+end.signal)
	}
	if end.childrenRemain {
		notes = append(notes, "a child process remains")
	}
	if output.err != nil {
		notes = append(notes, fmt.Sprintf("output after %d bytes could not be kept: %v", output.size, output.err))
	}
	job.Note = strings.Join(notes, "; ")
	return job
}
