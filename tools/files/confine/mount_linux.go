package confine

import (
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
)

// stuckAfter is how long a mount may take to answer before it counts as stuck.
const stuckAfter = 2 * time.Second

// probes is process-wide because blocked threads are: however many calls meet a
// stuck mount, one thread waits on it.
var probes singleflight.Group

type filesystem struct {
	device uint64
	magic  int64 // 0 for the root filesystem, which is taken to be an ordinary one
}

var rootFilesystem = sync.OnceValue(func() filesystem {
	var st unix.Statx_t
	_ = lstat(unix.AT_FDCWD, "/", &st) // on failure every top folder is probed
	return filesystem{device: Device(&st)}
})

// Device returns the number of the filesystem that holds a file.
func Device(st *unix.Statx_t) uint64 { return unix.Mkdev(st.Dev_major, st.Dev_minor) }

// cross returns the filesystem of an entry whose parent is on fs. A mount is
// entered only once it has shown that it answers.
func (fs filesystem) cross(name string, st *unix.Statx_t) (filesystem, error) {
	device := Device(st)
	if device == fs.device || st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return fs, nil
	}
	answer := probes.DoChan(strconv.FormatUint(device, 16), func() (any, error) {
		var info unix.Statfs_t
		err := unix.Statfs(name, &info)
		return info.Type, err
	})
	select {
	case a := <-answer:
		magic, _ := a.Val.(int64)
		return filesystem{device, magic}, a.Err
	case <-time.After(stuckAfter):
		return fs, ErrStuck
	}
}

// OnProc reports whether e is part of a procfs, wherever that is mounted.
func (e *Entry) OnProc() bool { return e.filesystem.magic == unix.PROC_SUPER_MAGIC }

// OnKernelFilesystem reports whether e is an interface to the kernel, as in
// /proc and /sys, and not stored data.
func (e *Entry) OnKernelFilesystem() bool { return e.filesystem.isKernel() }

func (fs filesystem) isKernel() bool {
	const configfs, fusectl = 0x62656570, 0x65735543
	switch fs.magic {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
		unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC, unix.SELINUX_MAGIC, unix.BPF_FS_MAGIC,
		unix.EFIVARFS_MAGIC, unix.PSTOREFS_MAGIC, unix.BINFMTFS_MAGIC, unix.DEVPTS_SUPER_MAGIC, configfs, fusectl:
		return true
	}
	return false
}

// LeavesFilesystem reports whether a directory met in a walk is on another filesystem than its parent.
func (e *Entry) LeavesFilesystem() bool {
	return e.parent != nil && e.filesystem.device != e.parent.filesystem.device
}

// IsMount reports whether something is mounted at e. A bind mount within one
// filesystem is known from Linux 5.8 on.
func (e *Entry) IsMount() bool {
	st, err := e.Stat()
	return e.LeavesFilesystem() || err == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
