package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/machine"
	"fleetmcp/tools/machine/account"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// Process is one process.
type Process struct {
	PID           int       `json:"pid" merge:"volatile"`
	PPID          int       `json:"ppid" merge:"volatile" table:"wide"`
	User          string    `json:"user" merge:"key"`
	Name          string    `json:"name" merge:"key" doc:"the kernel's name for it, often cut to 15 bytes"`
	State         string    `json:"state" merge:"volatile" enum:"running,sleeping,blocked,stopped,zombie,idle" doc:"blocked is uninterruptible sleep"`
	CPUPercent    float64   `json:"cpu_percent" merge:"volatile" unit:"percent" alias:"cpu" doc:"of one CPU, over interval_ms or else over its whole life"`
	CPUSeconds    float64   `json:"cpu_seconds" merge:"volatile" unit:"seconds" table:"wide"`
	RSS           int64     `json:"rss_bytes" merge:"volatile" unit:"bytes" alias:"memory" doc:"resident memory"`
	MemoryPercent *float64  `json:"memory_percent,omitzero" merge:"volatile" unit:"percent" table:"wide"`
	Threads       int       `json:"threads" merge:"volatile" table:"wide"`
	Nice          int       `json:"nice,omitzero" table:"wide"`
	StartedAt     time.Time `json:"started_utc" merge:"volatile" alias:"started" table:"wide"`
	Unit          string    `json:"unit,omitzero" suffix:".service" doc:"its systemd unit"`
	Container     string    `json:"container,omitzero" doc:"the name, or the short ID where the account cannot ask Docker"`
	Command       string    `json:"command,omitzero" merge:"volatile" redact:"done" doc:"ends in … if cut; none for kernel threads and zombies"`

	uid  uint32
	stat stat
}

// A Table reads processes for one call. It is not safe for concurrent use.
type Table struct {
	dir        *procDir
	call       *tool.Call
	containers *containerNames
	// Hidden says that the kernel kept some processes from this account.
	Hidden bool
}

// HiddenNote is what a result says when its Table is Hidden.
const HiddenNote = "other accounts' processes are hidden from this account (hidepid): run as root to see them"

// Open returns a table, which the caller must close.
func Open(call *tool.Call) (*Table, error) {
	dir, err := openDir("/proc")
	if err != nil {
		return nil, err
	}
	t := &Table{dir: dir, call: call, containers: new(containerNames)}
	t.Hidden = unix.Faccessat(dir.fd, "1/stat", unix.R_OK, 0) != nil
	return t, nil
}

// Close releases the table.
func (t *Table) Close() { t.dir.close() }

// Sample reads every process, or only the one with a non-zero pid. With an
// interval it measures their CPU use over that time. Unit, Container and
// Command are left for Place and Command.
func (t *Table) Sample(ctx context.Context, pid int, interval time.Duration) ([]Process, error) {
	type identity struct {
		pid   int
		start int64
	}
	spent := map[identity]int64{}
	began := time.Now()
	if interval > 0 {
		before, err := t.scan(ctx, pid)
		if err != nil {
			return nil, err
		}
		for i := range before {
			spent[identity{before[i].PID, before[i].stat.startTicks}] = before[i].stat.cpuTicks
		}
		select {
		case <-time.After(time.Until(began.Add(interval))):
		case <-ctx.Done():
		}
	}
	elapsed := time.Since(began)
	processes, err := t.scan(ctx, pid)
	if err == nil {
		err = complete(ctx, processes)
	}
	for i := 0; interval > 0 && i < len(processes); i++ {
		p := &processes[i]
		p.CPUPercent = machine.Percent(float64(p.stat.cpuTicks-spent[identity{p.PID, p.stat.startTicks}]), elapsed.Seconds()*ticksPerSecond)
	}
	return processes, err
}

func (t *Table) scan(ctx context.Context, only int) (processes []Process, err error) {
	pids, err := t.dir.numbers()
	if err != nil {
		return nil, err
	}
	if only != 0 { // /proc would also answer for a thread, which it does not list
		pids = slices.DeleteFunc(pids, func(pid int) bool { return pid != only })
	}
	processes, failures := make([]Process, len(pids)), make([]error, len(pids))
	t.inParallel(ctx, len(pids), func(t *Table, i int) bool {
		processes[i], failures[i] = readProcess(t.dir, strconv.Itoa(pids[i]), pids[i])
		return true
	})
	for _, err := range failures {
		if errors.Is(err, fs.ErrPermission) {
			t.Hidden = true
		} else if err != nil && !isGone(err) {
			return nil, err
		}
	}
	return slices.DeleteFunc(processes, func(p Process) bool { return p.PID == 0 }), ctx.Err()
}

