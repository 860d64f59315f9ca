package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/command"
	"fleetmcp/tools/systemd"
	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

// checkTrial refuses, before anything is written, a change whose safeguards
// could not work, or that would disarm those of the caller's earlier one.
func (t *target) checkTrial(ctx context.Context, call *tool.Call, s Safeguards) error {
	if earlier := ledgerOf(call.Settings).pendingOn(call.Caller, t.Real()); earlier != nil && !s.DryRun {
		return tool.Failed("change_pending", "your change %s to %q awaits confirmation, and another write would keep it from being undone: call confirm_change, or wait until %s",
			earlier.ID, t.Path(), earlier.Deadline.UTC().Format(time.RFC3339))
	}
	switch {
	case s.mayUndo() && !t.loaded():
		return tooLarge(t.Entry)
	case s.RevertAfter != nil && ledgerOf(call.Settings) == "":
		return tool.Failed("unsupported", "revert_after needs fleet-node running as a daemon on this host, since nothing else would undo the change")
	case s.ReloadUnit == "":
		return nil
	}
	if err := systemd.CheckUnit(ctx, call, s.ReloadUnit); err != nil {
		return err
	}
	return withUnit(ctx, s.ReloadUnit, func(_ *manager.Manager, state string, canReload bool) error {
		if state != "active" && state != "reloading" {
			return tool.Failed("unit_not_active", "%s is %s, so it cannot be reloaded: write without reload_unit, then use manage_service", s.ReloadUnit, state)
		}
		if !canReload {
			return tool.Failed("unit_cannot_reload", "%s has no way to reload: write without reload_unit, then restart it with manage_service", s.ReloadUnit)
		}
		return nil
	})
}

// try makes a change that is undone if it fails its checks. It is on record
// before it starts, so the node undoes it even if this process dies on the way.
func (t *target) try(ctx context.Context, call *tool.Call, becomes attributes, content []byte, s Safeguards, res *writeResult) error {
	c := &change{
		ID: changeID(changePrefix + call.ID), Caller: call.Caller, Path: tool.Path(t.Real()), Unit: s.ReloadUnit,
		Existed: t.Type != 0, OldMode: t.attributes.mode, NewMode: becomes.mode, NewSHA256: res.SHA256,
		State: stateApplying, old: t.content.loaded,
	}
	if err := ledgerOf(call.Settings).begin(c); err != nil {
		return tool.Failed("state_unwritable", "nothing was changed, since the old file could not be saved first: %v", err)
	}
	defer c.unlock()
	if c.dir != "" {
		call.WakeAt(time.Now().Add(busyRetry))
	}
	if err := replace(t.Entry, becomes, holding(content)); err != nil {
		return errors.Join(err, c.forget())
	}

	if s.Validator != nil {
		if err := validate(ctx, call, s.Validator); err != nil {
			c.Unit = "" // it has not seen the change
			return t.backOut(ctx, c, err)
		}
		res.Validated = true
	}
	if s.ReloadUnit != "" {
		reloading, cancel := context.WithTimeout(ctx, reloadTime)
		defer cancel()
		if err := systemd.Reload(reloading, call, s.ReloadUnit); err != nil {
			return t.backOut(ctx, c, tool.Failed("reload_failed", "%v", err))
		}
		res.Reloaded = string(s.ReloadUnit)
	}
	if s.RevertAfter == nil {
		return c.forget()
	}
	c.Deadline = time.Now().Add(s.grace())
	if err := c.enter(statePending); err != nil {
		return t.backOut(ctx, c, err)
	}
	call.WakeAt(c.Deadline)
	res.ChangeID, res.RevertAt = c.ID, c.Deadline.UTC().Truncate(time.Second)
	res.Notes = append(res.Notes, "this change is undone at revert_at_utc unless you call confirm_change")
	return nil
}

