package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"time"

	"fleetmcp/tools/docker"
	"fleetmcp/tools/tool"
)

// A handle is one process, held so that what is checked is what is then used.
type handle struct {
	*procDir
	Process
	status map[string]string
}

// hold opens a process for a call. A privileged call may only have a process
// of a container or unit that its grants name, or it could get around them.
func hold(ctx context.Context, call *tool.Call, pid int) (*handle, error) {
	dir, err := openDir("/proc/" + strconv.Itoa(pid))
	if err != nil {
		return nil, explain(err, call, pid)
	}
	h := &handle{procDir: dir}
	if err := h.load(ctx, call, pid); err != nil {
		dir.close()
		return nil, explain(err, call, pid)
	}
	return h, nil
}

func (h *handle) load(ctx context.Context, call *tool.Call, pid int) error {
	status, err := h.read("status", 1<<20)
	if err != nil {
		return err
	}
	h.status = map[string]string{}
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(line, ":")
		h.status[name] = strings.TrimSpace(value)
	}
	if leader := h.status["Tgid"]; leader != strconv.Itoa(pid) {
		return tool.Failed("process_not_found", "%d is a thread of process %s: give that number", pid, leader)
	}
	cgroup, err := h.read("cgroup", maxCgroup)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a kernel may lack cgroups
		return err
	}
	at := parseCgroup(string(cgroup))
	one := make([]Process, 1)
	if one[0], err = readProcess(h.procDir, ".", pid); err != nil {
		return err
	}
	if err := complete(ctx, one); err != nil {
		return err
	}
	h.Process = one[0]
	(&Table{call: call, containers: new(containerNames)}).place(ctx, &h.Process, at)
	if !call.Privileged {
		return nil
	}
	if err := at.check(call.Limits, h.Container); err != nil {
		return fmt.Errorf("process %d: %w", pid, err)
	}
	return nil
}

// check applies the containers limit to a process in a container, and the units limit to any other.
func (at placement) check(limits tool.Limits, container string) error {
	switch {
	case at.containerID != "":
		return limits.Check(tool.Containers, container)
	case at.unit != "":
		return limits.Check(tool.Units, at.unit)
	}
	for _, grant := range limits.Grants {
		if !(tool.Limits{Grants: []tool.Limit{grant}}).Unlimited(tool.Units) {
			return grant.Refuse(tool.Units, `a process outside every unit, which needs units = ["*"]`)
		}
	}
	return nil
}

func explain(err error, call *tool.Call, pid int) error {
	switch {
	case isGone(err):
		return tool.Failed("process_not_found", "%s sees no process %d: it may have ended; list_processes shows those that run", call.Account, pid)
	case errors.Is(err, fs.ErrPermission):
		return tool.Failed("permission_denied", "the kernel does not let %s do that to process %d: run as its owner or as root", call.Account, pid)
	}
	return err
}

// containerNames asks Docker at most once in a call, and only if a process is in a container.
type containerNames struct {
	asked sync.Once
	byID  map[string]string
}

// find gives the short ID where the engine is missing, slow or closed to this
// account. A grant that names containers then allows none.
func (c *containerNames) find(ctx context.Context, call *tool.Call, id string) string {
	c.asked.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		c.byID, _ = docker.ContainerNames(ctx, call)
	})
	return cmp.Or(c.byID[id], id[:12])
}