// inParallel starts work on 0 to n-1 in order, until it returns false. Nearly all
// the time is the kernel's, so a few readers, each with a Table of its own, cut it.
func (t *Table) inParallel(ctx context.Context, n int, work func(t *Table, i int) (more bool)) {
	const most, worthOne = 4, 32
	var (
		next    atomic.Int64
		readers sync.WaitGroup
	)
	read := func(t *Table) {
		for i := int(next.Add(1) - 1); i < n && ctx.Err() == nil && work(t, i); {
			i = int(next.Add(1) - 1)
		}
	}
	for range min(runtime.GOMAXPROCS(0), most, n/worthOne) - 1 {
		other := *t
		other.dir = &procDir{fd: t.dir.fd, buf: make([]byte, 4096)}
		readers.Go(func() { read(&other) })
	}
	read(t)
	readers.Wait()
}

func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

// readProcess reads the process whose folder is name within dir.
func readProcess(dir *procDir, name string, pid int) (Process, error) {
	// The folder, unlike the files in it, always belongs to the effective user.
	var folder unix.Stat_t
	if err := unix.Fstatat(dir.fd, name, &folder, 0); err != nil {
		return Process{}, err
	}
	line, err := dir.read(name+"/stat", 4096)
	if err != nil {
		return Process{}, err
	}
	s, err := parseStat(line)
	return Process{PID: pid, uid: folder.Uid, stat: s}, err
}

// complete derives the fields that are shown from those that were read.
func complete(ctx context.Context, processes []Process) error {
	up, err := machine.SinceBoot()
	if err != nil {
		return err
	}
	booted := time.Now().Add(-up).UTC()
	memory := machine.ReadSystem("memory").Memory
	uids := make([]uint32, len(processes))
	for i := range processes {
		uids[i] = processes[i].uid
	}
	users := account.Names(ctx, uids)
	for i := range processes {
		p, s := &processes[i], &processes[i].stat
		started := time.Duration(s.startTicks) * (time.Second / ticksPerSecond)
		p.PPID, p.User, p.Name, p.State, p.Threads, p.Nice = s.ppid, users[p.uid], s.name, s.stateName(), s.threads, s.nice
		p.CPUSeconds = float64(s.cpuTicks) / ticksPerSecond
		p.CPUPercent = machine.Percent(p.CPUSeconds, max(up-started, time.Second/ticksPerSecond).Seconds())
		p.StartedAt = booted.Add(started).Truncate(time.Second)
		if p.RSS = s.rssPages * int64(os.Getpagesize()); memory != nil {
			p.MemoryPercent = new(machine.Percent(p.RSS, int64(memory.Total)))
		}
	}
	return nil
}

// Place fills in the process's unit and container.
func (t *Table) Place(ctx context.Context, p *Process) {
	if !p.stat.kernel {
		text, _ := t.dir.read(strconv.Itoa(p.PID)+"/cgroup", maxCgroup)
		t.place(ctx, p, parseCgroup(string(text)))
	}
}

const maxCgroup = 1 << 16

func (t *Table) place(ctx context.Context, p *Process, at placement) {
	if p.Unit = at.unit; at.containerID == "" {
		return
	}
	p.Container = t.containers.find(ctx, t.call, at.containerID)
}

// maxCommand is how much of a command line a listing searches. More is read
// than that, so that a secret at the cut is still recognised.
const maxCommand = 8 << 10

// Command fills in the process's command line, redacted.
func (t *Table) Command(p *Process) {
	if !p.stat.kernel {
		text, _ := t.dir.read(strconv.Itoa(p.PID)+"/cmdline", maxCommand+redact.Context)
		p.Command = tool.Abridge(strings.Join(t.call.Redactor.Argv(splitNul(text)), " "), maxCommand)
	}
}

// Demand returns how long the threads of p have run or queued to run, in all.
// Where the kernel does not count queueing it is their CPU time alone, and for
// a process that has ended it is 0.
func (t *Table) Demand(p *Process) (demand time.Duration) {
	name := strconv.Itoa(p.PID)
	now, err := readProcess(t.dir, name, p.PID)
	if err != nil || now.stat.startTicks != p.stat.startTicks {
		return 0
	}
	// Threads that have ended are counted in the process's CPU time, but have no schedstat.
	demand = time.Duration(now.stat.cpuTicks) * (time.Second / ticksPerSecond)
	tasks, err := t.dir.sub(name + "/task")
	if err != nil {
		return demand
	}
	defer tasks.close()
	threads, _ := tasks.numbers()
	for _, thread := range threads {
		var ran, queued time.Duration
		text, _ := tasks.read(strconv.Itoa(thread)+"/schedstat", 256)
		if _, err := fmt.Sscan(string(text), &ran, &queued); err == nil {
			demand += queued
		}
	}
	return demand
}
