// Command fleetctl operates a fleet from a terminal.
//
// It knows no tool. On each run it reads the server's catalogue and makes
// commands of it (verbs.go), so it never falls out of step with a gateway. The
// commands that are not tools are listed in builtins.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"fleetmcp/cmd/fleetctl/internal/connect"
	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/client"
	"fleetmcp/tools/tool"
)

// An exitStatus is an error that has been reported already.
type exitStatus int

const (
	exitFailure     exitStatus = 1 // some host did not succeed
	exitWrongCall   exitStatus = 2
	exitInterrupted exitStatus = 130
)

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// wrongCall is an error in the command line.
func wrongCall(format string, args ...any) error { return tool.Invalid("", format, args...) }

func main() { os.Exit(int(run())) }

func run() exitStatus {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	a := &app{Console: console.Open()}
	defer a.close()
	defer a.explainTools(ctx)

	err := a.execute(ctx, os.Args[1:])
	status, reported := errors.AsType[exitStatus](err)
	switch {
	case err == nil || reported:
		return status
	case ctx.Err() != nil:
		a.Err.Say(console.Plain, "fleetctl: interrupted")
		return exitInterrupted
	}
	return a.report(err)
}

// report writes an error to stderr, with its stable code if it has one.
func (a *app) report(err error) exitStatus {
	code, wrong := "", errors.Is(err, connect.ErrNoGateway)
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		code, wrong = failure.Code, failure.Status == tool.StatusInvalid
		if failure.Status == tool.StatusFailed || wrong && code != "" { // a refusal names tools as grants do
			a.glossary.hear(failure.Message)
		}
	}
	if rejection, ok := errors.AsType[*client.Error](err); ok {
		code, wrong = rejection.Data.Code, rejection.Invalid()
	}
	message := a.Err.Paint(console.Red, "fleetctl:") + " " + console.Escape(err.Error())
	if code != "" {
		message += a.Err.Paint(console.Dim, " ["+console.Line(code)+"]")
	}
	fmt.Fprintln(a.Err, message)
	if wrong {
		return exitWrongCall
	}
	return exitFailure
}
