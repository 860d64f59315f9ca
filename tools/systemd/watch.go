package systemd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"fleetmcp/tools/systemd/manager"
)

// A sighting is a unit's state at one moment after a change.
type sighting struct {
	Service
	serviceType  string
	triggeredBy  []string
	checkedAt    manager.Timestamp
	conditionMet bool
	stale        bool
}

func sight(ctx context.Context, m *manager.Manager, id manager.Name) (s sighting, err error) {
	s.Service, err = readService(ctx, m, id, manager.Properties{
		"Service.Type": &s.serviceType, "Unit.TriggeredBy": &s.triggeredBy, "Unit.NeedDaemonReload": &s.stale,
		"Unit.ConditionTimestamp": &s.checkedAt, "Unit.ConditionResult": &s.conditionMet,
	})
	return s, err
}

// observe records the unit's state. If the action should leave it running, it
// first watches it until settle has passed or something goes wrong.
func (r *manageResult) observe(ctx context.Context, m *manager.Manager, id manager.Name, settle time.Duration) error {
	const interval = 100 * time.Millisecond
	now, err := sight(ctx, m, id)
	if r.JobResult != "" && r.JobResult != "done" {
		r.Problem = fmt.Sprintf("the %s job ended as %q", r.Action, r.JobResult)
	} else if r.JobResult == "done" && r.Action != "stop" {
		// A restart between two looks is not missed, since systemd counts it.
		restarts := now.restarts()
		for deadline := time.Now().Add(settle); err == nil; now, err = sight(ctx, m, id) {
			left := time.Until(deadline)
			if r.Problem = now.problem(restarts); r.Problem != "" || now.ActiveState == "inactive" || now.SubState == "exited" || left <= 0 {
				break
			}
			time.Sleep(min(interval, left))
		}
	}
	r.Service = now.Service
	if now.stale {
		r.Notes = append(r.Notes, "the unit's files have changed and systemd still uses the old ones: run daemon-reload")
	}
	if r.Action == "stop" && len(now.triggeredBy) > 0 {
		r.Notes = append(r.Notes, strings.Join(now.triggeredBy, ", ")+" can start it again")
	}
	return err
}

// problem says what is wrong with a unit that was just started, if anything.
func (s *sighting) problem(restartsBefore int) string {
	switch {
	case s.ActiveState == "failed", s.ActiveState == "deactivating" && s.Result != "success" && s.Result != "":
		return "it failed after it had started, with the result " + s.Result
	case s.awaitsRestart(), s.restarts() > restartsBefore:
		return "it died after it had started, and systemd restarts it"
	case s.ActiveState != "inactive":
		return ""
	case s.checkedAt.IsSet() && !s.conditionMet, s.Result == "exec-condition":
		return "it did not start, because one of its conditions is not met"
	case s.serviceType == "" || s.serviceType == "oneshot" || len(s.triggeredBy) > 0:
		return "" // it is meant to end
	default:
		return "it exited without an error, and is no longer running"
	}
}
