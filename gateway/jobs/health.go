package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/docker"
	"fleetmcp/tools/systemd"
	"fleetmcp/tools/tool"
)

// touched is what a change's arguments say of the thing that it may break.
type touched struct {
	tool, action, unit, scope, reloadUnit, container, runAs string
	background                                              bool
	revertAfter                                             tool.Duration
}

func touchedBy(name string, args jsontext.Value) touched {
	// Each is read by itself, since clients send numbers and truth values as strings, and the reverse.
	var members map[string]jsontext.Value
	_ = json.Unmarshal(args, &members) // the tool has decoded them
	text := func(name string) (s string) {
		if value := members[name]; json.Unmarshal(value, &s) != nil {
			return string(value)
		}
		return s
	}
	t := touched{
		tool: name, action: strings.ToLower(text("action")), unit: text("unit"), scope: strings.ToLower(text("scope")), reloadUnit: text("reload_unit"),
		container: text("container"), runAs: text("run_as"), background: strings.TrimSpace(text("background")) == "true",
	}
	_ = t.revertAfter.UnmarshalText([]byte(text("revert_after"))) // most have none
	return t
}

// A watch is the default check: a read that shows whether a unit or a container is up.
type watch struct {
	what, tool string
	args       watchArgs
	// judge returns what changes if it restarts, and why it is not up.
	judge func(result []byte) (mark string, err error)
}

type watchArgs struct {
	Unit  string `json:"unit,omitzero"`
	Scope string `json:"scope,omitzero"`
	Name  string `json:"name,omitzero"`
	RunAs string `json:"run_as,omitzero"`
}

func (t touched) watch() *watch {
	starts := slices.Contains([]string{"start", "restart", "reload", "unpause"}, t.action)
	switch {
	case t.tool == "manage_service" && starts, t.reloadUnit != "":
		unit := cmp.Or(t.unit, t.reloadUnit)
		return &watch{unit, "get_service", watchArgs{Unit: unit, Scope: t.scope, RunAs: t.runAs}, judgeUnit}
	case t.tool == "manage_container" && starts, t.tool == "exec_container":
		return &watch{t.container, "inspect_docker", watchArgs{Name: t.container, RunAs: t.runAs}, judgeContainer}
	}
	return nil
}

func judgeUnit(result []byte) (mark string, err error) {
	var s systemd.Service
	if err := json.Unmarshal(result, &s); err != nil {
		return "", err
	}
	mark = fmt.Sprint(s.ActiveState, " since ", s.Since, " after ", *cmp.Or(s.RestartCount, new(0)))
	// A oneshot unit is inactive from the start, and one that has ended since has another mark.
	if s.ActiveState != "active" && (s.ActiveState != "inactive" || s.Result != "success") {
		err = fmt.Errorf("is %s (%s, result %s)", s.ActiveState, s.SubState, s.Result)
	}
	return mark, err
}

func judgeContainer(result []byte) (mark string, err error) {
	c := docker.InspectResult{Status: new(docker.Status)}
	if err := json.Unmarshal(result, &c); err != nil || c.Status == nil {
		return "", cmp.Or(err, errors.New("has no status"))
	}
	if c.Status.State != "running" || c.Status.Health == "unhealthy" {
		err = fmt.Errorf("is %s", strings.TrimSpace(c.Status.State+" "+c.Status.Health))
	} else if c.Status.Health == "starting" {
		err = errors.New("has yet to pass its own health check, so it needs a longer settle")
	}
	return fmt.Sprint(c.ID, " since ", c.Status.Started, " as ", c.Status.PID), err
}

// health says what counts as healthy.
func (s *spec) health() string {
	switch w := touchedBy(s.Tool, s.Args).watch(); {
	case s.Check != nil:
		args, _ := json.Marshal(s.Check.Arguments, json.Deterministic(true))
		return strings.TrimSuffix(fmt.Sprintf("%s %s succeeds with %s", s.Check.Tool, args, whereOf(s.Check)), " with ")
	case w != nil:
		return w.what + " is up and has not restarted"
	}
	return "the call has succeeded; nothing else is checked"
}

// look makes the read of a watch. Whoever may change a unit may see whether it is up, so the
// change's grant serves: an earlier grant's account may see no containers, or another's units.
func (m *Manager) look(j *job, host string, w *watch) ([]byte, error) {
	result, err := m.askUnder(j, host, w.tool, w.args, true)
	// A node's own policy may leave reading to another account than changing.
	if err != nil && tool.AsError(err).Status == tool.StatusDenied && w.args.Scope != "user" {
		if result, err := m.ask(j, host, w.tool, w.args); err == nil {
			return result, nil
		}
	}
	return result, err
}

// ask makes one call on one host as the job's owner. A result that reports a failure is an error.
func (m *Manager) ask(j *job, host, name string, arguments any) ([]byte, error) {
	return m.askUnder(j, host, name, arguments, false)
}

