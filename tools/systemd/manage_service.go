package systemd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"fleetmcp/tools/journal"
	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

const (
	// jobTime covers systemd's default timeouts for a stop and then a start.
	jobTime   = 190 * time.Second
	maxSettle = 5 * time.Minute
)

var manageService = tool.Define(tool.Spec[manageArgs, manageResult]{
	Name:   "manage_service",
	Title:  "Start, stop or enable a unit",
	Doc:    "Changes a systemd unit, and so those that depend on it. Waits for the job, then watches: a unit that dies or loops is a failure, shown with its log lines.",
	Effect: tool.Change,
	Commands: []string{
		"start service UNIT action=start", "stop service UNIT action=stop", "restart service UNIT action=restart",
		"reload service UNIT action=reload", "enable service UNIT action=enable", "disable service UNIT action=disable",
		"reset-failed service UNIT action=reset-failed", "daemon-reload service UNIT action=daemon-reload",
	},
	Limit:   tool.Units,
	Touches: func(a manageArgs) tool.Targets { return a.Unit.Targets() },
	Timeout: func(a manageArgs) time.Duration { return jobTime + time.Duration(a.Settle) },
	Run:     manage,
})

type manageArgs struct {
	unitArgs
	Action string        `json:"action" enum:"start,stop,restart,reload,enable,disable,reset-failed,daemon-reload"`
	Settle tool.Duration `json:"settle,omitzero" default:"3s" doc:"how long to watch"`
}

func (a manageArgs) Validate() error {
	if time.Duration(a.Settle) > maxSettle {
		return tool.Invalid("invalid_settle", "settle is at most %v", maxSettle)
	}
	return nil
}

type manageResult struct {
	Action  string `json:"action"`
	OK      bool   `json:"ok"`
	Problem string `json:"problem,omitzero" doc:"why it counts as a failure"`
	Service
	JobResult string          `json:"job_result,omitzero" doc:"done, failed, dependency, timeout or canceled"`
	Changes   []string        `json:"changes,omitempty" doc:"the links that enable or disable made or removed"`
	Logs      []journal.Entry `json:"logs,omitempty" merge:"volatile" doc:"after a failure, the unit's lines since the action"`
	Notes     []string        `json:"notes,omitempty"`
}

func (r *manageResult) Failed() bool { return !r.OK }

func manage(ctx context.Context, call *tool.Call, args manageArgs) (manageResult, error) {
	r := manageResult{Action: args.Action}
	m, err := manager.Dial(ctx, args.Scope)
	if err != nil {
		return r, err
	}
	defer m.Close()
	unit, err := m.Resolve(ctx, call.Limits, args.Unit)
	if err != nil {
		return r, err
	}
	// The file of a unit may have just been written or removed: that is what daemon-reload is for.
	if !unit.Found && args.Action != "daemon-reload" {
		return r, m.NotFound(ctx, call.Limits, unit.ID)
	}

	began := time.Now()
	switch args.Action {
	case "start", "stop", "restart", "reload":
		call.Progress(tool.Progress{Message: fmt.Sprintf("waiting for systemd to %s %s", args.Action, unit.ID)})
		r.JobResult, err = m.RunJob(ctx, strings.ToUpper(args.Action[:1])+args.Action[1:]+"Unit", unit.ID)
	case "enable", "disable":
		err = r.changeLinks(ctx, m, unit.ID)
	case "reset-failed":
		err = resetFailed(ctx, m, unit.ID)
	case "daemon-reload":
		err = m.Call(ctx, "Reload", nil)
	}
	if err == nil {
		err = r.observe(ctx, m, unit.ID, time.Duration(args.Settle))
	}
	if r.OK = r.Problem == ""; r.OK || err != nil {
		return r, err
	}
	tail, err := journal.ReadTail(ctx, call, journal.UnitLog{Scope: m.Scope, Unit: unit.ID, Lines: logLines, Since: began})
	if r.Logs = tail.Lines; err != nil {
		r.Notes = append(r.Notes, "log lines are missing: "+err.Error())
	}
	return r, nil
}

// changeLinks enables or disables a unit, and then has systemd read its files again, as systemctl does.
func (r *manageResult) changeLinks(ctx context.Context, m *manager.Manager, id manager.Name) error {
	const runtime, force = false, false
	var changes []struct{ Kind, Link, Target string }
	var err error
	if installable := true; r.Action == "disable" {
		err = m.Call(ctx, "DisableUnitFiles", []any{[]manager.Name{id}, runtime}, &changes)
	} else if err = m.Call(ctx, "EnableUnitFiles", []any{[]manager.Name{id}, runtime, force}, &installable, &changes); !installable {
		return tool.Failed("unit_static", "%s has no [Install] section, so it cannot be enabled: enable the timer, socket or unit that starts it", id)
	}
	if err != nil {
		return err
	}
	for _, c := range changes {
		r.Changes = append(r.Changes, c.Kind+" "+c.Link)
	}
	return m.Call(ctx, "Reload", nil)
}

func resetFailed(ctx context.Context, m *manager.Manager, id manager.Name) error {
	err := m.Call(ctx, "ResetFailedUnit", []any{id})
	if err != nil && tool.AsError(err).Code == "unit_not_found" {
		return nil // it exists but is not in memory, so it has no failure to forget
	}
	return err
}

// CheckUnit reports whether Reload may be asked for a system unit: it is within the call's limits, and exists.
func CheckUnit(ctx context.Context, call *tool.Call, name manager.Name) error {
	m, err := manager.Dial(ctx, manager.System)
	if err != nil {
		return err
	}
	defer m.Close()
	unit, err := m.Resolve(ctx, call.Limits, name)
	if err == nil && !unit.Found {
		return m.NotFound(ctx, call.Limits, unit.ID)
	}
	return err
}

// Reload reloads a system unit under the call's limits, and fails as manage_service would.
func Reload(ctx context.Context, call *tool.Call, name manager.Name) error {
	r, err := manage(ctx, call, manageArgs{unitArgs: unitArgs{name, manager.System}, Action: "reload"})
	if err == nil && !r.OK {
		return tool.Failed("reload_failed", "reloading %s: %s; get_service has its log lines", r.Unit, r.Problem)
	}
	return err
}
