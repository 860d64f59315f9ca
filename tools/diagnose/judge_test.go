package diagnose

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"fleetmcp/tools/machine"
	"fleetmcp/tools/process"
	"fleetmcp/tools/storage"
	"fleetmcp/tools/systemd"
	"fleetmcp/tools/tool"
)

func filesystem(mount string, minor int, percent float64) storage.Filesystem {
	return storage.Filesystem{Mountpoint: tool.Path(mount), Number: [2]int{8, minor}, UsedPercent: &percent, Available: new(uint64(0))}
}

// healthy is a host at work, with much that only looks like trouble.
func healthy() *observation {
	image := filesystem("/snap/core", 2, 100)
	image.ReadOnly = true
	now := time.Now()
	return &observation{
		now:         now,
		system:      machine.System{CPU: &machine.CPU{Count: 4}, Memory: &machine.Memory{UsedPercent: 85}, Pressure: &machine.Pressure{CPU: 20}, Reboot: &machine.Reboot{}},
		cpu:         &cpuShares{busy: 60, ioWait: 5},
		disks:       []diskLoad{{name: "nvme0n1", busyPercent: 100, latencyMS: 1}},
		filesystems: []storage.Filesystem{filesystem("/", 1, 89), image},
		services:    []systemd.Service{{Unit: "old.service", ActiveState: "active", RestartCount: new(9), Since: now.Add(-48 * time.Hour)}},
		tables:      []kernelTable{{name: "open files", used: 5, size: 10}},
		busiest:     []busyProcess{{process.Process{Name: "postgres", CPUPercent: 50}, 55}},
	}
}

func verdict(o *observation) string {
	found := o.judge()
	slices.SortStableFunc(found, func(a, b Finding) int { return b.Score - a.Score })
	var words []string
	for _, f := range found {
		words = append(words, f.Severity+" "+f.Kind+" "+f.Subject)
	}
	return strings.Join(words, ", ")
}

func TestCausesComeBeforeSymptoms(t *testing.T) {
	hog := []busyProcess{{process.Process{Name: "spin", CPUPercent: 12}, 99}}
	service := func(active, sub string, restarts int) func(*observation) {
		return func(o *observation) {
			o.services = []systemd.Service{{Unit: "a.service", ActiveState: active, SubState: sub, Result: "exit-code", RestartCount: &restarts, Since: o.now.Add(-time.Second)}}
		}
	}
	for _, c := range []struct {
		plant func(*observation)
		want  string
	}{
		{func(*observation) {}, ""},
		{func(o *observation) { *o = observation{} }, ""},
		{func(o *observation) { o.busiest, o.cpu.busy = hog, 100 }, "warning cpu_hog spin, warning cpu_saturated cpu"},
		{func(o *observation) { o.busiest, o.system.CPU.Count = hog, 64 }, "notice cpu_hog spin"},
		{func(o *observation) {
			o.filesystems = []storage.Filesystem{filesystem("/a", 3, 91), filesystem("/b", 4, 100), filesystem("/b-again", 4, 100)}
		}, "critical filesystem_full /b, warning filesystem_full /a"},
		{func(o *observation) {
			o.filesystems[0].Inodes, o.filesystems[0].InodesUsedPercent = new(uint64(9)), new(100.0)
		}, "critical inodes_full /"},
		{func(o *observation) { o.filesystems[0].Stuck, o.blocked = true, 40 }, "critical filesystem_stuck /, warning processes_blocked processes"},
		{func(o *observation) { o.filesystems[0].ReadOnly, o.filesystems[0].Aborted = true, true }, "critical filesystem_read_only /"},
		{service("activating", "auto-restart", 1), "critical unit_looping a.service"},
		{service("active", "running", 30), "critical unit_looping a.service"},
		{service("active", "running", 1), "notice unit_restarted a.service"},
		{service("failed", "failed", 0), "warning unit_failed a.service"},
		{func(o *observation) {
			o.oomKills, o.system.Pressure.Memory = []oomKill{{"old", o.now.Add(-5 * time.Hour)}, {"java", o.now.Add(-time.Minute)}}, 30
		}, "critical oom_kill java, warning memory_pressure memory, notice oom_kill old"},
		{func(o *observation) { o.system.Memory.UsedPercent = 98 }, "critical memory_low memory"},
		{func(o *observation) { o.disks[0].latencyMS, o.cpu.ioWait, o.system.Pressure.IO = 200, 30, 60 }, "warning disk_busy nvme0n1, warning io_wait io"},
		{func(o *observation) { o.disks[0].degraded = true }, "critical raid_degraded nvme0n1"},
		{func(o *observation) { o.tables[0].used, o.system.Reboot.Required = 10, true }, "critical table_full open files, notice reboot_required host"},
	} {
		o := healthy()
		c.plant(o)
		if got := verdict(o); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestNameCannotAddAnArgumentToTheNextCall(t *testing.T) {
	for value, want := range map[string]string{"/var": "path=/var", "/a run_as=root": `path="/a run_as=root"`, "/a\nb": `path="/a\nb"`} {
		if got := argument("path", value); got != want {
			t.Error(got)
		}
	}
}

func TestSamples(t *testing.T) {
	if got := sharesBetween(procfs.CPUStat{User: 5, Iowait: 1}, procfs.CPUStat{User: 8, System: 2, Iowait: 3, Steal: 1, Idle: 2}); *got != (cpuShares{50, 20, 10}) {
		t.Errorf("%+v", got)
	}
	if got := sharesBetween(procfs.CPUStat{}, procfs.CPUStat{}); got != nil {
		t.Errorf("no time passed, yet %+v", got)
	}
	disks := func(slow, dead storage.Counters) []*storage.Disk {
		return []*storage.Disk{{Name: "slow", Type: "disk", Counters: &slow}, {Name: "dead", Type: "disk", Counters: &dead}}
	}
	waiting := storage.Counters{InFlight: 3}
	got := loadsBetween(disks(storage.Counters{}, waiting), disks(storage.Counters{Reads: 4, ReadSeconds: 1, BusySeconds: 0.5}, waiting), time.Second)
	if !slices.Equal(got, []diskLoad{{"slow", 50, 250, false}, {"dead", 100, 1000, false}}) {
		t.Errorf("%+v", got)
	}
}

func TestOOMVictim(t *testing.T) {
	if name, ok := oomVictim("Memory cgroup out of memory: Killed process 12 (a (b)) total-vm:1kB, anon-rss:1kB"); !ok || name != "a (b)" {
		t.Error(name, ok)
	}
	if name, ok := oomVictim("oom_reaper: reaped process 12 (a), now anon-rss:0kB"); ok {
		t.Error(name)
	}
}
