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
	// ManagerOnly keeps only what systemd wrote about the unit.
	ManagerOnly bool
}

// Tail returns a unit's last lines, the oldest first. If the account cannot see
// them all, it returns those that it can with an error.
func Tail(ctx context.Context, call *tool.Call, log UnitLog) ([]Entry, error) {
	const longest = 2 << 10
	unit := unitRef{log.Scope, log.Unit}
	s := newSelection(call, log.Scope)
	s.allowed = func(_ context.Context, other unitRef) bool { return other == unit }
	switch {
	case !log.ManagerOnly:
		s.flags = []string{unit.flag()}
	case log.Scope == manager.User:
		s.flags = []string{"_UID=" + s.uid, "USER_UNIT=" + string(log.Unit)}
	default:
		s.flags = []string{"_PID=1", "UNIT=" + string(log.Unit)}
	}
	flags := []string{"--reverse"}
	if !log.Since.IsZero() {
		flags = append(flags, "--since="+instant(log.Since))
		_ = exec.CommandContext(ctx, "journalctl", "--sync").Run() // only root may; others get what has arrived
	}

	var entries []Entry
	err := s.scan(ctx, flags, func(e *Entry, _ *record) bool {
		e.cut(longest)
		entries = append(entries, *e)
		return len(entries) < log.Lines
	})
	slices.Reverse(entries)
	if err == nil && s.limited {
		err = errNoAccess
	}
	return entries, err
}
