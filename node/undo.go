//go:build linux

package node

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/node/worker"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/files"
	"fleetmcp/tools/machine/account"
	"fleetmcp/tools/tool"
)

// undoRetry is the pause after a worker could not look at an account's changes.
const undoRetry = 10 * time.Second

// undoer has unconfirmed changes undone on time. It only keeps the clock: the
// records are the account's own, so only the account's worker acts on them. A
// node that is no daemon has a nil one.
type undoer struct {
	workers *worker.Pool
	audit   *audit.Log

	mu      sync.Mutex
	alarms  map[string]*alarm // the earliest of each account; nil once closed
	running sync.WaitGroup
}

type alarm struct {
	at    time.Time
	timer *time.Timer
}

func newUndoer(workers *worker.Pool, log *audit.Log) *undoer {
	return &undoer{workers: workers, audit: log, alarms: map[string]*alarm{}}
}

// resume wakes each account that may have changes on record from before this start.
func (u *undoer) resume(ctx context.Context, options worker.Options) {
	folders, _ := os.ReadDir(options.StateDir) // there is none before the first call
	for _, folder := range folders {
		uid, err := strconv.ParseUint(folder.Name(), 10, 32)
		// The account owns what is inside, so the daemon opens none of it.
		_, none := os.Lstat(filepath.Join(options.StateDir, folder.Name(), files.ChangesFolder))
		switch {
		case err != nil || none != nil:
		case os.Geteuid() != 0:
			u.wakeAt(options.Unprivileged, time.Now())
		default:
			go u.wakeOwner(ctx, uint32(uid))
		}
	}
}

// wakeOwner waits for the name of an account, whose directory server may not answer this soon after a boot.
func (u *undoer) wakeOwner(ctx context.Context, uid uint32) {
	for pause := time.Second; ; pause = min(2*pause, time.Hour) {
		if name := account.Names(ctx, []uint32{uid})[uid]; name != strconv.Itoa(int(uid)) {
			u.wakeAt(name, time.Now())
			return
		}
		slog.Warn("an account with changes on record has no name, so they cannot be undone yet", "uid", uid)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// watch returns events with the account's requests to be woken taken out.
func (u *undoer) watch(account string, events func(tool.Event)) func(tool.Event) {
	if u == nil {
		return events
	}
	return func(e tool.Event) {
		if !e.WakeAt.IsZero() {
			u.wakeAt(account, e.WakeAt)
		} else if events != nil {
			events(e)
		}
	}
}

// wakeAt need not keep a later time than the one it has: each run asks anew for every change.
func (u *undoer) wakeAt(account string, at time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	old := u.alarms[account]
	if u.alarms == nil || old != nil && !at.Before(old.at) {
		return
	}
	if old != nil {
		old.timer.Stop()
	}
	a := &alarm{at: at}
	a.timer = time.AfterFunc(time.Until(at), func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.alarms[account] == a {
			delete(u.alarms, account)
			u.running.Go(func() { u.revertDue(account) })
		}
	})
	u.alarms[account] = a
}

func (u *undoer) revertDue(account string) {
	var (
		out       tool.Output
		reversals files.Reversals
	)
	in, err := files.RevertDue.Decode(nil)
	if err == nil {
		out, err = u.workers.Run(context.Background(), account, in, &worker.Job{ID: rand.Text(), Tool: in.Tool.Name, Undoes: true}, u.watch(account, nil))
	}
	if err == nil {
		err = json.Unmarshal(out.JSON, &reversals)
	}
	if err != nil {
		slog.Error("overdue changes could not be undone", "account", account, "error", err, "retry_in", undoRetry)
		u.wakeAt(account, time.Now().Add(undoRetry))
	}
	for _, r := range reversals.Done {
		entry := audit.Entry{Event: audit.Revert, CallID: r.CallID, User: r.Caller, Account: account, Status: tool.StatusOK, Code: r.State, Message: r.Problem}
		entry.Args, _ = json.Marshal(map[string]tool.Path{"path": r.Path}) // a path always encodes
		if r.Problem != "" {
			entry.Status = tool.StatusFailed
		}
		u.audit.Record(&entry)
		slog.Warn("a change was not confirmed", "path", r.Path, "caller", r.Caller, "outcome", r.State, "problem", r.Problem)
	}
}

// close sets no more alarms, and waits for runs under way, which end with the workers.
func (u *undoer) close() {
	if u == nil {
		return
	}
	u.mu.Lock()
	for _, a := range u.alarms {
		a.timer.Stop()
	}
	u.alarms = nil
	u.mu.Unlock()
	u.running.Wait()
}
