package journal

import (
	"context"
	"fmt"
	"time"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

// A target is the unit that the argument unit names.
type target struct {
	manager.Identity
	scope manager.Scope
	// manager is nil when it cannot be reached, and unreachable then says why.
	manager     *manager.Manager
	unreachable error
}

// identify follows an alias. The journal outlives its units and their manager,
// so a name that cannot be looked up stands for itself.
func (l *logs) identify(ctx context.Context, scope manager.Scope, name manager.Name) *target {
	if scope == manager.Both {
		system := l.identify(ctx, manager.System, name)
		if user := l.identify(ctx, manager.User, name); user.Found && !system.Found {
			return user
		}
		return system
	}
	m, err := l.managers.Get(ctx, scope)
	var unit manager.Identity
	if err == nil {
		unit, err = m.Identify(ctx, name)
	}
	if err != nil {
		return &target{Identity: manager.Identity{ID: name, Names: []string{string(name)}}, scope: scope, unreachable: err}
	}
	return &target{Identity: unit, scope: scope, manager: m}
}

func (l *logs) selectionOf(ctx context.Context, call *tool.Call, args listLogsArgs) (*selection, *target, error) {
	s := newSelection(call, args.Scope)
	s.flags, s.grep, s.where = args.Priority.flags(), args.Grep, tool.NewRows[Entry](call).Match
	s.allowed = func(ctx context.Context, unit unitRef) bool {
		name, err := manager.ParseName(string(unit.name))
		return err == nil && call.Limits.Allows(tool.Units, l.identify(ctx, unit.scope, name).Names...)
	}
	for _, name := range args.ExcludeUnits {
		s.exclude = append(s.exclude, name, l.identify(ctx, args.Scope, name).ID)
	}
	if args.Unit == "" {
		if args.Scope == manager.User {
			s.flags = append(s.flags, "_SYSTEMD_UNIT="+s.ownManager)
		}
		return s, nil, nil
	}
	t := l.identify(ctx, args.Scope, args.Unit)
	s.flags = append(s.flags, t.flags(args.Scope)...)
	return s, t, call.Limits.Check(tool.Units, t.Names...)
}

func (t *target) flags(scope manager.Scope) []string {
	if scope == manager.Both {
		return append(t.flags(manager.System), t.flags(manager.User)...)
	}
	return []string{unitRef{scope, t.ID}.flag()}
}

func (t *target) lastStart(ctx context.Context) (time.Time, error) {
	if t.manager == nil {
		return time.Time{}, t.unreachable
	}
	var started manager.Timestamp
	var invocation []byte
	if err := t.manager.Read(ctx, t.ID, manager.Properties{"Unit.InactiveExitTimestamp": &started, "Unit.InvocationID": &invocation}); err != nil {
		return time.Time{}, err
	}
	if started.IsSet() {
		// systemd notes the time after it has started the process, which may have logged by then.
		start := time.UnixMicro(int64(started)).UTC()
		_, err := journalctl(ctx, []string{fmt.Sprintf("_SYSTEMD_INVOCATION_ID=%x", invocation)}, func(r *record) bool {
			if first := r.time(); first.Before(start) {
				start = first
			}
			return false
		})
		return start, err
	}
	if !t.Found {
		return time.Time{}, tool.Failed("unit_not_found", "the %s manager has no unit %s: for one that is gone, use since", t.scope, t.ID)
	}
	return time.Time{}, tool.Failed("invalid_time_range", "systemd remembers no start of %s: use since or boot", t.ID)
}

// whyEmpty tells a unit that is gone, but has logged at some time, from a mistyped name.
func (t *target) whyEmpty(ctx context.Context, s *selection) error {
	logged := false
	_, err := journalctl(ctx, t.flags(s.scope), func(*record) bool {
		logged = true
		return false
	})
	switch {
	case logged || err != nil:
		return err
	case t.manager == nil:
		return t.unreachable
	}
	return t.manager.NotFound(ctx, s.call.Limits, t.ID)
}
