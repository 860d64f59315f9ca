// Package manager talks to a systemd service manager over D-Bus, and applies
// a grant's units limit to every name that a unit goes by.
package manager

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sync/semaphore"

	"fleetmcp/tools/tool"
)

// Scope says whose manager is meant.
type Scope string

// The scopes. User is the manager of the account that the process runs as.
const (
	System Scope = "system"
	User   Scope = "user"
	Both   Scope = "both"
)

// The errors of a manager that does not exist.
var (
	errNoSystemd     = tool.Failed("systemd_unavailable", "this host does not run systemd")
	errNoUserManager = tool.Failed("no_user_manager", "this account has no running user manager: choose another run_as, or run loginctl enable-linger for it")
)

const (
	systemBus = "/run/dbus/system_bus_socket"
	// maxPending is under the 128 unanswered calls that a system bus allows one connection.
	maxPending = 100
)

// A Manager is a connection to one service manager. It is safe for concurrent use.
type Manager struct {
	Scope Scope

	conn    *dbus.Conn
	direct  bool // no bus lies between
	pending *semaphore.Weighted
}

// Dial connects to the system's or the user's manager. The connection outlives ctx.
func Dial(ctx context.Context, scope Scope) (*Manager, error) {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return nil, errNoSystemd
	}
	bus, private := systemBus, "/run/systemd/private"
	if scope == User {
		dir := "/run/user/" + strconv.Itoa(os.Geteuid())
		bus, private = dir+"/bus", dir+"/systemd/private"
		if _, err := os.Stat(private); err != nil {
			return nil, errNoUserManager
		}
	}
	conn, busErr := dial(ctx, bus, true)
	if busErr != nil {
		// A manager also serves its own account directly, which matters most when D-Bus is what broke.
		var err error
		if conn, err = dial(ctx, private, false); err != nil {
			return nil, tool.Failed("systemd_unavailable", "cannot reach systemd through D-Bus (%v): start dbus, or use run_as=root", busErr)
		}
	}
	return &Manager{Scope: scope, conn: conn, direct: busErr != nil, pending: semaphore.NewWeighted(maxPending)}, nil
}

func dial(ctx context.Context, socket string, isBus bool) (*dbus.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	conn, err := dbus.NewConn(struct {
		io.Reader
		io.WriteCloser
	}{bufio.NewReaderSize(raw, 32<<10), raw})
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })() // the greeting takes no context
	if err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err == nil && isBus {
		err = conn.Hello()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("greeting %s: %w", socket, err)
	}
	return conn, nil
}

// Close ends a connection that Dial made.
func (m *Manager) Close() error { return m.conn.Close() }

// A Pool keeps connections between calls, and replaces one that has broken. The zero value is ready.
type Pool struct {
	system, user kept
}

type kept struct {
	mu      sync.Mutex
	manager *Manager
}

// Get returns the system's or the user's manager, which the caller must not close.
func (p *Pool) Get(ctx context.Context, scope Scope) (*Manager, error) {
	k := &p.system
	if scope == User {
		k = &p.user
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	var err error
	if k.manager == nil || !k.manager.conn.Connected() {
		k.manager, err = Dial(ctx, scope)
	}
	return k.manager, err
}

// All returns the managers of a scope. If Both finds only the system's, the note says so.
func (p *Pool) All(ctx context.Context, scope Scope) (managers []*Manager, note string, err error) {
	scopes := []Scope{scope}
	if scope == Both {
		scopes = []Scope{System, User}
	}
	for _, s := range scopes {
		m, err := p.Get(ctx, s)
		if scope == Both && errors.Is(err, errNoUserManager) {
			return managers, "this account has no running user manager, so only the system's units are shown", nil
		} else if err != nil {
			return nil, "", err
		}
		managers = append(managers, m)
	}
	return managers, "", nil
}
