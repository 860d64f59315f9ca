package command

import (
	"errors"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A leash has the kernel kill a process group when this process dies, however
// it dies. It is a pipe whose two ends each ask for SIGKILL to be sent to the
// group on any event, and the only event that can come is the other's closing.
type leash [2]int

func newLeash() (*leash, error) {
	l := new(leash)
	return l, unix.Pipe2(l[:], unix.O_CLOEXEC)
}

// The calls below fail only for a group that has already gone.

func (l *leash) hold(group int) {
	for _, fd := range l {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETOWN, -group)
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGKILL))
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_ASYNC)
	}
}

func (l *leash) release() {
	for _, fd := range l {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
	}
	unix.Close(l[0])
	unix.Close(l[1])
}

// A family is the processes of one command: those in its session, and their
// descendants. Its group alone would miss what timeout(1), setsid(1) and
// shells with job control start.
type family struct {
	leader int
	// known maps each member seen so far to its start time, since a member
	// that left the session cannot be traced once its parent is dead.
	known map[int]uint64
}

// signal signals the family, and returns how many members it had.
func (f *family) signal(sig unix.Signal) int {
	members := f.members()
	_ = unix.Kill(-f.leader, sig) // what survives is counted by the next call
	for _, m := range members {
		if m.PGRP != f.leader {
			_ = unix.Kill(m.PID, sig)
		}
	}
	return len(members)
}

func (f *family) members() []procfs.ProcStat {
	if f.known == nil {
		f.known = map[int]uint64{}
	}
	var members []procfs.ProcStat
	children := map[int][]procfs.ProcStat{}
	for _, p := range living() {
		if start, ok := f.known[p.PID]; p.Session == f.leader || ok && start == p.Starttime {
			members = append(members, p)
		} else {
			children[p.PPID] = append(children[p.PPID], p)
		}
	}
	for i := 0; i < len(members); i++ {
		f.known[members[i].PID] = members[i].Starttime
		members = append(members, children[members[i].PID]...)
	}
	return members
}

// groupLives reports whether a process of the group still runs.
func groupLives(group int) bool {
	if errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
		return false
	}
	// The kernel counts the dead too, until they are reaped.
	return slices.ContainsFunc(living(), func(p procfs.ProcStat) bool { return p.PGRP == group })
}

// living lists the processes that can be seen and have not exited.
func living() []procfs.ProcStat {
	procs, _ := procfs.AllProcs() // without /proc there is still the group to signal
	stats := make([]procfs.ProcStat, 0, len(procs))
	for _, p := range procs {
		if stat, err := p.Stat(); err == nil && (stat.State != "Z" || stat.NumThreads > 1) {
			stats = append(stats, stat)
		}
	}
	return stats
}
