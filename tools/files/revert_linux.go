package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/tool"
)

const (
	// busyRetry is how soon to look again at a change that is being worked on.
	busyRetry = 2 * time.Second
	// maxRetry is the longest wait between attempts at an undo that fails.
	maxRetry = 5 * time.Minute
	// maxReloadFailures ends the attempts to make a unit take up a restored file.
	maxReloadFailures = 6
	// remembered is how long confirm_change can tell what became of a change.
	remembered = 24 * time.Hour
)

func confirm(ctx context.Context, call *tool.Call, args confirmArgs) (res confirmResult, err error) {
	l := ledgerOf(call.Settings)
	// Another caller's change reads exactly as one that does not exist.
	if c, err := l.peek(args.ChangeID); errors.Is(err, fs.ErrNotExist) || err == nil && c.Caller != call.Caller {
		return res, tool.Failed("change_not_found", "you have no change %s on this host; if it was made with run_as, give the same here", args.ChangeID)
	}
	c, err := l.take(args.ChangeID)
	for ; errors.Is(err, errLocked) && ctx.Err() == nil; c, err = l.take(args.ChangeID) {
		time.Sleep(50 * time.Millisecond)
	}
	if err != nil {
		return res, err
	}
	defer c.unlock()
	switch {
	case c.State == stateConfirmed:
	case c.State == stateSuperseded:
		return res, tool.Failed("change_superseded", "the change was not confirmed in time; %q was left alone, since something else had changed it", c.Path)
	case c.State == stateReverted:
		return res, tool.Failed("change_reverted", "the change was not confirmed in time, and %q was restored at %s: make it again", c.Path, c.Since.UTC().Format(time.RFC3339))
	case c.due(time.Now()):
		return res, tool.Failed("change_expired", "it is too late to confirm the change, and %q is being restored", c.Path)
	case !call.ConnectedAt.After(c.Since):
		return res, tool.Failed("old_connection", "this connection is older than the change, so it does not prove that the host can still be reached: connect again, and confirm from there")
	default:
		err = c.enter(stateConfirmed)
	}
	return confirmResult{c.ID, c.Path, c.State}, err
}

// due reports whether an open change that nobody is working on must be undone.
// A clock that was set far back, as by a boot without a battery, must not delay that.
func (c *change) due(now time.Time) bool {
	return c.State == stateApplying || c.Failures > 0 || !now.Before(c.Deadline) || now.Before(c.Since.Add(-time.Minute))
}

// revertDue attends to the changes side by side, so that a slow reload delays no other.
func revertDue(ctx context.Context, call *tool.Call, _ struct{}) (Reversals, error) {
	l := ledgerOf(call.Settings)
	ids, err := l.ids()
	outcomes := make([]*Reversal, len(ids))
	var attending errgroup.Group
	attending.SetLimit(8)
	for i, id := range ids {
		attending.Go(func() error {
			var next time.Time
			if outcomes[i], next = l.attend(ctx, id); !next.IsZero() {
				call.WakeAt(next)
			}
			return nil
		})
	}
	_ = attending.Wait() // each tells of its own failure
	var res Reversals
	for _, outcome := range outcomes {
		if outcome != nil {
			res.Done = append(res.Done, *outcome)
		}
	}
	return res, err
}

// attend does what is due for one change, and says when it next needs attention.
func (l ledger) attend(ctx context.Context, id changeID) (done *Reversal, next time.Time) {
	now := time.Now()
	done = &Reversal{CallID: strings.TrimPrefix(string(id), changePrefix)}
	// A folder without a record is not locked here, since its call may be about to.
	c, err := l.peek(id)
	if err == nil {
		c, err = l.take(id)
	}
	switch {
	case errors.Is(err, errLocked):
		return nil, now.Add(busyRetry)
	case errors.Is(err, fs.ErrNotExist):
		dir := filepath.Join(string(l), string(id))
		if info, err := os.Stat(dir); err == nil && now.Sub(info.ModTime()) > time.Hour {
			_ = os.RemoveAll(dir) // its call died before it changed anything
		}
		return nil, time.Time{}
	case err != nil:
		done.Problem = err.Error()
		return done, now.Add(maxRetry)
	}
	defer c.unlock()
	switch {
	case !c.open() && now.Sub(c.Since) >= remembered:
		_ = c.forget()
		return nil, time.Time{}
	case !c.open():
		return nil, c.Since.Add(remembered)
	case !c.due(now):
		return nil, c.Deadline
	}

	done.Caller, done.Path = c.Caller, c.Path
	if done.State, err = c.undo(ctx); err != nil {
		done.Problem = err.Error()
		c.Failures++
	}
	if err == nil || done.State != "" && c.Failures >= maxReloadFailures {
		if err = c.enter(done.State); err == nil {
			return done, c.Since.Add(remembered)
		}
		done.Problem = err.Error()
	} else {
		_ = c.save() // only the count of failures is new
	}
	return done, time.Now().Add(min(time.Second<<min(c.Failures, 10), maxRetry))
}

// undo finds the very file that was changed, wherever links lead by now, and restores it.
func (c *change) undo(ctx context.Context) (state string, err error) {
	if c.old, err = os.ReadFile(filepath.Join(c.dir, backupFile)); err != nil {
		return "", err
	}
	only := tool.Limits{Grants: []tool.Limit{{Paths: []string{string(c.Path)}}}}
	t, err := openTarget(ctx, confine.NewGuard(only), c.Path)
	if _, noLongerThatFile := errors.AsType[*tool.Error](err); noLongerThatFile || errors.Is(err, unix.ENOTDIR) {
		return stateSuperseded, nil
	} else if err != nil {
		return "", err
	}
	defer t.release()
	if t.Real() != string(c.Path) {
		return stateSuperseded, nil
	}
	return t.undo(ctx, c)
}
