package manager

import (
	"context"
	"fmt"

	"github.com/godbus/dbus/v5"
)

// A Session is a login that logind knows.
type Session struct {
	User, TTY, RemoteHost string
	Leader                int
	Since                 Timestamp
}

// Sessions returns the open sessions of people, as opposed to those of managers and cron jobs.
func Sessions(ctx context.Context) ([]Session, error) {
	const logind = "org.freedesktop.login1"
	conn, err := dial(ctx, systemBus, true)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	var listed []struct {
		ID         string
		UID        uint32
		User, Seat string
		Path       dbus.ObjectPath
	}
	if err := conn.Object(logind, "/org/freedesktop/login1").CallWithContext(ctx, logind+".Manager.ListSessions", 0).Store(&listed); err != nil {
		return nil, fmt.Errorf("asking logind: %w", err)
	}
	var sessions []Session
	for _, l := range listed {
		var all map[string]any
		err := conn.Object(logind, l.Path).CallWithContext(ctx, "org.freedesktop.DBus.Properties.GetAll", 0, logind+".Session").Store(&all)
		if errorName(err) == "UnknownObject" {
			continue // it has just ended
		} else if err != nil {
			return nil, fmt.Errorf("asking logind: %w", err)
		}
		if class := all["Class"]; class != "user" && class != "user-early" || all["State"] == "closing" {
			continue
		}
		s := Session{User: l.User}
		if err := dbus.Store([]any{all["TTY"], all["RemoteHost"], all["Leader"], all["Timestamp"]}, &s.TTY, &s.RemoteHost, &s.Leader, &s.Since); err != nil {
			return nil, err
		}
		sessions = append(sessions, s)
	}
	return sessions, nil
}
