package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"fleetmcp/tools/machine"
	"fleetmcp/tools/storage"
	"fleetmcp/tools/systemd"
)

// The lowest score of each severity. Within warnings, what names a cause (a
// unit, a process) scores 60 or more, and what only shows a symptom less.
const (
	critical = 80
	warning  = 40
)

type findings []Finding

// add records a finding, unless one of that kind and subject is there already.
func (fs *findings) add(score int, kind, subject, next, evidence string, args ...any) {
	if slices.ContainsFunc(*fs, func(f Finding) bool { return f.Kind == kind && f.Subject == subject }) {
		return
	}
	severity := "notice"
	if score >= critical {
		severity = "critical"
	} else if score >= warning {
		severity = "warning"
	}
	*fs = append(*fs, Finding{Severity: severity, Kind: kind, Subject: subject, Score: score, Evidence: fmt.Sprintf(evidence, args...), Next: next})
}

// argument writes name=value so that no name from the host can pass for another argument.
func argument(name, value string) string {
	if quoted := strconv.Quote(value); len(quoted) > len(value)+2 || strings.ContainsAny(value, " ='") {
		value = quoted
	}
	return name + "=" + value
}

func (o *observation) judge() []Finding {
	var fs findings
	fs.judgeFilesystems(o.filesystems)
	for i := range o.services {
		fs.judgeService(&o.services[i], o.now)
	}
	fs.judgeMemory(o)
	fs.judgeCPU(o)
	fs.judgeIO(o)
	for _, t := range o.tables {
		if machine.Percent(t.used, t.size) >= 90 {
			fs.add(84, "table_full", t.name, "list_sysctls key="+t.sysctl, "%d of %d %s", t.used, t.size, t.name)
		}
	}
	if o.zombies >= 100 {
		fs.add(25, "zombies", "processes", "list_processes where=state=zombie", "%d ended processes that their parents have not collected", o.zombies)
	}
	if r := o.system.Reboot; r != nil && r.Required {
		fs.add(10, "reboot_required", "host", "get_system sections=reboot", "waiting for a reboot: %s", cmp.Or(strings.Join(r.For, ", "), "an update"))
	}
	return fs
}

func (fs *findings) judgeFilesystems(filesystems []storage.Filesystem) {
	judged := map[[2]int]bool{}
	for _, f := range filesystems {
		mount := string(f.Mountpoint)
		describe, usage := "list_filesystems "+argument("path", mount), "get_disk_usage "+argument("path", mount)+" one_file_system=true"
		// A bind mount repeats its device, and a container's overlay the filesystem beneath it.
		if judged[f.Number] || f.ReadOnly && !f.Aborted && !f.Stuck || f.Type == "overlay" && mount != "/" {
			continue
		}
		judged[f.Number] = true
		switch {
		case f.Stuck:
			fs.add(96, "filesystem_stuck", mount, describe, "%s (%s) does not answer, so whatever touches it hangs", f.Device, f.Type)
		case f.Aborted:
			fs.add(95, "filesystem_read_only", mount, "list_kernel_logs priority=err", "%s is mounted for writing but has gone read-only, as it does after an error", f.Device)
		}
		if f.UsedPercent != nil && *f.UsedPercent >= 90 {
			fs.add(fullness(*f.UsedPercent), "filesystem_full", mount, usage, "%.1f%% used, %d MiB left", *f.UsedPercent, *f.Available>>20)
		}
		if f.InodesUsedPercent != nil && *f.InodesUsedPercent >= 90 {
			fs.add(fullness(*f.InodesUsedPercent), "inodes_full", mount, usage, "%.1f%% of %d inodes used", *f.InodesUsedPercent, *f.Inodes)
		}
	}
}

// fullness is a warning from 90%, and critical from 98%, when writes are about to fail.
func fullness(percent float64) int {
	if percent >= 98 {
		return 92 + int(percent-98)
	}
	return 60 + int(percent-90)
}

func (fs *findings) judgeService(s *systemd.Service, now time.Time) {
	restarts, outcome, next := 0, s.Result, "get_service "+argument("unit", s.Unit)
	if s.RestartCount != nil {
		restarts = *s.RestartCount
	}
	if s.ExecMainStatus != nil && *s.ExecMainStatus != 0 {
		outcome += fmt.Sprintf(" (status %d)", *s.ExecMainStatus)
	}
	waiting, age := strings.HasPrefix(s.SubState, "auto-restart"), now.Sub(s.Since)
	switch {
	case s.ActiveState == "failed" && restarts > 0:
		fs.add(78, "unit_failed", s.Unit, next, "failed with %s, and was given up after %d restarts", outcome, restarts)
	case s.ActiveState == "failed":
		fs.add(75, "unit_failed", s.Unit, next, "failed with %s", outcome)
	case waiting && s.Result == "success" && age >= time.Minute: // Restart=always with a long RestartSec, used as a timer
	case waiting && restarts > 0, restarts >= 3 && age < time.Minute:
		fs.add(88, "unit_looping", s.Unit, next, "restarted %d times, and is now %s", restarts, s.SubState)
	case waiting:
		fs.add(72, "unit_restarted", s.Unit, next, "ended with %s, and waits to be restarted", outcome)
	case age < 24*time.Hour:
		fs.add(30, "unit_restarted", s.Unit, next, "restarted %d times, last %s ago", restarts, age.Round(time.Second))
	}
}

