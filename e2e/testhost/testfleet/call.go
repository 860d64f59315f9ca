//go:build linux

package testfleet

import (
	"testing"

	"github.com/go-json-experiment/json"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
	"fleetmcp/tools/tool"
)

// Try is harness.Try with arguments in JSON, and the result decoded into an R.
// A result that reports a failure, such as an exit code, is no error.
func Try[R any](t testing.TB, c *client.Client, name, args string) (r R, failure *tool.Error) {
	t.Helper()
	result, failure := harness.Try(t, c, name, parse(t, args))
	if failure == nil {
		harness.Must(t, json.Unmarshal(result.JSON, &r, tool.ResultOptions()))
	}
	return r, failure
}

// Run is Try for a call that must give a result.
func Run[R any](t testing.TB, c *client.Client, name, args string) R {
	t.Helper()
	r, failure := Try[R](t, c, name, args)
	if failure != nil {
		t.Fatalf("%s %s: %s: %s", name, args, failure.Code, failure.Message)
	}
	return r
}

// Fail is Try for a call that must end in an error with this code.
func Fail(t testing.TB, c *client.Client, name, args, code string) *tool.Error {
	t.Helper()
	return harness.Fails(t, c, code, name, parse(t, args))
}

func parse(t testing.TB, text string) (args harness.Args) {
	t.Helper()
	harness.Must(t, json.Unmarshal([]byte(text), &args))
	return args
}
