package systemd

import (
	"context"
	"maps"
	"slices"
	"time"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

// Service is the state of one unit.
type Service struct {
	Unit           string        `json:"unit" suffix:".service" merge:"key" alias:"name"`
	Scope          manager.Scope `json:"scope" merge:"key" table:"wide" redact:"done"`
	LoadState      string        `json:"load_state" table:"wide" redact:"done"`
	ActiveState    string        `json:"active_state" enum:"active,inactive,failed,activating,deactivating,reloading,refreshing,maintenance" alias:"state" redact:"done"`
	SubState       string        `json:"sub_state" redact:"done"`
	UnitFileState  string        `json:"unit_file_state,omitzero" redact:"done" doc:"enabled, disabled, static, masked and so on"`
	Since          time.Time     `json:"since_utc,omitzero" merge:"volatile" doc:"when it entered its active_state"`
	MainPID        int           `json:"main_pid,omitzero" merge:"volatile" table:"wide"`
	ExecMainStatus *int          `json:"exec_main_status,omitzero" table:"wide" doc:"exit code or signal of the last main process"`
	Result         string        `json:"result,omitzero" redact:"done" doc:"success, or why it last stopped"`
	RestartCount   *int          `json:"restart_count,omitzero" merge:"volatile" doc:"automatic restarts since it was last started by request"`
	Description    string        `json:"description"`
}

func newService(scope manager.Scope, s manager.Status) Service {
	return Service{
		Unit: string(s.Name), Scope: scope, Description: s.Description,
		LoadState: s.LoadState, ActiveState: s.ActiveState, SubState: s.SubState,
	}
}

// detailFields are those that a listing lacks. Each costs a D-Bus call for each unit.
func detailFields() []string {
	return []string{"unit_file_state", "since_utc", "main_pid", "exec_main_status", "result", "restart_count"}
}

// readDetails fills in some of detailFields.
func (s *Service) readDetails(ctx context.Context, m *manager.Manager, fields []string) error {
	return s.readWith(ctx, m, fields, nil)
}

// readWith is readDetails that reads further properties in the same round trip.
func (s *Service) readWith(ctx context.Context, m *manager.Manager, fields []string, more manager.Properties) error {
	name := manager.Name(s.Unit)
	since := new(manager.Timestamp)
	properties := make(manager.Properties, len(fields)+len(more))
	maps.Copy(properties, more)
	for _, field := range fields {
		switch field {
		case "unit_file_state":
			properties["Unit.UnitFileState"] = &s.UnitFileState
		case "since_utc":
			property := "Unit." + sinceProperty(s.ActiveState)
			if shared, ok := more[property].(*manager.Timestamp); ok {
				since = shared
			}
			properties[property] = since
		case "main_pid":
			if s.SubState != "dead" && s.SubState != "exited" && s.SubState != "failed" { // these have none
				properties["Service.MainPID"] = &s.MainPID
			}
		case "exec_main_status":
			properties["Service.ExecMainStatus"] = &s.ExecMainStatus
		case "result":
			properties[name.Type()+".Result"] = &s.Result
		case "restart_count":
			properties["Service.NRestarts"] = &s.RestartCount
		}
	}
	err := m.Read(ctx, name, properties)
	if since.IsSet() {
		s.Since = since.Time()
	}
	return err
}

// sinceProperty names the time that systemctl status shows beside a state.
func sinceProperty(activeState string) string {
	switch activeState {
	case "inactive", "failed":
		return "InactiveEnterTimestamp"
	case "activating":
		return "InactiveExitTimestamp"
	case "deactivating":
		return "ActiveExitTimestamp"
	default:
		return "ActiveEnterTimestamp"
	}
}

// readService reads one unit whole, and any further properties of it. Its
// states come in one reply: asked one by one, they could be of different moments.
func readService(ctx context.Context, m *manager.Manager, id manager.Name, more manager.Properties) (Service, error) {
	status, err := m.Status(ctx, id)
	if err != nil {
		return Service{}, err
	}
	s := newService(m.Scope, status)
	err = s.readWith(ctx, m, detailFields(), more)
	return s, err
}

// Troubled returns the system's services within the limits that have failed,
// wait to be restarted, or have been restarted automatically.
func Troubled(ctx context.Context, limits tool.Limits) ([]Service, error) {
	m, err := manager.Dial(ctx, manager.System)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	listed, err := m.List(ctx, limits, "service", "", "")
	if err != nil {
		return nil, err
	}
	var services []Service
	for _, status := range listed {
		if status.ActiveState != "inactive" {
			services = append(services, newService(m.Scope, status))
		}
	}
	err = manager.Each(ctx, services, func(ctx context.Context, s *Service) error {
		if err := s.readDetails(ctx, m, []string{"restart_count"}); err != nil || !s.troubled() {
			return err
		}
		return s.readDetails(ctx, m, detailFields())
	})
	return slices.DeleteFunc(services, func(s Service) bool { return !s.troubled() }), err
}

func (s *Service) troubled() bool {
	return s.ActiveState == "failed" || s.awaitsRestart() || s.restarts() > 0
}

func (s *Service) awaitsRestart() bool {
	return s.SubState == "auto-restart" || s.SubState == "auto-restart-queued"
}

func (s *Service) restarts() int {
	if s.RestartCount == nil {
		return 0
	}
	return *s.RestartCount
}
