package docker

import (
	"context"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// stop kills a command and what it started, for which the engine has no
// request. It returns the command's pid, and whether all are known to be gone.
func (e *execution) stop(ctx context.Context) (pid int, ended bool) {
	const rounds = 20
	var family []procfs.Proc
	for range rounds {
		state, err := e.state(ctx)
		if err != nil {
			break
		}
		pid = max(pid, state.Pid)
		if family = e.family(pid, family); len(family) == 0 && !state.Running {
			return pid, true
		}
		e.kill(ctx, family)
		time.Sleep(pollTime)
	}
	return pid, false
}

// family returns the live processes of the command: its session, those that
// were found before, and their descendants.
func (e *execution) family(leader int, before []procfs.Proc) (family []procfs.Proc) {
	processes, err := procfs.AllProcs()
	if err != nil || leader == 0 {
		return nil
	}
	children := make(map[int][]procfs.Proc)
	for _, p := range processes {
		stat, err := p.Stat()
		switch {
		case err != nil || stat.State == "Z":
		case p.PID == leader || stat.Session == leader || slices.ContainsFunc(before, func(b procfs.Proc) bool { return b.PID == p.PID }):
			family = append(family, p)
		default:
			children[stat.PPID] = append(children[stat.PPID], p)
		}
	}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i].PID]...)
	}
	return slices.DeleteFunc(family, func(p procfs.Proc) bool { return !e.contains(p) })
}

// contains guards against a pid that was reused, or that the engine counts in
// another namespace than ours.
func (e *execution) contains(p procfs.Proc) bool {
	groups, err := p.Cgroups()
	return err == nil && slices.ContainsFunc(groups, func(g procfs.Cgroup) bool { return strings.Contains(g.Path, e.container) })
}

// kill signals the processes from here where the account may, and else has the
// container's shell do it, as the user who ran them. The caller checks the effect.
func (e *execution) kill(ctx context.Context, family []procfs.Proc) {
	var inside []string
	for _, p := range family {
		process, err := os.FindProcess(p.PID) // a pidfd, so the check below is of the process that is signalled
		if err != nil {
			continue
		}
		if e.contains(p) && process.Kill() != nil {
			if status, err := p.NewStatus(); err == nil && len(status.NSpids) > 0 {
				inside = append(inside, strconv.FormatUint(status.NSpids[len(status.NSpids)-1], 10))
			}
		}
		_ = process.Release()
	}
	killer := *e
	if len(inside) > 0 && killer.create(ctx, append([]string{"sh", "-c", `kill -9 "$@"`, "sh"}, inside...), "/") == nil {
		_, _ = killer.run(ctx, io.Discard, io.Discard)
	}
}
