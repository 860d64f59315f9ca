package manager

import (
	"context"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sync/errgroup"

	"fleetmcp/tools/tool"
)

// Status is what a manager lists of a unit. The order of the fields is that of the D-Bus reply.
type Status struct {
	Name                                          Name
	Description, LoadState, ActiveState, SubState string

	Following string
	Path      dbus.ObjectPath
	JobID     uint32
	JobType   string
	JobPath   dbus.ObjectPath
}

// List returns the loaded units of a type, such as "service", whose names
// contain a text in any letter case. Those outside the limits are left out.
func (m *Manager) List(ctx context.Context, limits tool.Limits, unitType, state, contains string) ([]Status, error) {
	var units []Status
	if err := m.Call(ctx, "ListUnitsByPatterns", []any{[]string{}, []string{"*." + unitType}}, &units); err != nil {
		return nil, err
	}
	contains = strings.ToLower(contains)
	return m.within(ctx, limits, slices.DeleteFunc(units, func(u Status) bool {
		return state != "" && u.ActiveState != state || !strings.Contains(strings.ToLower(string(u.Name)), contains)
	}))
}

// Status returns one unit's status, loaded or not. The caller has checked it against the limits.
func (m *Manager) Status(ctx context.Context, name Name) (Status, error) {
	var units []Status
	if err := m.Call(ctx, "ListUnitsByNames", []any{[]Name{name}}, &units); err != nil {
		return Status{}, err
	}
	if len(units) != 1 {
		return Status{}, tool.Failed("unit_not_found", "the %s manager has no unit %s", m.Scope, name)
	}
	return units[0], nil
}

// Statuses returns the named units that are within the limits, loaded or not.
func (m *Manager) Statuses(ctx context.Context, limits tool.Limits, names ...Name) ([]Status, error) {
	var units []Status
	if err := m.Call(ctx, "ListUnitsByNames", []any{names}, &units); err != nil {
		return nil, err
	}
	return m.within(ctx, limits, units)
}

func (m *Manager) within(ctx context.Context, limits tool.Limits, units []Status) ([]Status, error) {
	err := Each(ctx, units, func(ctx context.Context, u *Status) error {
		if limits.Allows(tool.Units, string(u.Name)) {
			return nil
		}
		var names []string
		err := m.Read(ctx, u.Name, Properties{"Unit.Names": &names})
		if !limits.Allows(tool.Units, names...) {
			u.Name = ""
		}
		return err
	})
	return slices.DeleteFunc(units, func(u Status) bool { return u.Name == "" }), err
}

// Identity is who a unit is, whichever of its names was asked for.
type Identity struct {
	// ID is its main name, under which it is listed and logs.
	ID Name
	// Names are all its names, the main one first.
	Names []string
	// Found also holds for a unit that still runs, or has failed, though its file is gone.
	Found bool
}

// Identify follows a name, which may be an alias, to its unit.
func (m *Manager) Identify(ctx context.Context, name Name) (Identity, error) {
	var unit Identity
	var load, active string
	err := m.Read(ctx, name, Properties{"Unit.Id": &unit.ID, "Unit.Names": &unit.Names, "Unit.LoadState": &load, "Unit.ActiveState": &active})
	if err != nil {
		return Identity{}, err
	}
	aliases := slices.DeleteFunc(unit.Names, func(n string) bool { return n == string(unit.ID) })
	slices.Sort(aliases)
	unit.Names, unit.Found = append([]string{string(unit.ID)}, aliases...), load != "not-found" || active != "inactive"
	return unit, nil
}

// Resolve is Identify for a unit that must be within the limits. The caller
// goes on with its ID, so the unit that was checked is the unit that is used.
func (m *Manager) Resolve(ctx context.Context, limits tool.Limits, name Name) (Identity, error) {
	unit, err := m.Identify(ctx, name)
	if err != nil {
		return unit, err
	}
	return unit, limits.Check(tool.Units, unit.Names...)
}

// NotFound returns the error for a name that no unit has, with the nearest that the limits show.
func (m *Manager) NotFound(ctx context.Context, limits tool.Limits, name Name) error {
	kind := strings.ToLower(name.Type())
	units, _ := m.List(ctx, limits, kind, "", "") // only for the suggestion
	var stems []string
	for _, u := range units {
		if u.LoadState != "not-found" {
			stems = append(stems, strings.TrimSuffix(string(u.Name), "."+kind))
		}
	}
	return tool.Failed("unit_not_found", "the %s manager has no unit %s%s", m.Scope, name, tool.Suggest(strings.TrimSuffix(string(name), "."+kind), stems))
}

// Each calls f for every item, enough of them at once to keep a connection busy.
func Each[T any](ctx context.Context, items []T, f func(context.Context, *T) error) error {
	const lanes = 16
	group, ctx := errgroup.WithContext(ctx)
	for lane := range min(lanes, len(items)) {
		group.Go(func() error {
			for i := lane; i < len(items); i += lanes {
				if err := f(ctx, &items[i]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
