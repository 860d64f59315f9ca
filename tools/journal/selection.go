package journal

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

// A selection is which entries a call wants and may see.
type selection struct {
	call  *tool.Call
	scope manager.Scope
	// flags are the part that journalctl can select by itself.
	flags   []string
	grep    tool.Grep
	where   func(*Entry) bool
	exclude []manager.Name
	// allowed says whether a unit that the limits do not name is within them by an alias.
	allowed func(context.Context, unitRef) bool

	uid, ownManager string
	shown           map[unitRef]bool
	// limited is set once the account has turned out to see only its own entries.
	limited bool
}

type unitRef struct {
	scope manager.Scope
	name  manager.Name
}

func newSelection(call *tool.Call, scope manager.Scope) *selection {
	uid := strconv.Itoa(os.Geteuid())
	return &selection{call: call, scope: scope, uid: uid, ownManager: "user@" + uid + ".service", shown: map[unitRef]bool{}}
}

func (u unitRef) flag() string {
	if u.scope == manager.User {
		return "--user-unit=" + string(u.name)
	}
	return "--unit=" + string(u.name)
}

// scan streams the selected entries among those that flags name, until each returns false.
func (s *selection) scan(ctx context.Context, flags []string, each func(*Entry, *record) bool) error {
	return s.scanWhile(ctx, flags, func(*record) bool { return true }, each)
}

// scanWhile is scan that also ends at the first record, selected or not, that fails while.
func (s *selection) scanWhile(ctx context.Context, flags []string, while func(*record) bool, each func(*Entry, *record) bool) error {
	var e Entry
	began := false
	read := func(more ...string) (bool, error) {
		return journalctl(ctx, slices.Concat(more, flags, s.flags), func(r *record) bool {
			began = true
			return while(r) && (!s.pick(ctx, r, &e) || each(&e, r))
		})
	}
	var narrowing []string
	if c := clueOf(s.grep); c.length > 0 {
		narrowing = []string{"--grep=" + c.pattern, "--case-sensitive=true"}
	}
	limited, err := read(narrowing...)
	if _, refused := errors.AsType[*exec.ExitError](err); refused && narrowing != nil && !began {
		limited, err = read() // many builds of journalctl lack PCRE
	}
	// An account's own journal has all that its manager logs.
	s.limited = s.limited || limited && s.scope != manager.User
	return err
}

// pick fills in e, and reports whether the record is selected.
func (s *selection) pick(ctx context.Context, r *record, e *Entry) bool {
	unit := s.unitOf(r)
	if !s.shows(ctx, unit) {
		return false
	}
	message := hide(s.call.Redactor, string(r.fields[fieldMessage]))
	if !s.grep.Match(message) {
		return false
	}
	*e = Entry{
		Time: r.time(), Unit: string(unit.name), Identifier: tool.Prefix(string(r.fields[fieldIdentifier]), 256),
		Priority: parseLevel(r.fields[fieldPriority]), PID: r.pid(), Message: message,
	}
	if r.messageSize > maxField {
		e.MessageBytes = r.messageSize
	}
	return s.where == nil || s.where(e)
}

// unitOf says which unit an entry belongs to. Any program can claim to write
// about a unit, so the claim counts only from those that journalctl believes.
func (s *selection) unitOf(r *record) unitRef {
	f := &r.fields
	scope, name := manager.System, f[fieldUnit]
	own := s.scope != manager.System && (string(f[fieldUID]) == s.uid || string(name) == s.ownManager)
	switch {
	case own && len(f[fieldAboutUserUnit]) > 0:
		scope, name = manager.User, f[fieldAboutUserUnit]
	case own && len(f[fieldUserUnit]) > 0:
		scope, name = manager.User, f[fieldUserUnit]
	case len(f[fieldAboutUnit]) > 0 && string(f[fieldPID]) == "1":
		name = f[fieldAboutUnit]
	case len(f[fieldRootAboutUnit]) > 0 && string(f[fieldUID]) == "0":
		name = f[fieldRootAboutUnit]
	}
	return unitRef{scope, manager.Name(name[:min(len(name), 256)])}
}

// shows applies exclude_units and the limits. Under a limit, an entry of no unit is not shown.
func (s *selection) shows(ctx context.Context, unit unitRef) bool {
	const remembered = 10_000
	shown, known := s.shown[unit]
	if !known {
		shown = !slices.Contains(s.exclude, unit.name) &&
			(s.call.Limits.Allows(tool.Units, string(unit.name)) || unit.name != "" && s.allowed(ctx, unit))
		if len(s.shown) >= remembered {
			clear(s.shown)
		}
		s.shown[unit] = shown
	}
	return shown
}
