package confine

import (
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxLinks      = 40 // the kernel's own bound
	procRootInode = 1
)

// A resolution says where a path led when it was looked at.
type resolution struct {
	real        string   // what does not exist is appended as spelt
	aliases     []string // the whole path as it read on meeting each link
	foreignLink bool     // someone other than root could have placed one of the links
	filesystem  filesystem
	err         error // why the path must not be used, if opening it would not tell
}

// A step is an existing entry on the way from the root.
type step struct {
	path       string
	mode       uint16
	uid        uint32
	inode      uint64
	rootsOwn   bool // only root could have put it and its ancestors in place
	filesystem filesystem
}

// resolve follows the links in name by hand. Unlike the kernel's lookup it can
// tell where a broken path was heading, and who could have made each link.
func resolve(name string, followLast bool) (r resolution) {
	steps := append(make([]step, 0, 8), step{path: "/", rootsOwn: true, filesystem: rootFilesystem()})
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		if part == "" || part == "." {
			continue
		}
		if part == ".." {
			steps = steps[:max(1, len(steps)-1)]
			continue
		}
		dir := steps[len(steps)-1]
		next := join(dir.path, part)
		var st unix.Statx_t
		if err := lstat(unix.AT_FDCWD, next, &st); err != nil {
			if slices.Contains(strings.Split(rest, "/"), "..") {
				return r.end(next, dir, err)
			}
			return r.end(path.Join(next, rest), dir, nil)
		}
		if st.Mode&unix.S_IFMT != unix.S_IFLNK || rest == "" && !followLast {
			entered, err := dir.enter(next, &st)
			if err != nil {
				return r.end(path.Join(next, rest), dir, err)
			}
			steps = append(steps, entered)
			continue
		}
		r.aliases = append(r.aliases, path.Join(next, rest))
		r.foreignLink = r.foreignLink || !dir.rootsOwn || dir.mode&0o022 != 0 || st.Uid != 0
		target, err := dir.follow(next, st.Uid)
		if err == nil && len(r.aliases) > maxLinks {
			err = unix.ELOOP
		}
		if err != nil {
			return r.end(next, dir, err)
		}
		if path.IsAbs(target) {
			steps = steps[:1]
		}
		rest = target + "/" + rest
	}
	last := steps[len(steps)-1]
	return r.end(last.path, last, nil)
}

func (r resolution) end(real string, last step, err error) resolution {
	r.real, r.filesystem, r.err = real, last.filesystem, err
	return r
}

func (dir step) enter(name string, st *unix.Statx_t) (step, error) {
	fs, err := dir.filesystem.cross(name, st)
	// In a sticky folder such as /tmp, others cannot replace root's folders.
	closed := st.Mode&0o022 == 0 || st.Mode&unix.S_ISVTX != 0
	return step{name, st.Mode, st.Uid, st.Ino, dir.rootsOwn && st.Uid == 0 && closed, fs}, err
}

// follow reads a link in dir, unless it is of a kind that is never followed.
func (dir step) follow(link string, owner uint32) (string, error) {
	// The text of /proc/PID/root, cwd, exe and fd/N is not where they lead.
	if dir.filesystem.magic == unix.PROC_SUPER_MAGIC && dir.inode != procRootInode {
		return "", ErrMagicLink
	}
	// The kernel's fs.protected_symlinks, which resolving by hand would bypass.
	const shared = unix.S_ISVTX | 0o002
	if dir.mode&shared == shared && owner != dir.uid && int(owner) != os.Geteuid() {
		return "", unix.EACCES
	}
	target, err := os.Readlink(link)
	if err != nil {
		return "", ErrChanged
	}
	return target, nil
}

// lstat does not ask a network filesystem's server, which may never answer.
func lstat(dir int, name string, st *unix.Statx_t) error {
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC
	return unix.Statx(dir, name, flags, unix.STATX_BASIC_STATS, st)
}

// openReal opens a directory as a handle, and fails if the way holds any link.
func openReal(dir string) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: handleFlags, Resolve: unix.RESOLVE_NO_SYMLINKS})
	switch err {
	case unix.ENOSYS, unix.EPERM: // before Linux 5.6, or under an old seccomp profile
		return openStepwise(dir)
	case unix.ELOOP:
		return -1, ErrChanged
	}
	return fd, err
}

const handleFlags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC

func openStepwise(dir string) (int, error) {
	fd, err := unix.Open("/", handleFlags, 0)
	for part := range strings.SplitSeq(dir, "/") {
		if part != "" && err == nil {
			parent := fd
			fd, err = unix.Openat(parent, part, handleFlags|unix.O_NOFOLLOW, 0)
			_ = unix.Close(parent)
		}
	}
	return fd, err
}
