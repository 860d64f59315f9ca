package systemd

import (
	"context"
	"slices"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

func (u *units) listTimersTool() *tool.Tool {
	return tool.Define(tool.Spec[listTimersArgs, listTimersResult]{
		Name:     "list_timers",
		Title:    "List timers",
		Doc:      "Lists systemd timers with their schedule, next and last run, and result. Sorts by name, next, last or state. For cron, use list_crontabs.",
		Effect:   tool.Read,
		Commands: []string{"get timers [NAME_CONTAINS]"},
		Limit:    tool.Units,
		Sort:     "unit",
		Run:      u.listTimers,
	})
}

type listTimersArgs struct {
	unitFilter
	OverdueOnly       bool `json:"overdue_only,omitzero"`
	IncludePersistent bool `json:"include_persistent,omitzero" default:"true" doc:"show the field persistent"`
	tool.ListArgs
}

type listTimersResult struct {
	Timers  []timer       `json:"timers" merge:"rows"`
	Summary *timerSummary `json:"summary,omitzero"`
	Note    string        `json:"note,omitzero"`
	tool.Page
}

type timerSummary struct {
	Counts       map[string]int `json:"counts_by_active_state" merge:"sum"`
	OverdueCount int            `json:"overdue_count" merge:"sum"`
	NextDueSoon  []string       `json:"next_due_soon" merge:"volatile" doc:"the five that run next, the soonest first"`
	Problems     []string       `json:"failed_or_problem_timers" doc:"failed, overdue, or whose unit last failed"`
}

func (u *units) listTimers(ctx context.Context, call *tool.Call, args listTimersArgs) (listTimersResult, error) {
	managers, note, err := u.managers.All(ctx, args.Scope)
	if err != nil {
		return listTimersResult{}, err
	}
	rows := tool.NewRows[timer](call)
	var matched []timer
	for _, m := range managers {
		timers, err := readTimers(ctx, m, call.Limits, args.unitFilter)
		if err != nil {
			return listTimersResult{}, err
		}
		for _, t := range timers {
			if !args.IncludePersistent {
				t.Persistent = nil
			}
			if (t.Overdue || !args.OverdueOnly) && rows.Add(&t) {
				matched = append(matched, t)
			}
		}
	}
	result := listTimersResult{Note: note}
	result.Timers, result.Page = rows.Page()
	if args.Summary {
		result.Summary = summariseTimers(matched)
	}
	return result, nil
}

func readTimers(ctx context.Context, m *manager.Manager, limits tool.Limits, filter unitFilter) ([]timer, error) {
	listed, err := m.List(ctx, limits, "timer", filter.State, filter.NameContains)
	if err != nil {
		return nil, err
	}
	timers := make([]timer, len(listed))
	for i, s := range listed {
		timers[i] = timer{Unit: string(s.Name), Scope: m.Scope, ActiveState: s.ActiveState, SubState: s.SubState}
	}
	return timers, manager.Each(ctx, timers, func(ctx context.Context, t *timer) error { return t.read(ctx, m) })
}

func summariseTimers(timers []timer) *timerSummary {
	const soon = 5
	summary := &timerSummary{Counts: map[string]int{}}
	slices.SortFunc(timers, func(a, b timer) int { return a.NextRun.Compare(b.NextRun) })
	for _, t := range timers {
		summary.Counts[t.ActiveState]++
		if t.Overdue {
			summary.OverdueCount++
		} else if !t.NextRun.IsZero() && len(summary.NextDueSoon) < soon {
			summary.NextDueSoon = append(summary.NextDueSoon, t.Unit)
		}
		if t.Overdue || t.ActiveState == "failed" || t.Result != "success" {
			summary.Problems = append(summary.Problems, t.Unit)
		}
	}
	slices.Sort(summary.Problems)
	return summary
}
