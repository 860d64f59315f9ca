package systemd

import (
	"context"
	"fmt"
	"slices"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

func (u *units) listServicesTool() *tool.Tool {
	return tool.Define(tool.Spec[listServicesArgs, listServicesResult]{
		Name:     "list_services",
		Title:    "List services",
		Doc:      "Lists the services that systemd has loaded, with state and restart count. To learn why one failed, use get_service.",
		Effect:   tool.Read,
		Commands: []string{"get services [NAME_CONTAINS]"},
		Limit:    tool.Units,
		Sort:     "unit",
		Run:      u.listServices,
	})
}

// unitFilter is the arguments that choose units for a listing.
type unitFilter struct {
	Scope        manager.Scope `json:"scope,omitzero" enum:"system,user,both" default:"system" doc:"user is run_as's own manager"`
	State        string        `json:"state,omitzero" enum:"active,inactive,failed,activating,deactivating,reloading"`
	NameContains string        `json:"name_contains,omitzero"`
	Summary      bool          `json:"summary,omitzero" doc:"add counts over every match"`
}

type listServicesArgs struct {
	unitFilter
	tool.ListArgs
}

type listServicesResult struct {
	Services []Service       `json:"services" merge:"rows"`
	Summary  *serviceSummary `json:"summary,omitzero"`
	Note     string          `json:"note,omitzero"`
	tool.Page
}

type serviceSummary struct {
	SystemState  string         `json:"system_state" doc:"the manager's own state: running, degraded, starting and so on"`
	Counts       map[string]int `json:"counts_by_active_state" merge:"sum"`
	FailedUnits  []string       `json:"failed_units"`
	DegradedHint string         `json:"degraded_hint,omitzero" doc:"what to do next, when anything has failed"`
}

func (u *units) listServices(ctx context.Context, call *tool.Call, args listServicesArgs) (listServicesResult, error) {
	managers, note, err := u.managers.All(ctx, args.Scope)
	if err != nil {
		return listServicesResult{}, err
	}
	// Details are read for every unit only if they choose the rows, and else for the page alone.
	var choosing, shown []string
	for _, field := range detailFields() {
		if q := call.Query(); q.Selects(field) {
			choosing = append(choosing, field)
		} else if q.Uses(field) {
			shown = append(shown, field)
		}
	}
	readDetails := func(services []Service, fields []string) error {
		return manager.Each(ctx, services, func(ctx context.Context, s *Service) error {
			of := slices.IndexFunc(managers, func(m *manager.Manager) bool { return m.Scope == s.Scope })
			return s.readDetails(ctx, managers[of], fields)
		})
	}

	var services []Service
	for _, m := range managers {
		listed, err := m.List(ctx, call.Limits, "service", args.State, args.NameContains)
		if err != nil {
			return listServicesResult{}, err
		}
		for _, status := range listed {
			services = append(services, newService(m.Scope, status))
		}
	}
	if err := readDetails(services, choosing); err != nil {
		return listServicesResult{}, err
	}
	rows := tool.NewRows[Service](call)
	services = slices.DeleteFunc(services, func(s Service) bool { return !rows.Add(&s) })

	result := listServicesResult{Note: note}
	result.Services, result.Page = rows.Page()
	if err := readDetails(result.Services, shown); err != nil || !args.Summary {
		return result, err
	}
	state, err := managers[0].State(ctx)
	result.Summary = summariseServices(state, services)
	return result, err
}

func summariseServices(state string, services []Service) *serviceSummary {
	summary := &serviceSummary{SystemState: state, Counts: map[string]int{}}
	for _, s := range services {
		summary.Counts[s.ActiveState]++
		if s.ActiveState == "failed" {
			summary.FailedUnits = append(summary.FailedUnits, s.Unit)
		}
	}
	slices.Sort(summary.FailedUnits)
	if failed := summary.FailedUnits; failed != nil {
		summary.DegradedHint = fmt.Sprintf("%d failed: start with get_service unit=%s", len(failed), failed[0])
	} else if state == "degraded" {
		summary.DegradedHint = "a unit outside this listing has failed: a mount, a socket, or a service that the filters or the grant leave out"
	}
	return summary
}
