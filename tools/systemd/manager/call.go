package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"fleetmcp/tools/tool"
)

const (
	service     = "org.freedesktop.systemd1"
	managerPath = "/org/freedesktop/systemd1"
	getProperty = "org.freedesktop.DBus.Properties.Get"
)

// Properties maps names such as "Service.MainPID" to pointers that take their values.
type Properties map[string]any

// Call calls a method of the manager, and stores its replies in the pointers of into.
func (m *Manager) Call(ctx context.Context, method string, args []any, into ...any) error {
	if err := m.pending.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.pending.Release(1)
	reply := m.conn.Object(service, managerPath).CallWithContext(ctx, service+".Manager."+method, 0, args...)
	if reply.Err != nil || into == nil {
		return explain(reply.Err)
	}
	return reply.Store(into...)
}

// State returns the manager's overall state, such as running, degraded or starting.
func (m *Manager) State(ctx context.Context) (state string, err error) {
	err = m.read(ctx, managerPath, Properties{"Manager.SystemState": &state})
	return state, err
}

// Read reads properties of a unit, loading it if need be. One that the unit's
// type or this version of systemd lacks keeps its value.
func (m *Manager) Read(ctx context.Context, unit Name, properties Properties) error {
	return m.read(ctx, objectPath(unit), properties)
}

// read asks for each property by itself, all at once: GetAll would have systemd compute some three hundred.
func (m *Manager) read(ctx context.Context, path dbus.ObjectPath, properties Properties) error {
	if err := m.pending.Acquire(ctx, int64(len(properties))); err != nil {
		return err
	}
	defer m.pending.Release(int64(len(properties)))
	object := m.conn.Object(service, path)
	done := make(chan *dbus.Call, len(properties))
	asked := make(map[*dbus.Call]string, len(properties))
	for name := range properties {
		kind, property, _ := strings.Cut(name, ".")
		asked[object.GoWithContext(ctx, getProperty, 0, done, service+"."+kind, property)] = name
	}
	var failure error
	for range properties {
		reply := <-done
		err := reply.Err
		if err == nil {
			err = reply.Store(properties[asked[reply]])
		}
		if name := errorName(err); err != nil && name != "UnknownProperty" && name != "UnknownInterface" {
			failure = cmp.Or(failure, fmt.Errorf("reading %s: %w", asked[reply], explain(err)))
		}
	}
	return failure
}

func objectPath(unit Name) dbus.ObjectPath {
	path := []byte(managerPath + "/unit/")
	for i, c := range []byte(unit) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || i > 0 && '0' <= c && c <= '9' {
			path = append(path, c)
		} else {
			path = fmt.Appendf(path, "_%02x", c)
		}
	}
	return dbus.ObjectPath(path)
}

// errorName returns the last word of a D-Bus error's name.
func errorName(err error) string {
	e, _ := errors.AsType[dbus.Error](err)
	return e.Name[strings.LastIndexByte(e.Name, '.')+1:]
}

// explain gives the errors that a caller can act on their codes.
func explain(err error) error {
	switch errorName(err) {
	case "":
		return err
	case "AccessDenied", "InteractiveAuthorizationRequired":
		return tool.Failed("permission_denied", "systemd does not let this account do that: use run_as=root, or scope=user for the account's own units")
	case "NoSuchUnit":
		return tool.Failed("unit_not_found", "%v", err)
	case "UnitMasked":
		return tool.Failed("unit_masked", "%v", err)
	case "ServiceUnknown", "NameHasNoOwner", "NoReply", "TimedOut":
		return tool.Failed("systemd_unavailable", "systemd does not answer on D-Bus (%v): try again", err)
	default:
		return tool.Failed("systemd_refused", "systemd refused: %v", err)
	}
}

// Counter is one of systemd's numbers, of which the largest means "not known".
type Counter uint64

// Value returns the number, or nil if it is not known.
func (c *Counter) Value() *uint64 {
	if c == nil || *c == math.MaxUint64 {
		return nil
	}
	return (*uint64)(c)
}

// Timestamp is a moment in microseconds, on the wall clock unless its property says otherwise.
type Timestamp uint64

// IsSet reports whether there is such a moment: systemd has two ways to say "never".
func (t Timestamp) IsSet() bool { return t != 0 && t != math.MaxUint64 }

// Time returns the moment in UTC and whole seconds, or the zero time.
func (t Timestamp) Time() time.Time {
	if !t.IsSet() {
		return time.Time{}
	}
	return time.UnixMicro(int64(t)).UTC().Truncate(time.Second)
}
