package journal

import (
	"context"
	"os/exec"
	"slices"
	"time"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

// UnitLog names the end of a unit's log.
type UnitLog struct {
	Scope manager.Scope
	// Unit is its main name. The caller has checked it against the limits.
	Unit  manager.Name
	Lines int
	// Since, if set, is when the caller did something whose last lines may still be on their way.
	Since time.Time
	// Transitions is how many of systemd's own lines about the unit are wanted besides.
	Transitions int
}

// A Tail is the end of a unit's log, the oldest first.
type Tail struct{ Lines, Transitions []Entry }

// ReadTail returns a unit's last lines. If the account cannot see them all, it returns those that it can with an error.
func ReadTail(ctx context.Context, call *tool.Call, log UnitLog) (t Tail, err error) {
	// Reading lookAhead entries costs about as much as starting journalctl again.
	const longest, lookAhead = 2 << 10, 300
	unit := unitRef{log.Scope, log.Unit}
	s := newSelection(call, log.Scope)
	s.allowed = func(_ context.Context, other unitRef) bool { return other == unit }
	flags := []string{"--reverse"}
	if !log.Since.IsZero() {
		flags = append(flags, "--since="+instant(log.Since))
		_ = exec.CommandContext(ctx, "journalctl", "--sync").Run() // only root may; others get what has arrived
	}
	about, fromManager := fieldAboutUnit, []string{"_PID=1", "UNIT=" + string(log.Unit)}
	if log.Scope == manager.User {
		about, fromManager = fieldAboutUserUnit, []string{"_UID=" + s.uid, "USER_UNIT=" + string(log.Unit)}
	}
	keep := func(entries *[]Entry, most int, e *Entry) bool {
		if len(*entries) < most {
			e.cut(longest)
			*entries = append(*entries, *e)
		}
		return len(*entries) < most
	}

	read := 0
	err = s.scan(ctx, append(flags, unit.flag()), func(e *Entry, r *record) bool {
		if string(r.fields[about]) == string(log.Unit) && (log.Scope == manager.User || e.PID == 1) {
			keep(&t.Transitions, log.Transitions, e)
		}
		read++
		return keep(&t.Lines, log.Lines, e) || len(t.Transitions) < log.Transitions && read < lookAhead
	})
	if err == nil && len(t.Transitions) < log.Transitions && read >= lookAhead {
		t.Transitions = nil
		err = s.scan(ctx, append(flags, fromManager...), func(e *Entry, _ *record) bool { return keep(&t.Transitions, log.Transitions, e) })
	}
	slices.Reverse(t.Lines)
	slices.Reverse(t.Transitions)
	if err == nil && s.limited {
		err = errNoAccess
	}
	return t, err
}
