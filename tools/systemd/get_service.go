package systemd

import (
	"context"
	"slices"
	"sync"
	"time"

	"fleetmcp/tools/journal"
	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

func (u *units) getServiceTool() *tool.Tool {
	return tool.Define(tool.Spec[unitArgs, getServiceResult]{
		Name:     "get_service",
		Title:    "Describe a unit",
		Doc:      "Shows one systemd unit: state, resource use, failed dependencies, recent transitions and last log lines. For more lines, use list_logs.",
		Effect:   tool.Read,
		Commands: []string{"describe service UNIT"},
		Limit:    tool.Units,
		Touches:  func(a unitArgs) tool.Targets { return a.Unit.Targets() },
		Run:      u.getService,
	})
}

type unitArgs struct {
	Unit  manager.Name  `json:"unit" complete:"list_services.unit" doc:"such as nginx or backup.timer"`
	Scope manager.Scope `json:"scope,omitzero" enum:"system,user" default:"system"`
}

type getServiceResult struct {
	Service
	Aliases          []string    `json:"aliases,omitempty"`
	UnitFile         tool.Path   `json:"unit_file,omitzero"`
	DropIns          []tool.Path `json:"drop_ins,omitempty"`
	NeedDaemonReload bool        `json:"need_daemon_reload,omitzero" doc:"its files have changed since systemd read them"`

	Starting time.Time `json:"starting_utc,omitzero" merge:"volatile" doc:"when it last began to start"`
	Started  time.Time `json:"started_utc,omitzero" merge:"volatile" doc:"when it last became active"`
	Stopping time.Time `json:"stopping_utc,omitzero" merge:"volatile" doc:"when it last ceased to be active"`
	Stopped  time.Time `json:"stopped_utc,omitzero" merge:"volatile" doc:"when it last became inactive or failed"`

	MemoryBytes *uint64  `json:"memory_bytes,omitzero" merge:"volatile" unit:"bytes" doc:"absent, like the next two, where systemd does not account for it"`
	CPUSeconds  *float64 `json:"cpu_sec,omitzero" merge:"volatile" unit:"seconds"`
	Tasks       *uint64  `json:"tasks,omitzero" merge:"volatile"`

	FailedDependencies []dependency    `json:"failed_dependencies"`
	Transitions        []journal.Entry `json:"recent_transitions,omitempty" merge:"volatile" doc:"what systemd logged about it, oldest first"`
	Logs               []journal.Entry `json:"logs,omitempty" merge:"volatile" doc:"oldest first"`
	Note               string          `json:"note,omitzero"`
}

type dependency struct {
	Unit        string `json:"unit"`
	Relation    string `json:"relation" doc:"Requires, Requisite, BindsTo or Wants"`
	LoadState   string `json:"load_state"`
	ActiveState string `json:"active_state"`
}

const (
	logLines        = 20
	transitionLines = 10
)

func (u *units) getService(ctx context.Context, call *tool.Call, args unitArgs) (r getServiceResult, err error) {
	m, err := u.managers.Get(ctx, args.Scope)
	if err != nil {
		return r, err
	}
	unit, err := m.Resolve(ctx, call.Limits, args.Unit)
	if err != nil {
		return r, err
	}
	if !unit.Found {
		return r, m.NotFound(ctx, call.Limits, unit.ID)
	}

	// Starting journalctl takes longer than all the rest, so that goes on meanwhile.
	var reading sync.WaitGroup
	var tail journal.Tail
	var tailErr error
	defer reading.Wait()
	reading.Go(func() {
		tail, tailErr = journal.ReadTail(ctx, call, journal.UnitLog{Scope: m.Scope, Unit: unit.ID, Lines: logLines, Transitions: transitionLines})
	})

	var (
		starting, started, stopping, stopped manager.Timestamp
		memory, cpu, tasks                   *manager.Counter
		kind                                 = unit.ID.Type()
	)
	r.Service, err = readService(ctx, m, unit.ID, manager.Properties{
		"Unit.FragmentPath": &r.UnitFile, "Unit.DropInPaths": &r.DropIns, "Unit.NeedDaemonReload": &r.NeedDaemonReload,
		"Unit.InactiveExitTimestamp": &starting, "Unit.ActiveEnterTimestamp": &started,
		"Unit.ActiveExitTimestamp": &stopping, "Unit.InactiveEnterTimestamp": &stopped,
		kind + ".MemoryCurrent": &memory, kind + ".CPUUsageNSec": &cpu, kind + ".TasksCurrent": &tasks,
	})
	if err != nil {
		return r, err
	}
	r.Aliases = unit.Names[1:]
	r.Starting, r.Started, r.Stopping, r.Stopped = starting.Time(), started.Time(), stopping.Time(), stopped.Time()
	r.MemoryBytes, r.Tasks = memory.Value(), tasks.Value()
	if ns := cpu.Value(); ns != nil {
		r.CPUSeconds = new(time.Duration(*ns).Round(time.Millisecond).Seconds())
	}
	if r.FailedDependencies, err = failedDependencies(ctx, m, call.Limits, unit.ID); err != nil {
		return r, err
	}

	reading.Wait()
	r.Logs, r.Transitions = tail.Lines, tail.Transitions
	// A journal that cannot be read is worth a note, not the loss of the rest.
	if tailErr != nil {
		r.Note = "log lines are missing: " + tailErr.Error()
	}
	return r, nil
}

// failedDependencies returns those that have failed, and those that are needed but cannot be loaded.
func failedDependencies(ctx context.Context, m *manager.Manager, limits tool.Limits, id manager.Name) ([]dependency, error) {
	var failed []dependency
	for _, relation := range []string{"Requires", "Requisite", "BindsTo", "Wants"} {
		var names []manager.Name
		if err := m.Read(ctx, id, manager.Properties{"Unit." + relation: &names}); err != nil {
			return nil, err
		}
		slices.Sort(names)
		statuses, err := m.Statuses(ctx, limits, names...)
		if err != nil {
			return nil, err
		}
		for _, s := range statuses {
			if s.ActiveState == "failed" || relation != "Wants" && s.LoadState != "loaded" {
				failed = append(failed, dependency{string(s.Name), relation, s.LoadState, s.ActiveState})
			}
		}
	}
	return failed, nil
}
