package testhost

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

//go:embed boot.sh
var bootScript string

const searchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A boot is one life of a host's PID 1.
type boot struct {
	pid    int
	cgroup string
	ended  chan struct{}
	log    strings.Builder // what PID 1 printed; read only once it has ended
}

// Boot starts a new host and waits until systemd has finished starting. The host is removed when t ends.
func (lan *LAN) Boot(t testing.TB, name string) *Host {
	t.Helper()
	n := 9 + lan.booted.Add(1)
	h := &Host{Name: name, Addr: fmt.Sprint(subnet, n), lan: lan, dir: filepath.Join(lan.space.dir, "hosts", fmt.Sprint(n))}
	check(t, os.MkdirAll(h.dir, 0o755))
	var err error
	h.net, err = newNetns()
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(h.kill(), h.net.Close(), os.RemoveAll(h.dir))) })
	check(t, lan.bridge.ip(
		fmt.Sprintf("link add name veth%d type veth peer name eth0 address 02:77:00:00:00:%02x netns %s", n, n, h.net.path()),
		fmt.Sprintf("link set veth%d master br0 up", n)))
	check(t, h.net.ip("addr add "+h.Addr+"/24 dev eth0", "link set eth0 up"))
	h.PowerOn(t)
	return h
}

// Reboot shuts the host down cleanly and starts it again, with its files and its journal.
func (h *Host) Reboot(t testing.TB) {
	t.Helper()
	const powerOff = syscall.Signal(34 + 4) // SIGRTMIN+4, to systemd
	b := h.boot.Load()
	check(t, syscall.Kill(b.pid, powerOff))
	<-b.ended
	h.PowerOff(t)
	h.PowerOn(t)
}

// PowerOff kills every process of the host at once.
func (h *Host) PowerOff(t testing.TB) {
	t.Helper()
	check(t, h.kill())
}

func (h *Host) kill() error {
	b := h.boot.Load()
	if b == nil {
		return nil
	}
	if err := removeCgroup(b.cgroup); err != nil {
		return err
	}
	<-b.ended
	return nil
}

// PowerOn starts a host that is off, and waits until systemd has finished starting.
func (h *Host) PowerOn(t testing.TB) {
	t.Helper()
	b, err := h.startInit()
	check(t, err)
	h.boot.Store(b)
	check(t, retry(func() error {
		select {
		case <-b.ended:
			t.Fatalf("%s did not boot:\n%s", h.Name, &b.log)
		default:
		}
		// Before this, a command that entered the namespaces would see the machine's files.
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", b.pid)); string(name) != "systemd\n" {
			return errors.New("systemd has not started")
		}
		if state, err := h.Try("timeout 60 systemctl is-system-running --wait"); state != "degraded" {
			return err
		}
		return nil
	}))
}

func (h *Host) startInit() (*boot, error) {
	cgroup, err := os.MkdirTemp(h.lan.space.cgroup, "boot-")
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(cgroup, 0o755); err != nil { // it becomes the host's /sys/fs/cgroup
		return nil, err
	}
	group, err := os.Open(cgroup)
	if err != nil {
		return nil, err
	}
	defer group.Close()

	b := &boot{cgroup: cgroup, ended: make(chan struct{})}
	cmd := exec.Command("bash", "-euc", bootScript, "boot", h.lan.base, h.Name)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = h.dir, []string{searchPath}, &b.log, &b.log
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP,
		UseCgroupFD: true, CgroupFD: int(group.Fd()),
		Setsid:    true,
		Pdeathsig: syscall.SIGKILL, // sent when the starting thread ends, so that thread waits
	}
	started := make(chan error, 2)
	go func() {
		defer close(b.ended)
		started <- h.net.do(func() error {
			if err := cmd.Start(); err != nil {
				return err
			}
			b.pid = cmd.Process.Pid
			started <- nil
			return cmd.Wait()
		})
	}()
	return b, <-started
}