func (m *Manager) askUnder(j *job, host, name string, arguments any, grantOfChange bool) ([]byte, error) {
	args, err := json.Marshal(arguments, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	c, err := m.call(j.Owner, name, args, host)
	c.Entry.Message = "for " + j.ID
	if err == nil && grantOfChange {
		change, refusal := m.authorise(j, host, 1)
		c.Plan, err = change.Plan, refusal
	} else if err == nil && c.Plan.Approval != "" {
		err = errNeedsApproval(name)
	}
	var outcome merge.Outcome
	if err == nil {
		err = m.Router.Run(m.ctx, c, j.Approval, keep(&outcome))
	}
	m.Router.Record(c, err)
	switch {
	case err != nil:
		return nil, err
	case outcome.Err != nil:
		return nil, outcome.Err
	case outcome.Failed:
		return nil, fmt.Errorf("%.300s", outcome.Result)
	}
	return outcome.Result, nil
}

func errNeedsApproval(name string) error {
	return tool.Denied("approval_required", "the gateway refused: %s needs approval, so it cannot be a check", name)
}

// mark notes, right after the change, what a restart would alter.
func (m *Manager) mark(j *job, host string) (mark string) {
	if w := touchedBy(j.Tool, j.Args).watch(); w != nil && j.Check == nil {
		if result, err := m.look(j, host, w); err == nil {
			mark, _ = w.judge(result)
		}
	}
	return mark
}

// healthy checks a host that has settled, and then keeps a change that would undo itself.
func (m *Manager) healthy(j *job, s step) error {
	t := touchedBy(j.Tool, j.Args)
	if w := t.watch(); j.Check != nil {
		if err := m.check(j, s.Host); err != nil {
			return err
		}
	} else if w != nil {
		result, err := m.look(j, s.Host, w)
		if err != nil {
			return fmt.Errorf("%s could not be checked: %w", w.what, err)
		}
		switch mark, err := w.judge(result); {
		case err != nil:
			return fmt.Errorf("%s %w", w.what, err)
		case s.Mark == "":
			return fmt.Errorf("%s could not be seen right after it, so a restart cannot be ruled out", w.what)
		case mark != s.Mark:
			return fmt.Errorf("%s has stopped or restarted since", w.what)
		}
	}
	if s.Change == "" {
		return nil
	}
	if _, err := m.ask(j, s.Host, "confirm_change", struct {
		Change string `json:"change_id"`
		RunAs  string `json:"run_as,omitzero"`
	}{s.Change, t.runAs}); err != nil {
		return fmt.Errorf("it could not be confirmed: %w", err)
	}
	return nil
}

// vetCheck refuses a check that could never pass or never fail, before any host has the change.
func (m *Manager) vetCheck(user string, check *builtin.Check, selector string) error {
	c, err := m.plan(user, check.Tool, check.Arguments, selector)
	switch {
	case err != nil:
		return fmt.Errorf("check: %w", err)
	case c.Input.Effect.Changes():
		return tool.Invalid("invalid_check", "check: %s can change a host, and a check must only read or probe", check.Tool)
	case c.Plan.Approval != "":
		return errNeedsApproval(check.Tool)
	case whereOf(check) == "" && c.Input.Effect == tool.Read && c.Tool.Describe().Rows() != nil:
		return tool.Invalid("invalid_check", `check: %s succeeds whatever it finds, so the check needs a where of its own, such as "total>0" or "total=0"`, check.Tool)
	}
	if _, _, err := conditionsOf(c.Tool.Describe(), whereOf(check)); err != nil {
		return tool.Invalid("invalid_check", "check: %v", err)
	}
	return nil
}

// whereOf returns a check's condition. Reading a unit that has failed succeeds, and nobody means that by healthy.
func whereOf(check *builtin.Check) string {
	usual := map[string]string{"get_service": "active_state=active", "inspect_docker": "status.state=running"}
	return cmp.Or(strings.TrimSpace(check.Where), usual[check.Tool])
}

// conditionsOf reads where against a tool's rows, or else against its result, in
// which a.b names a field inside another.
func conditionsOf(d *tool.Description, where string) (conditions []tool.Condition, rows string, err error) {
	var rowsErr error
	if list := d.Rows(); list != nil && where != "" {
		if conditions, rowsErr = tool.ParseWhere(where, list.Fields); rowsErr == nil {
			return conditions, list.Name, nil
		}
	}
	if conditions, err = tool.ParseWhere(where, flatten("", d.Result)); err != nil {
		return nil, "", cmp.Or(rowsErr, err)
	}
	return conditions, "", nil
}

func flatten(prefix string, fields tool.Fields) (flat tool.Fields) {
	for _, f := range fields {
		if f.Name = prefix + f.Name; f.Type == tool.Object {
			flat = append(flat, flatten(f.Name+".", f.Fields)...)
		} else {
			flat = append(flat, f)
		}
	}
	return flat
}

func (m *Manager) check(j *job, host string) error {
	result, err := m.ask(j, host, j.Check.Tool, j.Check.Arguments)
	if err != nil {
		return fmt.Errorf("its check failed: %w", err)
	}
	t, _ := m.Tools.Find(j.Check.Tool) // it has just been called
	conditions, rows, err := conditionsOf(t.Describe(), whereOf(j.Check))
	subjects := []jsontext.Value{result}
	if rows != "" {
		if err = json.Unmarshal(member(result, rows), &subjects); len(subjects) == 0 {
			return errors.New("its check found no rows")
		} else if string(member(result, "truncated")) == "true" {
			return errors.New("its check has more rows than were returned: narrow it, or raise its limit")
		}
	}
	for _, subject := range subjects {
		for _, condition := range conditions {
			if value := member(subject, condition.Field.Name); !condition.MatchJSON(value) {
				return fmt.Errorf("its check found %s to be %.200s", condition.Field.Name, cmp.Or(string(value), "absent"))
			}
		}
	}
	return err
}

func member(object jsontext.Value, path string) jsontext.Value {
	for name := range strings.SplitSeq(path, ".") {
		var members map[string]jsontext.Value
		_ = json.Unmarshal(object, &members) // what is no object has no members
		object = members[name]
	}
	return object
}
