package command

import (
	"context"
	"fmt"

	sdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/prometheus/procfs"
)

func scopeName(pid int) string { return fmt.Sprintf("fleetmcp-job-%d.scope", pid) }

// Adopt moves a job's supervisor into a systemd scope of its own, so that it
// outlives the node's service. The node, as root, calls it for a worker that
// asks; a worker can have only its own children moved.
func Adopt(ctx context.Context, worker, pid int) error {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	if stat, err := proc.Stat(); err != nil || stat.PPID != worker {
		return fmt.Errorf("process %d is not a child of worker %d", pid, worker)
	}
	// The manager's own socket answers even while D-Bus is down.
	conn, err := sdbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.StartTransientUnitContext(ctx, scopeName(pid), "fail", []sdbus.Property{
		sdbus.PropDescription("fleetmcp background command"),
		sdbus.PropPids(uint32(pid)),
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, nil)
	return err
}
