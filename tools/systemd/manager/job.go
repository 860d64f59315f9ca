package manager

import (
	"context"

	"github.com/godbus/dbus/v5"

	"fleetmcp/tools/tool"
)

// RunJob calls a method such as StartUnit and waits for its job. It returns
// how the job ended: done, failed, dependency, timeout, canceled and so on.
//
// It is for a connection from Dial, not a Pool's. Until that is closed,
// systemd keeps the unit's state even if it stops and would be forgotten.
func (m *Manager) RunJob(ctx context.Context, method string, unit Name) (string, error) {
	// The job can end before the reply that names it arrives, so listen first.
	signals := make(chan *dbus.Signal, 64)
	m.conn.Signal(signals)
	defer m.conn.RemoveSignal(signals)
	if !m.direct {
		if err := m.conn.AddMatchSignalContext(ctx, dbus.WithMatchSender(service), dbus.WithMatchMember("JobRemoved")); err != nil {
			return "", err
		}
		_ = m.Call(ctx, "RefUnit", []any{unit}) // whatever refuses this refuses the job too, and says why
	}
	var job dbus.ObjectPath
	if err := m.Call(ctx, method, []any{unit, "replace"}, &job); err != nil {
		return "", err
	}
	for {
		select {
		case <-ctx.Done():
			return "", tool.Errorf(tool.StatusUnknown, "job_pending", "the job of %s has not ended yet, and systemd goes on with it: follow it with get_service", unit)
		case signal, open := <-signals:
			if !open {
				return "", tool.Errorf(tool.StatusUnknown, "job_pending", "the connection to systemd ended during the job of %s: see how it went with get_service", unit)
			}
			var id uint32
			var path dbus.ObjectPath
			var name, result string
			if signal.Name == service+".Manager.JobRemoved" && dbus.Store(signal.Body, &id, &path, &name, &result) == nil && path == job {
				return result, nil
			}
		}
	}
}
