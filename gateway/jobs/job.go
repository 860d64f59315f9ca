package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/state"
	"fleetmcp/sshauth"
	"fleetmcp/tools/command"
	"fleetmcp/tools/tool"
)

const (
	format    = 1
	maxOutput = 2 << 20
)

// The states that a background command does not have.
const (
	stateExpired  = "expired"
	stateRejected = "rejected"
)

// spec is what a job is to do. It is written once, as ID.json.
type spec struct {
	ID      string    `json:"id"`
	Owner   string    `json:"owner"`
	Created time.Time `json:"created"`
	Tool    string    `json:"tool"`
	// Args may hold secrets, so they are dropped when the job ends.
	Args    jsontext.Value `json:"args,omitzero"`
	Summary string         `json:"summary"`
	Batches [][]string     `json:"batches"`
	// Plain says that a parked call named one host.
	Plain       bool           `json:"plain,omitzero"`
	MaxFailures int            `json:"max_failures,omitzero"`
	Settle      tool.Duration  `json:"settle,omitzero"`
	Check       *builtin.Check `json:"check,omitzero"`
	// Approval is the consent that the job needs, asked for by the grants ApprovalBy.
	Approval   sshauth.Approval `json:"approval,omitzero"`
	ApprovalBy []string         `json:"approval_by,omitempty"`
	Expires    time.Time        `json:"expires,omitzero"`
}

func (s *spec) isRollout() bool { return strings.HasPrefix(s.ID, rolloutPrefix) }

// A step's status is a tool.Status once its host is done with, and before that one of these.
const (
	stepWaiting tool.Status = ""
	stepSent    tool.Status = "sent"    // or about to be: it is never sent again
	stepApplied tool.Status = "applied" // its health has yet to be checked
)

// step is how far one host is.
type step struct {
	Host    string      `json:"host"`
	Status  tool.Status `json:"status,omitzero"`
	Code    string      `json:"code,omitzero"`
	Message string      `json:"message,omitzero"`
	// Call and Instance are the call that was sent, and the run of the node that it went to.
	Call     string `json:"call,omitzero"`
	Instance string `json:"instance,omitzero"`
	// Mark is what must not change while the host settles.
	Mark string `json:"mark,omitzero"`
	// Change is an edit that undoes itself unless the host turns out healthy.
	Change string `json:"change,omitzero"`
}

func (s step) done() bool {
	return s.Status != stepWaiting && s.Status != stepSent && s.Status != stepApplied
}

// event is one line of ID.log. A job is its spec, with its events applied in order.
type event struct {
	At       time.Time `json:"at"`
	State    string    `json:"state,omitzero"`
	Note     string    `json:"note,omitzero"`
	Approver string    `json:"approver,omitzero"`
	Cancel   bool      `json:"cancel,omitzero"`
	Step     *step     `json:"step,omitzero"`
	Output   string    `json:"output,omitzero"`
}

type job struct {
	spec
	path string // without its extension
	// halt ends once the job is cancelled, and over is closed once it has ended.
	halt     context.Context
	cancel   context.CancelFunc
	over     chan struct{}
	launched sync.Once

	mu       sync.Mutex // guards the rest, and orders the log
	logSize  int64
	state    string
	note     string
	approver string
	ended    time.Time
	steps    map[string]step
	output   []byte
}

func newJob(path string, s spec) *job {
	j := &job{spec: s, path: path, over: make(chan struct{}), state: command.JobRunning, steps: map[string]step{}}
	j.halt, j.cancel = context.WithCancel(context.Background())
	if s.Approval == sshauth.SecondPerson {
		j.state = builtin.PendingApproval
	}
	return j
}

// create makes the log first, so that saving the spec makes both names durable.
func (j *job) create() error {
	if err := os.WriteFile(j.path+".log", nil, 0o600); err != nil {
		return err
	}
	return state.Save(j.path+".json", format, j.spec)
}

// loadJob takes a torn last line for an event that never was, since nothing was done on its word.
func loadJob(path string) (*job, error) {
	var s spec
	if err := state.Load(path+".json", format, &s); err != nil {
		return nil, err
	}
	j := newJob(path, s)
	log, err := os.ReadFile(path + ".log")
	if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(log) {
		var e event
		if !bytes.HasSuffix(line, []byte("\n")) {
			break
		} else if err := json.Unmarshal(line, &e); err != nil {
			return nil, fmt.Errorf("%s.log is damaged: %w", path, err)
		}
		j.apply(e)
		j.logSize += int64(len(line))
	}
	return j, nil
}

// record puts an event on disk, and only then in force.
func (j *job) record(e event) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.recordLocked(e)
}

func (j *job) recordLocked(e event) error {
	if e.At = tool.Now(); len(j.output) > maxOutput {
		e.Output = ""
	}
	line, err := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	log, err := os.OpenFile(j.path+".log", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	n, err := log.WriteAt(append(line, '\n'), j.logSize)
	if err = errors.Join(err, log.Sync()); err != nil {
		return errors.Join(err, log.Truncate(j.logSize))
	}
	j.logSize += int64(n)
	if j.apply(e); !j.ended.IsZero() {
		bare := j.spec
		bare.Args, bare.Check = nil, nil
		_ = state.Save(j.path+".json", format, bare) // else they go with the job
	}
	return nil
}

func (j *job) apply(e event) {
	if j.output = append(j.output, e.Output...); len(j.output) > maxOutput && e.Output != "" {
		j.output = append(j.output, "[further output is not kept]\n"...)
	}
	if e.Step != nil {
		j.steps[e.Step.Host] = *e.Step
	}
	if e.Approver != "" {
		j.approver = e.Approver
	}
	if e.Cancel {
		j.cancel()
	}
	if e.State == "" || !j.ended.IsZero() {
		return
	}
	if j.state, j.note = e.State, e.Note; e.State != command.JobRunning {
		j.ended = e.At
		close(j.over)
	}
}

// hosts returns those of the given hosts whose steps pass the test.
func (j *job) hosts(among []string, test func(step) bool) []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(among), func(host string) bool { return !test(j.steps[host]) })
}

func (j *job) stepOf(host string) step {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := j.steps[host]
	s.Host = host
	return s
}

// status returns the job's state, and when it ended if it has.
func (j *job) status() (string, time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state, j.ended
}

func (j *job) remove() error {
	if err := os.Remove(j.path + ".json"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Remove(j.path + ".log")
}
