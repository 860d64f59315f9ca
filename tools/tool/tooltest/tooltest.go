// Package tooltest runs a tool in the test's own process, through the same
// decoding, limits, redaction and encoding as on a node.
package tooltest

import (
	"crypto/rand"
	"os"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// NewCall returns a call under the given limits, or under none.
func NewCall(t testing.TB, limits ...tool.Limit) *tool.Call {
	if limits == nil {
		limits = []tool.Limit{tool.Everything()}
	}
	return &tool.Call{
		ID: rand.Text(), Caller: "tester", Limits: tool.Limits{Grants: limits},
		Redactor: redact.New([]byte("test key")), ConnectedAt: time.Now(),
		Settings: tool.Settings{StateDir: t.TempDir(), Undoes: true, AgentPID: os.Getpid()},
	}
}

// Try runs a tool with arguments in JSON, and decodes its result into an R.
func Try[R any](t testing.TB, call *tool.Call, declared *tool.Tool, args string) (R, *tool.Error) {
	t.Helper()
	var result R
	in, err := declared.Decode([]byte(args))
	if err == nil {
		err = call.Limits.CheckTargets(in.Targets)
	}
	var out tool.Output
	if err == nil {
		out, err = in.Run(t.Context(), call)
	}
	if err != nil {
		return result, tool.AsError(err)
	}
	if err := json.Unmarshal(out.JSON, &result, tool.ResultOptions()); err != nil {
		t.Fatalf("decoding the result of %s: %v\n%s", declared.Name, err, out.JSON)
	}
	return result, nil
}

// Run is Try for a call that must succeed.
func Run[R any](t testing.TB, call *tool.Call, declared *tool.Tool, args string) R {
	t.Helper()
	result, err := Try[R](t, call, declared, args)
	if err != nil {
		t.Fatalf("%s %s: %s: %s", declared.Name, args, err.Code, err.Message)
	}
	return result
}

// Fail is Try for a call that must fail with that code.
func Fail(t testing.TB, call *tool.Call, declared *tool.Tool, args, code string) *tool.Error {
	t.Helper()
	result, err := Try[any](t, call, declared, args)
	if err == nil {
		t.Fatalf("%s %s: got %v, want the error %s", declared.Name, args, result, code)
	} else if err.Code != code {
		t.Fatalf("%s %s: got %s (%s), want %s", declared.Name, args, err.Code, err.Message, code)
	}
	return err
}
