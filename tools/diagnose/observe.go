package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"fleetmcp/tools/journal"
	"fleetmcp/tools/machine"
	"fleetmcp/tools/process"
	"fleetmcp/tools/storage"
	"fleetmcp/tools/systemd"
	"fleetmcp/tools/tool"
)

// An observation is all that one call saw. What it could not see is nil, and in notes.
type observation struct {
	now         time.Time
	system      machine.System
	cpu         *cpuShares
	disks       []diskLoad
	filesystems []storage.Filesystem
	services    []systemd.Service
	tables      []kernelTable
	oomKills    []oomKill
	// undatedKills counts OOM kills since boot, when the kernel's log cannot be read.
	undatedKills int

	processes, blocked, zombies int
	busiest                     []busyProcess
	largest                     []process.Process

	notes []string
}

// cpuShares are percentages of all CPUs during the sample.
type cpuShares struct{ busy, ioWait, stolen float64 }

type diskLoad struct {
	name                   string
	busyPercent, latencyMS float64
	degraded               bool
}

type busyProcess struct {
	process.Process
	// wanted is the percentage of one CPU that it used or queued for. On a
	// crowded host a spinning process gets little, but still wants it all.
	wanted float64
}

// A kernelTable is a resource that stops the host working when it runs out.
type kernelTable struct {
	name, sysctl string
	used, size   int64
}

type oomKill struct {
	program string
	at      time.Time
}

const (
	shown = 3 // top consumers of each kind
	// withheld stands for a name that the units limit keeps from the caller.
	withheld = "(outside your units)"
	// patience is how long past the sample a part may take. A host in trouble
	// may have a daemon that hangs, which must not cost the other findings.
	patience = 10 * time.Second
)

