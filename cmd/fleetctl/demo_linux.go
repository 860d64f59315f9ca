package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"github.com/go-json-experiment/json"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/cmd/fleetctl/internal/sibling"
	"fleetmcp/fleet/demo"
)

const maxDemoNodes = 500

func (a *app) runDemo(ctx context.Context, f demoFlags) error {
	options, err := f.options()
	if err != nil {
		return err
	}
	syscall.Umask(0o022) // each file states its mode, and workers must pass through the folders
	if f.dir == "" {
		if options.Dir, err = os.MkdirTemp("", "fleetmcp-demo-"); err != nil {
			return err
		}
		defer os.RemoveAll(options.Dir)
		if err := os.Chmod(options.Dir, 0o711); err != nil {
			return err
		}
	}
	fleet, err := demo.Start(ctx, options)
	if err != nil {
		return err
	}
	defer fleet.Stop()

	self, err := os.Executable()
	if err != nil {
		return err
	}
	for _, words := range [][]string{{"inventory"}, {"get", "file", "/etc/os-release"}} {
		fmt.Fprintf(a.Out, "\n%s\n", a.Out.Paint(console.Cyan, "$ fleetctl "+shellescape.QuoteCommand(words)))
		example := exec.CommandContext(ctx, self, words...)
		example.Env, example.Stdout, example.Stderr = append(os.Environ(), fleet.Env()...), os.Stdout, os.Stderr
		_ = example.Run() // it has said why, as where the grants do not allow it
	}
	sshArgs := []string{"-F", fleet.SSHConfig, "-s", "gateway", "mcp"}
	inJSON, _ := json.Marshal(sshArgs)
	fmt.Fprintf(a.Out, `
In another terminal:
  . %s
  %s get processes --limit 5

For Claude Code:
  claude mcp add fleet -- ssh %s
For any MCP client:
  {"mcpServers": {"fleet": {"command": "ssh", "args": %s}}}
Or over HTTP, at %s with the bearer token $FLEET_TOKEN.

Ctrl-C stops the fleet.
`, shellescape.Quote(fleet.EnvFile()), shellescape.Quote(self), shellescape.QuoteCommand(sshArgs), inJSON, fleet.URL)
	<-ctx.Done()
	return nil
}

func (f demoFlags) options() (o demo.Options, err error) {
	if f.nodes < 1 || f.nodes > maxDemoNodes {
		return o, wrongCall("--nodes must be from 1 to %d", maxDemoNodes)
	}
	if f.grants != "" {
		text, err := os.ReadFile(f.grants)
		if o.Grants = string(text) + "\n"; err != nil {
			return o, err
		}
	}
	var missing [3]error
	o.Nodes = f.nodes
	o.Gateway, missing[0] = sibling.Find("fleet-gateway")
	o.Node, missing[1] = sibling.Find("fleet-node")
	o.Dir, missing[2] = filepath.Abs(f.dir)
	return o, errors.Join(missing[:]...)
}
