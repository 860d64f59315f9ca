//go:build linux

// Package worker runs tools in kept processes, one for each account, so that
// the kernel is the last guard of every call. A [Pool] is the node's side, and
// [Main] the life of one such process; they speak the link protocol over pipes.
package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"fleetmcp/fleet/link"
	"fleetmcp/fleet/link/wire"
	"fleetmcp/node/hush"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// Arg is the hidden first argument on which the program must call [Main].
const Arg = "worker"

const setupVariable = "FLEET_WORKER"

// Job is a call that the node has allowed.
type Job struct {
	ID, Caller, Tool string
	Args             []byte
	// Limits are those of every grant that the call runs under.
	Limits       []tool.Limit
	RedactionKey []byte
	Reveal       bool
	ConnectedAt  time.Time
	// Undoes says that a daemon is there to undo a change later.
	Undoes bool
}

func (j *Job) fields(c *wire.Coder) {
	c.String(&j.ID)
	c.String(&j.Caller)
	c.String(&j.Tool)
	wire.List(c, &j.Limits, (*wire.Coder).Limit)
	c.Bytes(&j.RedactionKey)
	c.Bool(&j.Reveal)
	c.Bool(&j.Undoes)
	micros := j.ConnectedAt.UnixMicro()
	c.Int(&micros)
	j.ConnectedAt = time.UnixMicro(micros)
	c.Bytes(&j.Args)
}

// setup is what holds for the whole life of a worker.
type setup struct {
	Account    string
	Privileged bool
	// Become is nil where the node is not root, and the worker stays who it is.
	Become    *identity
	Settings  tool.Settings
	Protected []string
}

type identity struct {
	UID, GID int
	Groups   []int // sorted
}

// Main becomes the account, and serves the node until it hangs up.
func Main(tools tool.Catalogue) error {
	w := worker{tools: tools}
	if err := json.Unmarshal([]byte(os.Getenv(setupVariable)), &w.setup); err != nil {
		return fmt.Errorf("%s is for the agent's own use", Arg)
	}
	hush.SlowMonitor()
	if err := errors.Join(os.Unsetenv(setupVariable), w.Become.assume()); err != nil {
		return fmt.Errorf("cannot become %s: %w", w.Account, err)
	}
	// Otherwise the account's other processes could read and change other people's calls.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	hush.UnmapProgram()
	ctx := context.Background()
	node, err := link.Accept(ctx, inheritedPipes(), link.Hello{})
	if err != nil {
		return err
	}
	return node.Serve(ctx, w.run)
}

// assume gives up root here and not at exec, so the program may be in a folder
// that the account cannot read, and is never open to the account's debuggers.
func (id *identity) assume() error {
	if id == nil {
		return nil
	}
	err := errors.Join(syscall.Setgroups(id.Groups), syscall.Setresgid(id.GID, id.GID, id.GID), syscall.Setresuid(id.UID, id.UID, id.UID))
	groups, groupsErr := syscall.Getgroups()
	slices.Sort(groups)
	ruid, euid, suid := unix.Getresuid()
	rgid, egid, sgid := unix.Getresgid()
	switch {
	case err != nil || groupsErr != nil:
		return errors.Join(err, groupsErr)
	case [6]int{ruid, euid, suid, rgid, egid, sgid} != [6]int{id.UID, id.UID, id.UID, id.GID, id.GID, id.GID} || !slices.Equal(groups, id.Groups):
		return errors.New("the kernel gave other ids or groups than were asked for")
	case id.UID != 0 && syscall.Setuid(0) == nil:
		return errors.New("root could be regained")
	}
	return nil
}

type worker struct {
	setup
	tools tool.Catalogue
	cores cores
	rest  hush.Rest
	last  atomic.Pointer[keyedRedactor]
}

type keyedRedactor struct {
	key []byte
	*redact.Redactor
}

func (w *worker) run(ctx context.Context, request []byte, events func(tool.Event)) (tool.Output, error) {
	defer w.rest.Stir()
	var job Job
	if err := wire.Unpack(request, job.fields); err != nil {
		return tool.Output{}, err
	}
	t, err := w.tools.Find(job.Tool)
	if err != nil {
		return tool.Output{}, err
	}
	in, err := t.Decode(job.Args)
	if err != nil {
		return tool.Output{}, err
	}
	call := &tool.Call{
		ID: job.ID, Caller: job.Caller, Account: w.Account, Privileged: w.Privileged,
		Limits:   tool.Limits{Grants: job.Limits, Protected: w.Protected},
		Settings: w.Settings, ConnectedAt: job.ConnectedAt, Events: events,
	}
	call.Settings.Undoes = job.Undoes
	if err := call.Limits.CheckTargets(in.Targets); err != nil {
		return tool.Output{}, err
	}
	if !job.Reveal {
		call.Redactor = w.redactor(job.RedactionKey)
	}
	w.cores.begin(t)
	defer w.cores.end(t)
	return in.Run(ctx, call)
}

func (w *worker) redactor(key []byte) *redact.Redactor {
	last := w.last.Load()
	if last == nil || !bytes.Equal(last.key, key) {
		last = &keyedRedactor{bytes.Clone(key), redact.New(bytes.Clone(key))}
		w.last.Store(last)
	}
	return last.Redactor
}
