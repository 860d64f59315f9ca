package tool

import (
	"context"
	"log/slog"
	"reflect"
	"runtime/debug"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/redact"
)

// MaxResult is the most JSON that one host may return for one call.
const MaxResult = 16 << 20

// Call is what a tool's body knows of the call besides its arguments.
type Call struct {
	// ID joins the audit lines of gateway and node. It is the same on every host
	// of one call, and safe in a file name.
	ID     string
	Caller string
	// Account is the account that the body runs as.
	Account string
	// Privileged says that this is not the node's unprivileged account.
	Privileged bool
	Limits     Limits
	// Redactor is nil, and then hides nothing, where the grants reveal secrets.
	Redactor *redact.Redactor
	Settings Settings
	// ConnectedAt is when the connection that brought the call was made.
	ConnectedAt time.Time
	// Events takes what the body reports before it returns; it may be nil.
	Events func(Event)

	query *Query
}

// Settings are the node's settings that tools need.
type Settings struct {
	DockerSocket string `json:"docker_socket,omitzero"`
	// StateDir is a folder of the account's own that outlives the node, or empty
	// where there is none. It may not exist yet.
	StateDir string `json:"state_dir,omitzero"`
	// Undoes says that the node outlives the call, and so can honour [Call.WakeAt].
	Undoes bool `json:"undoes,omitzero"`
	// AgentPID is the node's process; workers are its children.
	AgentPID int `json:"agent_pid,omitzero"`
	// Scopes says that the node can give a process a systemd scope of its own.
	Scopes bool `json:"scopes,omitzero"`
}

// Event is one thing that a running call tells the daemon.
type Event struct {
	Progress *Progress `json:"progress,omitzero"`
	// WakeAt asks the node to undo overdue changes at that time.
	WakeAt time.Time `json:"wake_at,omitzero"`
	// Detach asks the node to move this child of the worker out of the node's service.
	Detach int `json:"detach,omitzero"`
}

// Progress tells a waiting caller how far a call is. Total is 0 when unknown.
type Progress struct {
	Done    float64 `json:"done"`
	Total   float64 `json:"total,omitzero"`
	Message string  `json:"message,omitzero"`
}

// Progress reports how far the call is.
func (c *Call) Progress(p Progress) {
	p.Message = c.Redactor.String(p.Message)
	c.emit(Event{Progress: &p})
}

// WakeAt asks the node to undo this account's overdue changes at t.
func (c *Call) WakeAt(t time.Time) { c.emit(Event{WakeAt: t}) }

// Detach asks the node to give a child process a scope of its own, if Settings.Scopes is set.
func (c *Call) Detach(pid int) { c.emit(Event{Detach: pid}) }

func (c *Call) emit(e Event) {
	if c.Events != nil {
		c.Events(e)
	}
}

// Output is a tool's result, ready to send.
type Output struct {
	JSON []byte
	// Failed marks a result that reports a failure, such as a command's exit code.
	Failed bool
}

// Run runs the tool's body, and returns its result redacted and encoded. An
// error is always an *Error, and redacted too.
func (in *Input) Run(ctx context.Context, call *Call) (out Output, err error) {
	defer func() {
		if p := recover(); p != nil {
			slog.Error("tool panicked", "tool", in.Tool.Name, "panic", p, "stack", string(debug.Stack()))
			err = Failed("internal_error", "%s failed unexpectedly; the node's log has the details", in.Tool.Name)
		}
		if err != nil {
			e := AsError(err)
			e.Message = clean(call.Redactor, e.Message)
			err = e
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	call.query = in.Query
	result, err := in.Tool.run(ctx, call, in.Args)
	if err != nil {
		return Output{}, err
	}
	return in.Encode(result, call.Redactor)
}

// Encode redacts the result that result points to, in place, and encodes it
// with only the fields that were asked for.
func (in *Input) Encode(result any, r *redact.Redactor) (Output, error) {
	redactValue(r, reflect.ValueOf(result))
	data, err := json.Marshal(result, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err == nil && in.Query != nil && in.Query.Fields != nil {
		data, err = in.Query.project(data)
	}
	if err != nil {
		return Output{}, err
	}
	if len(data) > MaxResult {
		return Output{}, Failed("result_too_large", "the result has %d bytes and the limit is %d: ask for less", len(data), MaxResult)
	}
	f, ok := result.(interface{ Failed() bool })
	return Output{JSON: data, Failed: ok && f.Failed()}, nil
}

// Now returns the present as results show it: UTC, in whole seconds.
func Now() time.Time { return time.Now().UTC().Truncate(time.Second) }
