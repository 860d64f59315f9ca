package systemd

import (
	"math"
	"slices"
	"testing"
	"time"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// The tests against a real systemd are in e2e/hosts.

func TestBadArguments(t *testing.T) {
	for _, c := range []struct{ tool, args, code string }{
		{"list_services", `{"scope":"all"}`, "invalid_scope"},
		{"list_services", `{"state":"running"}`, "invalid_state"},
		{"list_services", `{"limit":0}`, "invalid_limit"},
		{"list_services", `{"limit":1001}`, "invalid_limit"},
		{"list_timers", `{"sort":"soonest"}`, "invalid_sort"},
		{"list_timers", `{"order":"up"}`, "invalid_order"},
		{"get_service", `{"unit":"--help"}`, "invalid_unit"},
		{"get_service", `{"unit":"*"}`, "invalid_unit"},
		{"manage_service", `{"unit":"a$(touch x)","action":"start"}`, "invalid_unit"},
		{"manage_service", `{"unit":"a","action":"mask"}`, "invalid_action"},
		{"manage_service", `{"unit":"a","action":"stop","scope":"both"}`, "invalid_scope"},
		{"manage_service", `{"unit":"a","action":"start","settle":"1h"}`, "invalid_settle"},
	} {
		declared, err := tool.Catalogue(Tools()).Find(c.tool)
		if err != nil {
			t.Fatal(err)
		}
		// The empty limit keeps a case that wrongly passes away from this machine's units.
		tooltest.Fail(t, tooltest.NewCall(t, tool.Limit{}), declared, c.args, c.code)
	}
}

func TestNextRunIsTheEarlierOfTwoClocks(t *testing.T) {
	const never, second = math.MaxUint64, 1_000_000
	origin := time.Unix(1000, 0)
	for _, c := range []struct {
		wall, monotonic manager.Timestamp
		want            time.Time
	}{
		{0, 0, time.Time{}},
		{never, never, time.Time{}},
		{0, 5 * second, time.Unix(1005, 0)},
		{never, 5 * second, time.Unix(1005, 0)},
		{2000 * second, never, time.Unix(2000, 0)},
		{2000 * second, 5 * second, time.Unix(1005, 0)},
		{1002 * second, 5 * second, time.Unix(1002, 0)},
	} {
		if got := nextRun(c.wall, c.monotonic, origin); !got.Equal(c.want) {
			t.Errorf("nextRun(%d, %d) = %v, want %v", c.wall, c.monotonic, got, c.want)
		}
	}
}

// A healthy systemd never lets a timer fall behind, so this is checked on made-up times.
func TestOverdueTimers(t *testing.T) {
	now := time.Unix(10_000, 0)
	newTimer := func(name, state, result string, next time.Duration) timer {
		made := timer{Unit: name, ActiveState: state, Result: result}
		made.setTimes(now, now.Add(next), time.Time{})
		return made
	}
	late := newTimer("late", "active", "success", -301*time.Second)
	if late.OverdueReason != "its next run was due 5min 1s ago" || *late.UntilNext != -301 || late.SinceLast != nil {
		t.Errorf("got %+v", late)
	}
	summary := summariseTimers([]timer{
		newTimer("broken", "active", "exit-code", time.Hour),
		newTimer("borderline", "active", "success", -300*time.Second),
		late,
		{Unit: "off", ActiveState: "inactive", Result: "success"},
	})
	if summary.OverdueCount != 1 || !slices.Equal(summary.NextDueSoon, []string{"borderline", "broken"}) ||
		!slices.Equal(summary.Problems, []string{"broken", "late"}) || summary.Counts["active"] != 3 {
		t.Errorf("got %+v", summary)
	}
}
