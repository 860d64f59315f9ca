//go:build linux

package harness

import (
	"bytes"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"fleetmcp/fleet/client"
	"fleetmcp/tools/tool"
)

// Args are a call's arguments, as any client might send them.
type Args map[string]any

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Try calls a tool with no budget. The error is the call's, however it was reported.
func Try(t testing.TB, c *client.Client, name string, args Args, options ...client.Option) (client.Result, *tool.Error) {
	t.Helper()
	result, err := c.Call(t.Context(), name, args, append([]client.Option{client.Budget(0)}, options...)...)
	if rejected, ok := errors.AsType[*client.Error](err); ok {
		return result, &tool.Error{Status: tool.StatusInvalid, Code: rejected.Data.Code, Message: rejected.Message}
	}
	Must(t, err)
	if failure := new(tool.Error); result.IsError && result.Decode(failure) == nil && failure.Code != "" {
		return result, failure
	}
	return result, nil
}

// Call returns a tool's result, which may report a failure such as an exit code.
// For a selector, R is a merge.Answer.
func Call[R any](t testing.TB, c *client.Client, name string, args Args, options ...client.Option) (r R) {
	t.Helper()
	result, failure := Try(t, c, name, args, options...)
	if failure != nil {
		t.Fatalf("%s %v: %s: %s", name, args, failure.Code, failure.Message)
	}
	Must(t, result.Decode(&r))
	return r
}

// Fails checks that a call ends in an error with this code, and returns it.
func Fails(t testing.TB, c *client.Client, code, name string, args Args) *tool.Error {
	t.Helper()
	result, failure := Try(t, c, name, args)
	if failure == nil || failure.Code != code {
		t.Fatalf("%s %v: got %.500s (%v), want the error %s", name, args, result.JSON, failure, code)
	}
	return failure
}

// Eventually waits until a condition holds. Its patience is for a loaded machine.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	const patience = time.Minute
	for deadline, pause := time.Now().Add(patience), 5*time.Millisecond; !holds(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting after %s until %s", patience, what)
		}
		time.Sleep(pause)
	}
}

// Output is how a program ended.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a program to its end.
func Run(t testing.TB, cmd *exec.Cmd) Output {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return Output{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Succeeds runs a program that must exit with 0, and returns its output.
func Succeeds(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out := Run(t, cmd)
	if out.Code != 0 {
		t.Fatalf("%s: exit code %d\n%s%s", cmd, out.Code, out.Stdout, out.Stderr)
	}
	return out.Stdout
}

// Refuses runs a program that must fail, and say this on stderr.
func Refuses(t testing.TB, cmd *exec.Cmd, message string) {
	t.Helper()
	if out := Run(t, cmd); out.Code == 0 || !strings.Contains(out.Stderr, message) {
		t.Fatalf("%s: exit code %d, want a failure with %q\n%s%s", cmd, out.Code, message, out.Stdout, out.Stderr)
	}
}