func validate(ctx context.Context, call *tool.Call, argv []string) error {
	const maxShown = 4000
	ran, err := command.Run(ctx, call, argv, command.Options{Timeout: int(validateTime.Seconds())})
	if err != nil || !ran.Failed() {
		return err
	}
	outcome := "did not finish"
	if ran.ExitCode != nil {
		outcome = fmt.Sprint("exited with ", *ran.ExitCode)
	}
	output := cmp.Or(strings.TrimSpace(ran.Stderr+ran.Stdout), "no output")
	return tool.Failed("validation_failed", "%s %s: %.*s", argv[0], outcome, maxShown, output)
}

// backOut undoes a change at once, also for a caller who is gone. It returns
// the cause, with what state the file is now in.
func (t *target) backOut(ctx context.Context, c *change, cause error) error {
	ctx = context.WithoutCancel(ctx)
	state, err := t.undo(ctx, c)
	outcome := "the change was undone"
	switch {
	case err != nil && state == "":
		outcome = fmt.Sprintf("THE CHANGE IS STILL IN PLACE, since undoing it failed (%v)", err)
	case err != nil:
		outcome = fmt.Sprintf("the file was restored, but %v", err)
	case state == stateSuperseded:
		outcome = "the file was NOT restored, since something else has changed it meanwhile"
	}
	if err == nil {
		_ = c.forget() // if it stays, the node finds nothing left to undo
	} else if c.dir != "" {
		outcome += "; the node keeps trying"
	}
	e := tool.AsError(cause)
	return tool.Failed(e.Code, "%s. The reason for undoing it: %s", outcome, e.Message)
}

// undo puts the old file back unless the file is no longer the change's, and
// has the unit read it. It can be repeated. The state is empty if the file is still the new one.
func (t *target) undo(ctx context.Context, c *change) (state string, err error) {
	if err := t.read(); err != nil {
		if _, notAFile := errors.AsType[*tool.Error](err); notAFile {
			return stateSuperseded, nil
		}
		return "", err
	}
	exists, has := t.Type != 0, digest(t.content.loaded)
	switch {
	case exists && t.loaded() && has == c.NewSHA256:
		err = t.restore(c)
	case exists != c.Existed || !t.loaded() || has != digest(c.old):
		return stateSuperseded, nil
	}
	if err != nil {
		return "", err
	}
	if c.Unit != "" {
		if err := reread(ctx, c.Unit); err != nil {
			return stateReverted, fmt.Errorf("%s did not take it up: %w", c.Unit, err)
		}
	}
	return stateReverted, nil
}

func (t *target) restore(c *change) error {
	if !c.Existed {
		return cmp.Or(unix.Unlinkat(t.Dir, t.Name, 0), t.SyncDir())
	}
	a := t.attributes
	if a.mode == c.NewMode { // a later chmod is someone else's change
		a.mode = c.OldMode
	}
	return replace(t.Entry, a, holding(c.old))
}

// reread makes a unit take up a restored file. It ran when the change was made,
// so if it has failed since, it is started again. One that is stopped stays so.
func reread(ctx context.Context, unit manager.Name) error {
	ctx, cancel := context.WithTimeout(ctx, reloadTime)
	defer cancel()
	return withUnit(ctx, unit, func(m *manager.Manager, state string, _ bool) error {
		method := "ReloadUnit"
		switch state {
		case "inactive":
			return nil
		case "deactivating":
			return errors.New("it is stopping")
		case "failed", "activating":
			method = "RestartUnit"
			// It may have used up its starts on the bad file.
			if err := m.Call(ctx, "ResetFailedUnit", []any{unit}); err != nil {
				return err
			}
		}
		result, err := m.RunJob(ctx, method, unit)
		if err == nil && result != "done" {
			err = fmt.Errorf("systemd's job ended as %s", result)
		}
		return err
	})
}

func withUnit(ctx context.Context, unit manager.Name, use func(m *manager.Manager, state string, canReload bool) error) error {
	m, err := manager.Dial(ctx, manager.System)
	if err != nil {
		return err
	}
	defer m.Close()
	var state string
	var canReload bool
	if err := m.Read(ctx, unit, manager.Properties{"Unit.ActiveState": &state, "Unit.CanReload": &canReload}); err != nil {
		return err
	}
	return use(m, state, canReload)
}
