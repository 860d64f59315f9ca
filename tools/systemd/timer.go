package systemd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"fleetmcp/tools/systemd/manager"
)

// overdueAfter is well past the minute by which systemd may delay a timer to save wake-ups.
const overdueAfter = 300 * time.Second

type timer struct {
	Unit          string        `json:"unit" suffix:".timer" merge:"key" alias:"name"`
	Scope         manager.Scope `json:"scope" merge:"key" table:"wide"`
	TriggerUnit   string        `json:"trigger_unit,omitzero" suffix:".service" table:"wide" doc:"the unit that it starts"`
	Schedule      []string      `json:"schedule" doc:"its OnCalendar=, OnBootSec= and similar settings"`
	ActiveState   string        `json:"active_state" enum:"active,inactive,failed" alias:"state"`
	SubState      string        `json:"sub_state" table:"wide"`
	NextRun       time.Time     `json:"next_run_utc,omitzero" merge:"volatile" alias:"next" doc:"absent when none is planned"`
	LastRun       time.Time     `json:"last_run_utc,omitzero" merge:"volatile" alias:"last"`
	UntilNext     *int64        `json:"time_until_next_sec,omitzero" merge:"volatile" unit:"seconds" table:"wide"`
	SinceLast     *int64        `json:"time_since_last_sec,omitzero" merge:"volatile" unit:"seconds" table:"wide"`
	Result        string        `json:"result" doc:"success, or why the timer or the unit that it starts last failed"`
	Persistent    *bool         `json:"persistent,omitzero" table:"wide" doc:"it makes up for a run that was missed while it was off"`
	Overdue       bool          `json:"overdue" doc:"it is active, and its next run is over 300 s past"`
	OverdueReason string        `json:"overdue_reason,omitzero" merge:"volatile" table:"wide"`
}

func (t *timer) read(ctx context.Context, m *manager.Manager) error {
	var (
		calendars []struct {
			Setting, Spec string
			Next          uint64
		}
		intervals []struct {
			Setting      string
			Micros, Next uint64
		}
		nextWall, nextMonotonic, last manager.Timestamp
		wakes                         bool
	)
	err := m.Read(ctx, manager.Name(t.Unit), manager.Properties{
		"Timer.Unit": &t.TriggerUnit, "Timer.Result": &t.Result, "Timer.Persistent": &t.Persistent, "Timer.WakeSystem": &wakes,
		"Timer.TimersCalendar": &calendars, "Timer.TimersMonotonic": &intervals, "Timer.LastTriggerUSec": &last,
		"Timer.NextElapseUSecRealtime": &nextWall, "Timer.NextElapseUSecMonotonic": &nextMonotonic,
	})
	if err != nil {
		return err
	}
	for _, c := range calendars {
		t.Schedule = append(t.Schedule, c.Setting+"="+c.Spec)
	}
	for _, i := range intervals {
		t.Schedule = append(t.Schedule, strings.Replace(i.Setting, "USec", "Sec", 1)+"="+span(time.Duration(i.Micros)*time.Microsecond))
	}
	slices.Sort(t.Schedule)

	// A timer that may wake the machine counts the time that it sleeps.
	origin, err := manager.MonotonicOrigin(wakes)
	if err != nil {
		return err
	}
	t.setTimes(time.Now(), nextRun(nextWall, nextMonotonic, origin), last.Time())
	if trigger := manager.Name(t.TriggerUnit); t.Result == "success" && trigger != "" {
		return m.Read(ctx, trigger, manager.Properties{trigger.Type() + ".Result": &t.Result})
	}
	return nil
}

// nextRun returns the earlier of a timer's next runs on its two clocks, or the zero time.
func nextRun(wall, monotonic manager.Timestamp, origin time.Time) time.Time {
	if monotonic.IsSet() {
		if converted := monotonic + manager.Timestamp(origin.UnixMicro()); !wall.IsSet() || converted < wall {
			wall = converted
		}
	}
	return wall.Time()
}

func (t *timer) setTimes(now, next, last time.Time) {
	t.NextRun, t.LastRun = next, last
	if !last.IsZero() {
		t.SinceLast = new(now.Unix() - last.Unix())
	}
	if next.IsZero() {
		return
	}
	t.UntilNext = new(next.Unix() - now.Unix())
	if late := now.Truncate(time.Second).Sub(next); t.ActiveState == "active" && late > overdueAfter {
		t.Overdue, t.OverdueReason = true, "its next run was due "+span(late)+" ago"
	}
}

// span writes a duration as a unit file would: 1d 12h, 15min.
func span(d time.Duration) string {
	var parts []string
	for _, unit := range []struct {
		name   string
		length time.Duration
	}{{"d", 24 * time.Hour}, {"h", time.Hour}, {"min", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}, {"us", time.Microsecond}} {
		if d >= unit.length {
			parts = append(parts, fmt.Sprintf("%d%s", d/unit.length, unit.name))
			d %= unit.length
		}
	}
	if parts == nil {
		return "0"
	}
	return strings.Join(parts, " ")
}