func observe(ctx context.Context, call *tool.Call, interval time.Duration) *observation {
	ctx, cancel := context.WithTimeout(ctx, interval+patience)
	defer cancel()
	o := &observation{now: time.Now(), system: machine.ReadSystem("cpu", "load", "memory", "pressure", "reboot"), tables: readTables()}
	parts := []struct {
		name string
		read func() error // each sets its own fields
	}{
		{"CPU and I/O", func() error { return o.sampleLoad(ctx, interval) }},
		{"processes", func() error { return o.sampleProcesses(ctx, call, interval) }},
		{"filesystems", func() (err error) { o.filesystems, err = storage.ReadFilesystems(ctx); return }},
		{"services", func() (err error) { o.services, err = systemd.Troubled(ctx, call.Limits); return }},
		{"OOM kills", func() error { return o.readOOMKills(ctx, call.Limits) }},
	}
	failures := make([]error, len(parts))
	var all sync.WaitGroup
	for i, part := range parts {
		all.Go(func() { failures[i] = part.read() })
	}
	all.Wait()

	for i, err := range failures {
		if err != nil {
			o.notes = append(o.notes, fmt.Sprintf("%s not fully checked: %v", parts[i].name, err))
		}
	}
	for section, why := range o.system.Unknown {
		o.notes = append(o.notes, section+" not checked: "+why)
	}
	if !call.Limits.Unlimited(tool.Units) {
		o.notes = append(o.notes, "only the services within the grant's units are checked, and only their processes named")
	}
	slices.Sort(o.notes)
	return o
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (o *observation) sampleLoad(ctx context.Context, interval time.Duration) error {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	before, err1 := proc.Stat()
	disksBefore, err2 := storage.ReadDisks()
	began := time.Now()
	err3 := pause(ctx, interval)
	after, err4 := proc.Stat()
	disksAfter, err5 := storage.ReadDisks()
	if err := cmp.Or(err1, err3, err4); err != nil {
		return err
	}
	o.cpu, o.disks = sharesBetween(before.CPUTotal, after.CPUTotal), loadsBetween(disksBefore, disksAfter, time.Since(began))
	return cmp.Or(err2, err5)
}

func sharesBetween(a, b procfs.CPUStat) *cpuShares {
	working := func(s procfs.CPUStat) float64 { return s.User + s.Nice + s.System + s.IRQ + s.SoftIRQ }
	busy, waiting, stolen := working(b)-working(a), max(0, b.Iowait-a.Iowait), b.Steal-a.Steal // iowait can run backwards
	total := busy + waiting + stolen + b.Idle - a.Idle
	if total <= 0 {
		return nil
	}
	return &cpuShares{machine.Percent(busy, total), machine.Percent(waiting, total), machine.Percent(stolen, total)}
}

func loadsBetween(before, after []*storage.Disk, elapsed time.Duration) (loads []diskLoad) {
	earlier := map[string]*storage.Counters{}
	for _, d := range before {
		earlier[d.Name] = d.Counters
	}
	for _, d := range after {
		load := diskLoad{name: d.Name, degraded: d.Degraded}
		if a, b := earlier[d.Name], d.Counters; a != nil && b != nil && d.Type == "disk" {
			load.busyPercent = min(100, machine.Percent(b.BusySeconds-a.BusySeconds, elapsed.Seconds()))
			if done := b.Reads + b.Writes - a.Reads - a.Writes; done > 0 {
				load.latencyMS = 1000 * (b.ReadSeconds + b.WriteSeconds - a.ReadSeconds - a.WriteSeconds) / float64(done)
			} else if b.InFlight > 0 && a.InFlight > 0 { // nothing came back at all
				load.busyPercent, load.latencyMS = 100, float64(elapsed.Milliseconds())
			}
		}
		loads = append(loads, load)
	}
	return loads
}

// sampleProcesses finds the busiest processes in the first half of the
// interval and watches them through the second, so a short burst is no hog.
func (o *observation) sampleProcesses(ctx context.Context, call *tool.Call, interval time.Duration) error {
	const watched = 8
	table, err := process.Open(call)
	if err != nil {
		return err
	}
	defer table.Close()
	all, err := table.Sample(ctx, 0, interval/2)
	if err != nil {
		return err
	}
	o.processes = len(all)
	for i := range all {
		switch all[i].State {
		case "blocked":
			o.blocked++
		case "zombie":
			o.zombies++
		}
	}
	name := func(p process.Process) process.Process {
		if table.Place(ctx, &p); !call.Limits.Unlimited(tool.Units) && (p.Unit == "" || !call.Limits.Allows(tool.Units, p.Unit)) {
			return process.Process{Name: withheld, CPUPercent: p.CPUPercent, RSS: p.RSS}
		}
		return p
	}
	slices.SortStableFunc(all, func(a, b process.Process) int { return cmp.Compare(b.RSS, a.RSS) })
	for _, p := range all[:min(shown, len(all))] {
		o.largest = append(o.largest, name(p))
	}

	// This process is busy only because it looks.
	all = slices.DeleteFunc(all, func(p process.Process) bool { return p.CPUPercent == 0 || p.PID == os.Getpid() })
	slices.SortStableFunc(all, func(a, b process.Process) int { return cmp.Compare(b.CPUPercent, a.CPUPercent) })
	all = all[:min(watched, len(all))]
	before, began := make([]time.Duration, len(all)), time.Now()
	for i := range all {
		before[i] = table.Demand(&all[i])
	}
	err = pause(ctx, interval/2)
	for i := range all {
		wanted := machine.Percent(int64(max(0, table.Demand(&all[i])-before[i])), int64(time.Since(began)))
		o.busiest = append(o.busiest, busyProcess{name(all[i]), wanted})
	}
	if table.Hidden {
		return cmp.Or(err, errors.New(process.HiddenNote))
	}
	return err
}

// readOOMKills reads the kernel's log only if its counter says that there were any.
func (o *observation) readOOMKills(ctx context.Context, limits tool.Limits) error {
	var count int
	_, counter, _ := strings.Cut(machine.Attribute("/proc/vmstat"), "\noom_kill ")
	if _, err := fmt.Sscan(counter, &count); err == nil && count == 0 {
		return nil
	}
	_, err := journal.KernelLog(ctx, o.now.Add(-24*time.Hour), func(e journal.KernelEntry) {
		if program, ok := oomVictim(e.Message); ok {
			if !limits.Unlimited(tool.Units) {
				program = withheld
			}
			o.oomKills = append(o.oomKills, oomKill{program, e.Time})
		}
	})
	if err != nil {
		o.undatedKills = count
	}
	return err
}

// oomVictim reads "Out of memory: Killed process 123 (name) total-vm:...".
func oomVictim(line string) (string, bool) {
	_, rest, killed := strings.Cut(line, "Killed process ")
	_, rest, _ = strings.Cut(rest, " (")
	name, _, named := strings.Cut(rest, ") total-vm:")
	return name, killed && named
}

func readTables() []kernelTable {
	number := func(file string) int64 {
		first, _, _ := strings.Cut(machine.Attribute("/proc/sys", file), "\t")
		n, _ := strconv.ParseInt(first, 10, 64)
		return n
	}
	_, tasks, _ := strings.Cut(machine.Attribute("/proc/loadavg"), "/") // "0.1 0.2 0.3 RUNNING/ALL LAST_PID"
	tasks, _, _ = strings.Cut(tasks, " ")
	threads, _ := strconv.ParseInt(tasks, 10, 64)
	return slices.DeleteFunc([]kernelTable{
		{"process IDs", "kernel.pid_max", threads, number("kernel/pid_max")},
		{"threads", "kernel.threads-max", threads, number("kernel/threads-max")},
		{"open files", "fs.file-max", number("fs/file-nr"), number("fs/file-max")},
		{"tracked connections", "net.netfilter.nf_conntrack_max", number("net/netfilter/nf_conntrack_count"), number("net/netfilter/nf_conntrack_max")},
	}, func(t kernelTable) bool { return t.size == 0 })
}

func (o *observation) measures() (m Measures) {
	if o.cpu != nil {
		m.CPUBusy, m.IOWait = &o.cpu.busy, &o.cpu.ioWait
	}
	if load, cpu := o.system.Load, o.system.CPU; load != nil && cpu != nil {
		m.LoadPerCPU = new(math.Round(100*load.One/float64(cpu.Count)) / 100)
	}
	if o.system.Memory != nil {
		m.MemoryUsed = &o.system.Memory.UsedPercent
	}
	for _, f := range o.filesystems {
		if f.UsedPercent != nil && !f.ReadOnly && (m.Fullest == nil || *f.UsedPercent > *m.Fullest) {
			m.Fullest = f.UsedPercent
		}
	}
	if o.processes > 0 {
		m.Processes = &o.processes
	}
	return m
}