func (fs *findings) judgeMemory(o *observation) {
	const largest = "list_processes sort=rss_bytes order=desc limit=10"
	if m := o.system.Memory; m != nil && m.UsedPercent >= 90 {
		score := 65
		if m.UsedPercent >= 97 {
			score = 87
		}
		fs.add(score, "memory_low", "memory", largest, "%d of %d MiB available, %d MiB in swap", m.Available>>20, m.Total>>20, m.SwapUsed>>20)
	}
	if p := o.system.Pressure; p != nil && p.Memory >= 10 {
		fs.add(58, "memory_pressure", "memory", largest, "tasks waited for memory during %.0f%% of the last minute", p.Memory)
	}

	const kills = `list_kernel_logs grep="Killed process"`
	counts := map[string]int{}
	for _, k := range o.oomKills {
		counts[k.program]++
	}
	for _, k := range slices.Backward(o.oomKills) { // the latest speaks for its program
		score, age := 35, o.now.Sub(k.at)
		if k.at.IsZero() {
			fs.add(score, "oom_kill", k.program, kills, "killed for lack of memory %d times since boot", counts[k.program])
			continue
		} else if age < time.Hour {
			score = 86
		}
		fs.add(score, "oom_kill", k.program, kills, "killed for lack of memory %d times in a day, last %s ago", counts[k.program], age.Round(time.Second))
	}
	if o.undatedKills > 0 {
		fs.add(35, "oom_kill", "host", kills+" run_as=root", "%d processes killed for lack of memory since boot; which and when is not known", o.undatedKills)
	}
}

func (fs *findings) judgeCPU(o *observation) {
	const busiest = "list_processes interval_ms=1000 limit=10"
	saturated := o.cpu != nil && o.cpu.busy+o.cpu.stolen >= 90
	for _, p := range o.busiest {
		if p.wanted < 80 {
			continue
		}
		// One busy CPU of sixty-four is most likely a server at work.
		score := 38
		if saturated || o.system.CPU != nil && p.wanted >= 20*float64(o.system.CPU.Count) {
			score = 70
		}
		who, next := "a process", busiest
		if p.Name != withheld {
			who = fmt.Sprintf("process %d of %s", p.PID, cmp.Or(p.Container, p.Unit, p.User))
			next = "list_processes " + argument("name", p.Name) + " interval_ms=1000"
		}
		fs.add(score, "cpu_hog", p.Name, next, "%s wants %.0f%% of a CPU, and got %.0f%%", who, max(p.wanted, p.CPUPercent), p.CPUPercent)
	}
	if saturated {
		fs.add(55, "cpu_saturated", "cpu", busiest, "the CPUs were %.0f%% busy", o.cpu.busy+o.cpu.stolen)
	}
	if p := o.system.Pressure; p != nil && p.CPU >= 50 && !saturated {
		fs.add(36, "cpu_pressure", "cpu", busiest, "tasks waited for a CPU during %.0f%% of the last minute", p.CPU)
	}
	if o.cpu != nil && o.cpu.stolen >= 20 {
		fs.add(56, "cpu_stolen", "cpu", "get_system sections=cpu,load", "the hypervisor gave %.0f%% of the CPU time to others", o.cpu.stolen)
	}
}

func (fs *findings) judgeIO(o *observation) {
	const blocked = "list_processes where=state=blocked"
	for _, d := range o.disks {
		if d.degraded {
			fs.add(85, "raid_degraded", d.name, "list_disks health=true", "the array lacks a member")
		}
		// A fast drive is often always busy, so its requests must be slow too.
		if d.busyPercent >= 90 && d.latencyMS >= 20 {
			fs.add(57, "disk_busy", d.name, blocked, "busy %.0f%% of the time, at %.0f ms a request", d.busyPercent, d.latencyMS)
		}
	}
	if o.cpu != nil && o.cpu.ioWait >= 20 {
		fs.add(54, "io_wait", "io", blocked, "the CPUs waited for I/O %.0f%% of the time, and %d processes are blocked", o.cpu.ioWait, o.blocked)
	}
	if p := o.system.Pressure; p != nil && p.IO >= 25 {
		fs.add(52, "io_wait", "io", blocked, "tasks waited for I/O during %.0f%% of the last minute", p.IO)
	}
	if cpu := o.system.CPU; cpu != nil && o.blocked >= max(10, 2*cpu.Count) {
		fs.add(50, "processes_blocked", "processes", blocked, "%d processes are in uninterruptible sleep", o.blocked)
	}
}
