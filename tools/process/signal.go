package process

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
)

var signalProcess = tool.Define(tool.Spec[signalArgs, Signalled]{
	Name:     "signal_process",
	Title:    "Signal a process",
	Doc:      "Sends a signal, which may end the process and lose its work. Never to PID 1 or this agent. For a service, use manage_service.",
	Effect:   tool.Destroy,
	Commands: []string{"signal process PID [SIGNAL]"},
	Run:      signal,
})

type signalArgs struct {
	PID    int        `json:"pid" min:"1"`
	Signal signalName `json:"signal,omitzero" default:"TERM" doc:"such as TERM, KILL or HUP"`
}

// Signalled is the result of signal_process.
type Signalled struct {
	PID       int    `json:"pid" merge:"volatile"`
	Name      string `json:"name"`
	Unit      string `json:"unit,omitzero"`
	Container string `json:"container,omitzero"`
	Signal    string `json:"signal"`
	Ended     *bool  `json:"ended,omitzero" doc:"whether it ended within two seconds; only for TERM, KILL, INT, QUIT and ABRT"`
}

// A signalName is a signal as kill -l spells it. It stays a name until it
// reaches the host, since numbers differ between systems.
type signalName string

// UnmarshalText accepts TERM, sigterm, and the numbers that POSIX fixes.
func (s *signalName) UnmarshalText(text []byte) error {
	name := strings.TrimPrefix(strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(string(text))), "-"), "SIG")
	if n, err := strconv.Atoi(name); err == nil && slices.Contains([]int{1, 2, 3, 6, 9, 14, 15}, n) {
		name = strings.TrimPrefix(unix.SignalName(unix.Signal(n)), "SIG")
	}
	if unix.SignalNum("SIG"+name) == 0 {
		return fmt.Errorf("%.40q is not a signal: give a name such as TERM, KILL, HUP, USR1, STOP or CONT", text)
	}
	*s = signalName(name)
	return nil
}

func signal(ctx context.Context, call *tool.Call, args signalArgs) (Signalled, error) {
	if args.PID == 1 {
		return Signalled{}, tool.Denied("protected_process", "process 1 runs the whole host, and is never signalled")
	}
	h, err := hold(ctx, call, args.PID)
	if err != nil {
		return Signalled{}, err
	}
	defer h.close()
	if h.isAgent(call.Settings.AgentPID) {
		return Signalled{}, tool.Denied("protected_process", "process %d is this agent or one of its workers, and is never signalled", args.PID)
	}
	if err := h.send(unix.SignalNum("SIG" + string(args.Signal))); err != nil {
		return Signalled{}, explain(err, call, args.PID)
	}
	result := Signalled{PID: args.PID, Name: h.Name, Unit: h.Unit, Container: h.Container, Signal: string(args.Signal)}
	if slices.Contains([]signalName{"TERM", "KILL", "INT", "QUIT", "ABRT"}, args.Signal) {
		result.Ended = new(h.awaitEnd(ctx))
	}
	return result, nil
}

// isAgent knows the node by its number and workers by their program. A worker
// hides its program from an unprivileged sibling, which goes by parent and name.
func (h *handle) isAgent(agent int) bool {
	if h.PID == agent || h.PID == os.Getpid() {
		return true
	}
	var ours, theirs unix.Stat_t
	if unix.Stat("/proc/self/exe", &ours) == nil && unix.Fstatat(h.fd, "exe", &theirs, 0) == nil {
		return ours.Dev == theirs.Dev && ours.Ino == theirs.Ino
	}
	name, _ := os.ReadFile("/proc/self/comm")
	return h.PPID == agent && h.Name+"\n" == string(name)
}

func (h *handle) awaitEnd(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if p, err := readProcess(h.procDir, ".", h.PID); isGone(err) || p.stat.stateName() == "zombie" && p.stat.threads <= 1 {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
}
