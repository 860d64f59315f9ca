//go:build conformance

// Package conformance holds a real gateway to the official MCP conformance
// suite and TypeScript clients. It needs node 22 or later, and npm, on PATH.
package conformance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"fleetmcp/e2e/harness"
)

// installed is a copy of this folder, with its node_modules.
var installed string

func TestMain(m *testing.M) { os.Exit(installAndRun(m)) }

func installAndRun(m *testing.M) int {
	var err error
	if installed, err = os.MkdirTemp("", "fleetmcp-conformance-"); err == nil {
		defer os.RemoveAll(installed)
		err = os.CopyFS(installed, os.DirFS("."))
	}
	var output []byte
	if err == nil {
		// This follows package-lock.json, and .npmrc has it refuse an older node.
		output, err = inInstalled(context.Background(), "npm", "ci", "--prefer-offline").CombinedOutput()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "installing the clients, which need node 22 or later: %v\n%s", err, output)
		return 1
	}
	return harness.Main(m)
}

func inInstalled(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = installed
	return cmd
}

const nodes = 5

// start returns a fleet with a default host, in which execute_shell needs confirmation.
func start(t *testing.T) *harness.Fleet {
	f := harness.Start(t, harness.Options{Nodes: nodes, Policy: harness.Everything + `
[grants.careful]
hosts = "all"
tools = ["execute_shell"]
commands = [["**"]]
approval = "confirm"
`})
	harness.Edit(t, f.Gateway, "gateway.toml", func(text string) string { return "default_host = \"node-1\"\n" + text })
	harness.Call[any](t, f.Client, "reload_config", nil)
	return f
}
