//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/fleet/link"
	"fleetmcp/sshauth/owner"
	"fleetmcp/tools/machine/account"
	"fleetmcp/tools/tool"
)

const (
	startTimeout                         = 20 * time.Second // a directory server may be slow
	keepAliveInterval, keepAlivePatience = 5 * time.Second, 10 * time.Second
	searchPath                           = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// process is one worker, as the node sees it.
type process struct {
	account string
	ctx     context.Context
	stop    context.CancelFunc

	ready  chan struct{} // closed once the three below are set
	client *link.Client
	pid    int
	err    error

	busy    int
	retired bool
}

func newProcess(account string) *process {
	w := &process{account: account, ready: make(chan struct{})}
	w.ctx, w.stop = context.WithCancel(context.Background())
	return w
}

// live starts the worker, calls lost once it can take no more calls, and returns when it has gone.
func (w *process) live(options Options, lost func()) {
	cmd, err := w.start(options)
	if w.err = err; err != nil {
		lost()
	}
	close(w.ready)
	if cmd == nil {
		return
	}
	if err == nil {
		context.AfterFunc(w.ctx, w.client.Close)
		w.client.KeepAlive(keepAliveInterval, keepAlivePatience)
		lost()
	}

	// Hung up on, a worker ends its commands and then itself.
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err := <-exited:
		if err != nil {
			slog.Warn("a worker died", "account", w.account, "error", err)
		}
	case <-time.After(linger):
		slog.Warn("a worker hung, and is killed", "account", w.account)
		_ = cmd.Process.Kill()
		// One that is stuck in the kernel outlives even that, and must not hold up the node's end.
		select {
		case <-exited:
		case <-w.ctx.Done():
		}
	}
}

func (w *process) start(options Options) (*exec.Cmd, error) {
	ctx, cancel := context.WithTimeout(w.ctx, startTimeout)
	defer cancel()
	s, user, err := options.setupFor(ctx, w.account)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := newPipes()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{os.Args[0], Arg, w.account}, Dir: "/",
		Env: []string{
			"PATH=" + searchPath, "HOME=" + user.Home, "USER=" + w.account, "LOGNAME=" + w.account,
			fmt.Sprintf("XDG_RUNTIME_DIR=/run/user/%d", user.UID), setupVariable + "=" + string(encoded),
		},
		Stderr: os.Stderr, ExtraFiles: []*os.File{theirs.in, theirs.out},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // away from any terminal of the node's
	}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		ours.Close()
		return nil, tool.Failed("worker_failed", "cannot start a worker for %s: %v", w.account, err)
	}
	w.pid = cmd.Process.Pid
	if w.client, err = link.Dial(ctx, ours, link.Hello{}); err != nil {
		return cmd, tool.Failed("worker_failed", "the worker for %s did not start (%v); the node's log says why", w.account, err)
	}
	return cmd, nil
}

func (o Options) setupFor(ctx context.Context, name string) (*setup, account.User, error) {
	s := &setup{
		Account: name, Privileged: name != o.Unprivileged, Protected: o.Protected,
		Settings: tool.Settings{DockerSocket: o.DockerSocket, AgentPID: os.Getpid()},
	}
	user, err := account.Find(ctx, name)
	switch root := os.Geteuid() == 0; {
	case !root && s.Privileged:
		return nil, user, tool.Denied("account_unavailable", "the node refused: it does not run as root, so it serves only its own account %s, not %s", o.Unprivileged, name)
	case !root:
		user.UID, user.GID = uint32(os.Geteuid()), uint32(os.Getegid()) // in a container, it may have no entry
	case errors.Is(err, account.ErrNoAccount):
		return nil, user, tool.Failed("unknown_account", "this host has no account %q", name)
	case err != nil:
		return nil, user, err
	case user.UID != 0 && owner.Is(o.GatewayState, int(user.UID)):
		return nil, user, tool.Denied("account_unavailable", "the node refused: %s holds the keys of this machine's gateway, so no call runs as it", name)
	default:
		groups, err := user.GroupIDs(ctx)
		if err != nil {
			return nil, user, err
		}
		slices.Sort(groups)
		s.Become = &identity{int(user.UID), int(user.GID), slices.Compact(groups)}
		_, noSystemd := os.Stat("/run/systemd/system")
		s.Settings.Scopes = noSystemd == nil
	}
	if o.StateDir != "" {
		s.Settings.StateDir = filepath.Join(o.StateDir, strconv.Itoa(int(user.UID)))
		// Reads must work on a full disk, so a tool that needs the folder is left to report it.
		_ = errors.Join(os.MkdirAll(o.StateDir, 0o711), os.Mkdir(s.Settings.StateDir, 0o700), os.Lchown(s.Settings.StateDir, int(user.UID), int(user.GID)))
	}
	return s, user, nil
}
