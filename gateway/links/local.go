package links

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"fleetmcp/tools/command"
	"fleetmcp/tools/tool"
)

// localStopTime lets the agent end its workers, and they their commands.
const localStopTime = 10 * time.Second

// startLocal runs "fleet-node link" as a child. Only root can have it serve
// other accounts than the gateway's, which could read and use the fleet's keys.
func (l *Link) startLocal(ctx context.Context) (*session, error) {
	switch {
	case runtime.GOOS != "linux":
		return nil, tool.Failed("unsupported", `via = "local" needs Linux`)
	case os.Geteuid() != 0:
		return nil, tool.Failed("local_needs_root", `via = "local" needs a gateway that runs as root: calls would run as the gateway's own account, `+
			`which holds the keys to every host; enrol this machine with "fleetctl invite", or reach it as another account with via = "sshd"`)
	}
	program, err := findNode()
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(l.ctx)
	cmd := exec.CommandContext(life, program, "link", "--config-dir", l.set.options.ConfigDir)
	// The gateway's environment may hold passwords, and the way to an ssh-agent.
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + command.SearchPath, "HOME=" + os.Getenv("HOME")}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, localStopTime
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	stderr, log := io.Pipe()
	cmd.Stderr = io.MultiWriter(log, os.Stderr)
	if err = errors.Join(inErr, outErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		end()
		return nil, err
	}
	l.set.running.Go(func() {
		_ = cmd.Wait() // it has said why, if it failed
		log.Close()
	})
	client, err := greetAgent(ctx, child{stdout, stdin, end}, stderr, l.set.options.Hello)
	if err != nil {
		return nil, fmt.Errorf("%s %w", program, err)
	}
	return &session{client: client}, nil
}

// child is the standard output and input of a process, which ends when they are closed.
type child struct {
	io.Reader
	io.Writer
	end func()
}

func (c child) Close() error {
	c.end()
	return nil
}

// findNode looks beside the gateway's program, and then on PATH.
func findNode() (string, error) {
	self, _ := os.Executable()
	for _, name := range []string{filepath.Join(filepath.Dir(self), "fleet-node"), "fleet-node"} {
		if program, err := exec.LookPath(name); err == nil {
			return program, nil
		}
	}
	return "", fmt.Errorf(`via = "local" needs fleet-node, beside %s or on PATH`, self)
}
